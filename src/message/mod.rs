//! Bytes to typed messages, and events to bytes. No I/O and no clock.

mod body;
mod canonical;
pub mod event;
mod identity;
mod ids;
pub mod input;
mod item;
pub(crate) mod json;
mod lane;
mod number;
mod origin;
mod parse;
mod plain;
mod pointer;
mod refusal;
mod route;
mod version;

pub use input::{CommandState, Expected, Jobs};
pub use lane::{LaneKind, LaneName};
pub use refusal::Reason;
pub use route::{Kind, Queue};
// The tests check the message types against the parser, and the benchmarks fill tables.
#[doc(hidden)]
pub use {
    identity::RunName,
    item::Shape,
    parse::{Received, parse},
};

pub(crate) use body::{Encoding, check_size};
pub(crate) use identity::{Key, Space, digest};
pub(crate) use ids::{
    ContentHash, Fingerprint, FlowKey, ItemKey, MessageId, RouteHash, RunKey, RunToken, Signature,
    SlotKey,
};
pub(crate) use item::{Item, Shapes};
pub(crate) use lane::Lane;
pub(crate) use origin::Origin;
pub(crate) use parse::{CommandRequest, Finished, FlowMessage, Message};
pub(crate) use plain::{IdSource, Identifiable, PlainId, PlainIdPart};
pub(crate) use pointer::{IdPart, Ignored, Pointer};
pub(crate) use refusal::Refusal;
pub(crate) use version::Version;

/// The routing key of the ticks that flowgate sends through its own input queues.
pub(crate) const TICK_KEY: &str = "flowgate.tick";

/// Half of what RabbitMQ 4 accepts, so whatever is admitted can be published again.
pub const MAX_BODY: usize = 8 << 20;
/// A quarter of an AMQP frame, which leaves room for the headers that flowgate and the broker add.
pub const MAX_PROPERTIES: usize = 32 << 10;
/// Levels of JSON nesting, the message itself included.
pub const MAX_DEPTH: usize = 64;
/// Bytes of a status's other fields that its command's history keeps.
pub const MAX_STATUS_FIELDS: usize = 4 << 10;
/// Bytes in an id.
pub const MAX_ID: usize = 256;
