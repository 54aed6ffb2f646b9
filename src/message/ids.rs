//! The 128-bit names of things. Each has a type of its own, so that one cannot stand for another.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Kind, digest};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub Uuid);

        impl $name {
            pub fn as_bytes(&self) -> &[u8; 16] {
                self.0.as_bytes()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

ids! {
    /// The hash of a flow's id.
    FlowKey;
    /// The hash of a run's flow id and run id.
    RunKey;
    /// Names a run's stored row. A mark in Redis counts only while it carries the run's token.
    RunToken;
    /// The hash of a run and a slot, which names the slot's key in Redis.
    SlotKey;
    /// The hash of a message's body, less what is not content.
    ContentHash;
    /// The hash of a run, a slot and a body.
    ItemKey;
    /// The `x-flowgate-id` of a record or page.
    MessageId;
    /// The hash of what makes two commands equal.
    Signature;
    /// The hash of whole messages. It is the same for every delivery of them.
    Fingerprint;
}

/// The hash of a routing key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RouteHash(pub i64);

impl RouteHash {
    /// Of a key that does not go on after its kind.
    pub const BARE: Self = Self(0);

    pub fn of(kind: Kind, routing_key: &str) -> Self {
        if routing_key == kind.routing_key() {
            return Self::BARE;
        }
        Self(digest(&[routing_key.as_bytes()]).as_u128() as i64)
    }

    /// Lays it over another hash. The bare key changes nothing, so that names stay as version 1 made them.
    fn mix_into(self, hash: Uuid) -> Uuid {
        Uuid::from_u128(hash.as_u128() ^ u128::from(self.0.cast_unsigned()))
    }
}

impl ContentHash {
    /// With the routing key, which is content too.
    pub fn under(self, route: RouteHash) -> Self {
        Self(route.mix_into(self.0))
    }
}

impl ItemKey {
    /// With the routing key, which is content too.
    pub fn under(self, route: RouteHash) -> Self {
        Self(route.mix_into(self.0))
    }

    /// Each content that a slot is given has a revision, and so an id, of its own.
    pub fn at_revision(self, revision: i32) -> Self {
        if revision == 0 {
            return self;
        }
        Self(digest(&[self.as_bytes(), &revision.to_be_bytes()]))
    }
}

impl MessageId {
    /// The part that comes from its item. The first four bytes come from its run.
    pub fn tail(self) -> u128 {
        self.0.as_u128() << 32
    }
}

impl SlotKey {
    pub fn of(run: RunKey, slot: &[u8]) -> Self {
        Self(digest(&[run.as_bytes(), slot]))
    }
}
