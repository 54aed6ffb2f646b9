//! The `flowgate` binary, as a worker or for one command.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::{eventually, until};

pub fn without_own_settings(binary: &str) -> Command {
    let mut command = Command::new(binary);
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("FLOWGATE_")) {
        command.env_remove(name);
    }
    command
}

pub fn http() -> reqwest::Client {
    #[allow(deprecated, reason = "the provider that flowgate itself uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().build().unwrap()
}

/// A running worker. The last handle to go kills it.
#[derive(Clone)]
pub struct Worker(Arc<Process>);

struct Process {
    child: Mutex<Child>,
    log: Arc<Mutex<String>>,
}

impl Worker {
    pub fn spawn(mut command: Command) -> Self {
        let mut child =
            command.arg("run").stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let (stderr, log) =
            (BufReader::new(child.stderr.take().unwrap()), Arc::<Mutex<String>>::default());
        let written = log.clone();
        std::thread::spawn(move || {
            stderr
                .lines()
                .map_while(Result::ok)
                .for_each(|line| *written.lock().unwrap() += &(line + "\n"))
        });
        Self(Arc::new(Process { child: Mutex::new(child), log }))
    }

    pub fn log(&self) -> String {
        self.0.log.lock().unwrap().clone()
    }

    /// An old broker always earns one, which does not count.
    pub fn assert_no_warning(&self) {
        let log = self.log();
        let is_warning =
            |line: &str| line.contains("WARN") && !line.contains("before RabbitMQ 4.0");
        assert!(!log.lines().any(is_warning), "{log}");
    }

    /// Waits for a log line with this message.
    pub async fn logged(&self, message: &str) -> Value {
        let find = async || {
            self.log()
                .lines()
                .filter_map(|line| serde_json::from_str(line).ok())
                .find(|line: &Value| line["message"] == message)
        };
        eventually(message, find).await
    }

    pub async fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.logged("starting").await["listen"].as_str().unwrap())
    }

    pub async fn get(&self, path: &str) -> (u16, String) {
        let response = http().get(self.url(path).await).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    pub async fn ready(&self) {
        until("a worker to be ready", async || self.get("/readyz").await.0 == 200).await;
    }

    /// Waits until it is alive but not ready, for a reason that has these words.
    pub async fn unready(&self, words: &str) {
        until(
            words,
            async || matches!(self.get("/readyz").await, (503, why) if why.contains(words)),
        )
        .await;
        assert_eq!(self.get("/healthz").await.0, 200);
    }

    pub fn id(&self) -> u32 {
        self.0.child.lock().unwrap().id()
    }

    pub fn signal(&self, signal: &str) {
        assert!(
            Command::new("kill")
                .arg(format!("-{signal}"))
                .arg(self.id().to_string())
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn kill(&self) {
        self.0.kill();
    }

    pub async fn exit_code(&self) -> Option<i32> {
        eventually("a worker to exit", async || self.0.child.lock().unwrap().try_wait().unwrap())
            .await
            .code()
    }

    /// SIGTERM, which must end it cleanly within a pod's grace period.
    pub async fn terminate(&self) {
        self.logged("starting").await;
        let started = Instant::now();
        self.signal("TERM");
        assert_eq!(self.exit_code().await, Some(0));
        assert!(started.elapsed() < Duration::from_secs(30));
    }

    pub fn peak_mib(&self) -> u64 {
        peak_mib(self.id()).unwrap()
    }
}

/// The most memory that a live process has had resident.
pub fn peak_mib(id: u32) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(peak.trim_end_matches("kB").trim().parse::<u64>().ok()? / 1024)
}

impl Process {
    fn kill(&self) {
        let mut child = self.child.lock().unwrap();
        child.kill().and_then(|()| child.wait()).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        let log = self.log.lock().unwrap();
        // Only its own log says why a worker, perhaps long dead, had reason to repeat messages.
        for line in log.lines().filter(|line| line.contains("may repeat")) {
            eprintln!("{line}");
        }
        if std::thread::panicking() {
            eprintln!(
                "A worker's log ends:\n{}",
                &log[log.floor_char_boundary(log.len().saturating_sub(2500))..]
            );
        }
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub async fn of<'a>(
        command: Command,
        words: impl IntoIterator<Item = &'a str>,
        input: &str,
    ) -> Self {
        let mut command = tokio::process::Command::from(command);
        command
            .args(words)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let mut child = command.spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        // A command may well stop reading at a bad line.
        let (_, output) = tokio::join!(
            async move { stdin.write_all(input.as_bytes()).await },
            child.wait_with_output()
        );
        let output = output.unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), out, err }
    }

    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(
            self.out.contains(words) || self.err.contains(words),
            "no {words:?} in\n{}{}",
            self.out,
            self.err
        );
        self
    }

    pub fn lines(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
