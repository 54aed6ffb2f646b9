//! The tutorial, run as it is printed.
//!
//! A `console` block has commands after `$`, each with parts of what it prints. An `out` block has
//! the starts of the next lines of `flowgate tail`.

use std::path::Path;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};

use crate::rig::*;

#[tokio::test]
async fn the_tutorial_goes_as_it_says() {
    let gate = Rig::bare(&[("MANAGEMENT_URL", &shared("MANAGEMENT_URL"))]);
    gate.add_worker().await;
    let mut tail = tokio::process::Command::from(gate.command(&[]));
    let tail = tail.arg("tail").stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut tail = tail.spawn().unwrap();
    let mut notes = BufReader::new(tail.stderr.take().unwrap()).lines();
    let mut heard = BufReader::new(tail.stdout.take().unwrap()).lines();

    let (directory, binary) =
        (tempfile::tempdir().unwrap(), Path::new(env!("CARGO_BIN_EXE_flowgate")));
    let path = format!("{}:{}", binary.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let run = async |script: String| {
        let mut bash = gate.command_for("bash", &[]);
        bash.current_dir(&directory).env("PATH", &path).env("no_proxy", "127.0.0.1");
        Ran::of(bash, ["-e", "-o", "pipefail", "-c", &script], "").await.expect(0).out
    };

    let page = std::fs::read_to_string("docs/tutorial.md").unwrap();
    let page =
        page.replace("flowgate.in", &gate.name("in")).replace("flowgate.out", &gate.name("out"));
    let (mut functions, mut lines_heard) = (String::new(), 0);
    for block in page.split("```").skip(1).step_by(2) {
        for start in block.strip_prefix("out\n").into_iter().flat_map(str::lines) {
            let line = tokio::time::timeout(PATIENCE, heard.next_line())
                .await
                .expect(start)
                .unwrap()
                .unwrap();
            assert!(line.starts_with(start), "{line}");
            lines_heard += 1;
        }
        for step in
            block.strip_prefix("console").into_iter().flat_map(|steps| steps.split("\n$ ").skip(1))
        {
            let (command, wanted) = step.split_once('\n').unwrap_or((step, ""));
            let has_all = |printed: &str| wanted.lines().all(|part| printed.contains(part));
            if command == "flowgate tail" {
                assert!(has_all(&notes.next_line().await.unwrap().unwrap()));
            } else if command.contains("() {") {
                functions += &format!("{command}\n");
            } else if command.starts_with("flowgate runs show") {
                until(wanted, async || has_all(&run(command.to_owned()).await)).await;
            } else {
                let printed = run(format!("{functions}{command}")).await;
                assert!(has_all(&printed), "{command} printed {printed}");
            }
        }
    }
    assert_eq!(lines_heard, 8);
}
