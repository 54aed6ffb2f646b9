//! The `flowgate` command.

use std::process::ExitCode;

/// Messages are allocated on lapin's threads and freed on Tokio's, which the system allocator does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    flowgate::cli::main()
}
