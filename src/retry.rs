//! Jittered exponential backoff. All use of the unmaintained `backoff` crate is here.

use std::time::{Duration, Instant};

use backoff::backoff::Backoff as _;
use backoff::{ExponentialBackoff, ExponentialBackoffBuilder};

/// Short enough that work resumes within seconds of a server's return.
const LONGEST: Duration = Duration::from_secs(2);
/// A failure this long after the one before belongs to a new outage.
const FORGET_AFTER: Duration = Duration::from_secs(10);

/// The pauses between attempts at one thing. It never gives up.
pub struct Backoff {
    pauses: ExponentialBackoff,
    last_failure: Option<Instant>,
}

impl Default for Backoff {
    fn default() -> Self {
        let pauses = ExponentialBackoffBuilder::new()
            .with_initial_interval(Duration::from_millis(40))
            .with_multiplier(2.0)
            .with_max_interval(LONGEST)
            .with_max_elapsed_time(None)
            .build();
        Self { pauses, last_failure: None }
    }
}

impl Backoff {
    /// Notes a failure, and says how long to wait.
    pub fn next_pause(&mut self) -> Duration {
        if self.last_failure.replace(Instant::now()).is_some_and(|at| at.elapsed() > FORGET_AFTER) {
            self.pauses.reset();
        }
        self.pauses.next_backoff().unwrap_or(LONGEST)
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }
}
