//! The 128-bit names of things. Each has a type of its own, so that one cannot stand for another.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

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
    /// The hash of a message's content.
    ContentHash;
    /// The hash of a run, a slot and a content.
    ItemKey;
    /// The `x-flowgate-id` of a record or page.
    MessageId;
    /// The hash of what makes two commands equal.
    Signature;
    /// The hash of whole messages. It is the same for every delivery of them.
    Fingerprint;
}
