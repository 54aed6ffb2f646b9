//! Servers as teams really have them, each the real thing on loopback.

mod access;
mod pgbouncer;
mod redis;
mod tls;

use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::rig::*;

/// A server that `scripts/servers` does not provide.
struct Daemon(Child);

impl Daemon {
    async fn start(command: &mut Command, dir: &Path, port: u16) -> Self {
        let daemon = Self(
            command.current_dir(dir).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(),
        );
        until("a server to listen", async || {
            std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
        })
        .await;
        daemon
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// The main job, through every server. The count of deleted keys shows that Redis took part.
async fn does_the_main_job(gate: &Rig, run: &str) -> serde_json::Value {
    let messages = numbered(run, (1..=300).chain(1..=50))
        .into_iter()
        .chain([expect(run, json!({"records": 300})), command(run, "restart")]);
    assert_eq!(gate.pass(messages).await.len(), 302);
    gate.send(finished(run)).await;
    let cleaned = gate.event("flow.cleaned").await;
    assert!(cleaned["redis_keys_deleted"].as_u64() >= Some(300), "{cleaned}");
    cleaned
}

/// A URL with another login, scheme or port.
fn changed(url: &str, change: impl FnOnce(&mut url::Url) -> Result<(), ()>) -> String {
    let mut url = url.parse().unwrap();
    change(&mut url).unwrap();
    url.into()
}
