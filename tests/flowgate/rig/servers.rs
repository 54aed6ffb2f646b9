//! Servers that one test owns, and so may break.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/servers");

pub struct Servers {
    dir: TempDir,
}

/// The path of a program, which is installed if need be.
pub fn program(name: &str, package: &str) -> PathBuf {
    let mut script = Command::new(SCRIPT);
    // Debian has no Valkey before version 13, and would start its nginx on port 80.
    let is_from_conda = package.ends_with("-server") || package == "nginx";
    script.env("SERVERS_FROM", if is_from_conda { "" } else { "debian" });
    printed_path(script.args(["which", name, package]))
}

/// The same for the interpreter of another language's client.
pub fn client_program(name: &str) -> PathBuf {
    printed_path(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/clients")).arg(name))
}

fn printed_path(script: &mut Command) -> PathBuf {
    let found = script.output().unwrap();
    assert!(found.status.success(), "{}", String::from_utf8_lossy(&found.stderr));
    String::from_utf8(found.stdout).unwrap().trim().into()
}

/// A port below the range of outgoing connections, so that it stays free until it is used.
pub fn free_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(10_000..20_000));
    ports.find(|&port| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

impl Servers {
    /// None is started yet, so that `configure` can come first.
    pub fn new() -> Self {
        Self { dir: tempfile::Builder::new().prefix("flowgate-").tempdir().unwrap() }
    }

    /// `names` are any of `rabbitmq`, `redis` and `postgres`.
    pub async fn with(names: &[&str]) -> Self {
        let servers = Self::new();
        servers.start(names).await;
        servers
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn configure(&self, name: &str, lines: &str) {
        std::fs::write(self.dir().join(format!("{name}.extra")), format!("{lines}\n")).unwrap();
    }

    pub async fn start(&self, names: &[&str]) {
        self.script("start", names).await;
    }

    pub async fn signal(&self, name: &str, signal: &str) {
        self.script("signal", &[name, signal]).await;
    }

    pub async fn rabbitmqctl(&self, words: &[&str]) {
        self.script("ctl", words).await;
    }

    /// `AMQP`, `MANAGEMENT`, `REDIS` or `DATABASE`.
    pub fn url(&self, which: &str) -> String {
        let env = std::fs::read_to_string(self.dir().join("env")).unwrap();
        let prefix = format!("export FLOWGATE_{which}_URL=");
        env.lines()
            .find_map(|line| line.strip_prefix(&prefix))
            .unwrap()
            .trim_matches('\'')
            .to_owned()
    }

    async fn script(&self, verb: &str, words: &[&str]) {
        let mut script = tokio::process::Command::new(SCRIPT);
        let ran = script.arg(verb).arg(self.dir()).args(words).output().await.unwrap();
        assert!(ran.status.success(), "{verb} {words:?}: {}", String::from_utf8_lossy(&ran.stderr));
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        Command::new(SCRIPT).arg("stop").arg(self.dir()).status().unwrap();
        if std::thread::panicking() {
            self.dir.disable_cleanup(true);
            eprintln!("The servers' logs are in {}", self.dir().display());
        }
    }
}
