//! Which exchange each of a lane's messages goes to, and what goes with it.

use std::sync::Arc;

use futures_util::FutureExt;
use lapin::Channel;

use super::outlet::publish_one;
use super::pacer::Publish;
use super::properties::{BATCH_HEADER, ID_HEADER};
use super::{Link, Names, Outgoing};
use crate::message::Lane;

/// The way that a message takes to its consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// To the lane's output, leaving a receipt.
    Exact,
    /// Straight to the lane's output.
    Direct,
    /// To the one queue that its header names, leaving a receipt.
    Return,
}

/// An owner's channel, with the full names of its receipt queue and its exchanges.
pub(super) struct Publisher {
    channel: Arc<Channel>,
    pub receipts: String,
    exact: String,
    direct: String,
    returns: String,
    notes: String,
}

impl Publisher {
    pub fn new(link: &Link, lane: &Lane, receipts: &str) -> Self {
        Self {
            channel: link.channel.clone(),
            receipts: receipts.to_owned(),
            exact: link.names.of(&Names::send(&lane.name)),
            direct: link.names.of(&Names::output(lane)),
            returns: link.names.of(&Names::send_back(&lane.name)),
            notes: link.names.of(Names::NOTES),
        }
    }

    pub fn publish(&self, route: Route, batch: &str, mut message: Outgoing<'_>) -> Publish {
        let exchange = match route {
            Route::Exact => &self.exact,
            Route::Direct => &self.direct,
            Route::Return => &self.returns,
        };
        message.set(BATCH_HEADER, batch);
        if route == Route::Direct || message.expiration().is_none() {
            return publish_one(&self.channel, exchange, message);
        }
        // Its receipt expires with it, so a bare one follows.
        let mut receipt = Outgoing::json(&self.receipts, &[][..]);
        receipt.set(BATCH_HEADER, batch);
        if let Some(id) = message.public_id() {
            receipt.set(ID_HEADER, id);
        }
        let both = futures_util::future::try_join(
            publish_one(&self.channel, exchange, message),
            publish_one(&self.channel, &self.notes, receipt),
        );
        async { Ok(both.await?.0) }.boxed()
    }
}
