//! The AMQP names of a namespace. docs/architecture.md says what each is for.

use crate::config::Namespace;
use crate::message::{Lane, LaneName, Queue};

/// Puts the namespace before a name. The constants and the functions without `self` give names without it.
#[derive(Clone, Debug)]
pub struct Names(String);

/// What a message that was published to one of our exchanges was on its way to.
#[derive(Debug, PartialEq, Eq)]
pub enum Destination<'a> {
    /// The consumers of a lane, or of one of its partitions.
    Consumers(&'a str),
    /// The one queue that had rejected it.
    Return,
    /// An input queue, as a tick.
    Tick,
    /// The input of a lane that the settings add.
    AddedLane(&'a str),
    DeadLetters,
    Other,
}

impl Names {
    pub const INPUT: &str = "in";
    pub const OUTPUT: &str = "out";
    pub const RETURN: &str = "return";
    pub const DEAD: &str = "dead";
    /// Reaches each receipt and witness queue by its name.
    pub(super) const NOTES: &str = "notes";

    pub fn new(namespace: &Namespace) -> Self {
        Self(format!("{namespace}."))
    }

    pub fn of(&self, name: &str) -> String {
        [&self.0, name].concat()
    }

    pub fn of_queue(&self, queue: &Queue) -> String {
        self.of(&queue.name())
    }

    /// A name without the namespace, if it is in it.
    pub fn local<'a>(&self, name: &'a str) -> Option<&'a str> {
        name.strip_prefix(&self.0)
    }

    /// The exchange that producers publish to.
    pub fn input(lane: &LaneName) -> String {
        if lane.is_built_in() { Self::INPUT.to_owned() } else { format!("in.{}", lane.whole()) }
    }

    /// The exchange that consumers bind to.
    pub fn output(lane: &Lane) -> String {
        lane.plain_name().map_or(Self::OUTPUT.to_owned(), |name| format!("out.{name}"))
    }

    /// Lies between a lane's exchange and the output. If the output is deleted, the alternate
    /// exchange of this one keeps messages from ending in a receipt queue alone.
    pub(super) fn onward(lane: &Lane) -> String {
        lane.plain_name().map_or("onward".to_owned(), |name| format!("onward.{name}"))
    }

    /// The exchange that a lane sends to.
    pub(super) fn send(lane: &LaneName) -> String {
        format!("send.{lane}")
    }

    /// The exchange through which a lane returns a replay to one queue.
    pub(super) fn send_back(lane: &LaneName) -> String {
        format!("return.{lane}")
    }

    /// The exchanges that leave receipts. Only a built-in lane returns replays to one queue.
    pub(super) fn receipted(lane: &LaneName) -> Vec<String> {
        let mut exchanges = vec![Self::send(lane)];
        if lane.is_built_in() {
            exchanges.push(Self::send_back(lane));
        }
        exchanges
    }

    /// The exchange that leads a tick to a lane's first input queue.
    pub fn tick(lane: &LaneName) -> String {
        format!("tick.{lane}")
    }

    /// Takes an exchange's full name.
    pub fn destination<'a>(&self, exchange: &'a str) -> Destination<'a> {
        let local = self.local(exchange).unwrap_or_default();
        match local.split_once('.').unwrap_or((local, "")) {
            (Self::OUTPUT, "") => Destination::Consumers("flows"),
            (Self::OUTPUT | "send", lane) => Destination::Consumers(lane),
            (Self::RETURN, _) => Destination::Return,
            ("tick", _) => Destination::Tick,
            (Self::INPUT, lane) if !lane.is_empty() => Destination::AddedLane(lane),
            (Self::DEAD, "") => Destination::DeadLetters,
            _ => Destination::Other,
        }
    }
}
