//! Why an operation failed.

use crate::fault::Fault;

/// The error of every operation.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The thing that was asked for does not exist.
    #[error("{0}")]
    NotFound(String),
    /// The request or the settings make no sense as they stand.
    #[error("{0}")]
    BadRequest(String),
    /// A server is away, busy or too slow. Trying again may work.
    #[error("{0}")]
    Unavailable(String),
    /// Anything else, such as a schema of another version.
    #[error("{0}")]
    Failed(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(_) => Self::BadRequest(fault.to_string()),
            _ => Self::Unavailable(fault.to_string()),
        }
    }
}

impl Error {
    /// For a setting that is wrong or missing.
    pub(crate) fn of_settings(error: impl Into<anyhow::Error>) -> Self {
        Self::BadRequest(format!("{:#}", error.into()))
    }

    pub(crate) fn failed(error: impl Into<anyhow::Error>) -> Self {
        Self::Failed(format!("{:#}", error.into()))
    }
}
