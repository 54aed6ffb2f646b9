//! The `flowgate` command.

use std::process::ExitCode;

use mimalloc::sys::{mi_option_purge_delay, mi_option_set};

/// Messages are allocated on lapin's threads and freed on Tokio's, which the system allocator does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How long the allocator keeps memory that is free. Its own second lets a worker at full speed hold
/// a fifth more, and saves under 1 µs a message.
const PURGE_DELAY_MILLIS: std::ffi::c_long = 20;

fn main() -> ExitCode {
    // SAFETY: it only stores a number, and no other thread has started yet.
    unsafe { mi_option_set(mi_option_purge_delay, PURGE_DELAY_MILLIS) };
    flowgate::cli::main()
}
