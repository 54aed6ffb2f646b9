//! What Redis holds for a slot once its transaction has committed.

use chrono::{DateTime, Utc};

use crate::message::{ItemKey, RunToken};

/// Says that a slot held one content while its run had one token. The token changes whenever a
/// slot's content is replaced, so an old mark is void even if Redis was away at the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// The token and the content, one laid over the other.
    proof: u128,
    pub revision: i32,
    expires_millis: i64,
}

impl Mark {
    pub fn new(
        token: RunToken,
        content: ItemKey,
        revision: i32,
        expires_at: Option<DateTime<Utc>>,
    ) -> Self {
        let expires_millis = expires_at.map_or(i64::MAX, |at| at.timestamp_millis());
        Self { proof: proof(token, content), revision, expires_millis }
    }

    pub fn vouches_for(&self, token: RunToken, content: ItemKey, now: DateTime<Utc>) -> bool {
        self.proof == proof(token, content) && now.timestamp_millis() < self.expires_millis
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        [
            &self.proof.to_be_bytes()[..],
            &self.revision.to_be_bytes(),
            &self.expires_millis.to_be_bytes(),
        ]
        .concat()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (proof, rest) = bytes.split_first_chunk()?;
        let (revision, rest) = rest.split_first_chunk()?;
        Some(Self {
            proof: u128::from_be_bytes(*proof),
            revision: i32::from_be_bytes(*revision),
            expires_millis: i64::from_be_bytes(rest.try_into().ok()?),
        })
    }
}

fn proof(token: RunToken, content: ItemKey) -> u128 {
    token.0.as_u128() ^ content.0.as_u128()
}
