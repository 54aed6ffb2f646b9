//! What can go wrong with a server, sorted by what to do next.

use std::fmt::Display;
use std::time::Duration;

/// One of the three servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Server {
    RabbitMq,
    Redis,
    Postgres,
}

impl Server {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::RabbitMq => "RabbitMQ",
            Self::Redis => "Redis",
            Self::Postgres => "PostgreSQL",
        }
    }

    pub(crate) fn away(self, cause: impl Display) -> Fault {
        Fault::Away(self, cause.to_string())
    }

    /// Bounds a call to this server. A connection that swallows packets gives no error by itself.
    ///
    /// The call is boxed. Otherwise each layer around it would hold a copy, and a debug build would run out of stack.
    pub(crate) fn within<T, E: Into<Fault>>(
        self,
        limit: Duration,
        call: impl Future<Output = Result<T, E>>,
    ) -> impl Future<Output = Result<T>> {
        let call = Box::pin(call);
        async move {
            match tokio::time::timeout(limit, call).await {
                Ok(result) => result.map_err(Into::into),
                Err(_) => Err(self.away(format_args!("no answer in {limit:?}"))),
            }
        }
    }
}

/// A failed step. Whatever transaction it was part of has not taken effect, or is in doubt.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// A server is out of reach: hand the deliveries back and connect again.
    #[error("{}: {}", .0.as_str(), .1)]
    Away(Server, String),
    /// A lock, a full queue or an alarm is in the way: keep the deliveries and try again.
    #[error("{0}")]
    Busy(String),
    /// Another transaction changed what this one had read: try again at once.
    #[error("another transaction changed the same rows")]
    Raced,
    /// Another worker owns the lane now: stop working on it.
    #[error("another worker has taken the lane")]
    LaneLost,
    /// The broker lacks an exchange or a plugin that a lane needs: say so, and go on with the others.
    #[error("{0}")]
    Unwired(String),
    /// Something in this batch is refused every time: split it to find which.
    #[error("PostgreSQL refused it: {0}")]
    Refused(String),
}

impl Fault {
    pub(crate) fn alarm() -> Self {
        Self::Busy("RabbitMQ blocks publishers: it has a memory or disk alarm".to_owned())
    }
}

pub(crate) type Result<T, E = Fault> = std::result::Result<T, E>;
