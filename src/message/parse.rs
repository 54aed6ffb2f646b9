//! Reads a body into what the rules need, or says in a sentence why it cannot.

use serde::de::DeserializeOwned;

use super::canonical::{self, Special};
use super::identity::public_id;
use super::item::{Item, Shapes, content, job, record_or_page};
use super::json::{self, Object};
use super::number::{self, NotWhole};
use super::{
    CommandState, ContentHash, Encoding, Expected, FlowKey, Jobs, Key, Kind, MAX_STATUS_FIELDS,
    MessageId, PlainId, Refusal, RouteHash, RunKey, RunName, SlotKey, Space, digest,
};

/// What is left of a routing key's 255 bytes after `answer.`.
const MAX_ANSWER_TOKEN: usize = 255 - "answer.".len();

/// As much of a delivery as flowgate reads.
#[derive(Clone, Copy, Debug)]
pub struct Received<'a> {
    pub kind: Kind,
    pub routing_key: &'a str,
    pub body: &'a [u8],
    pub encoding: Encoding<'a>,
    pub message_id: Option<&'a str>,
    /// The `x-flowgate-answer` header.
    pub answer_to: Option<&'a str>,
}

impl<'a> Received<'a> {
    /// A plain body under its kind's own routing key.
    pub fn new(kind: Kind, body: &'a [u8]) -> Self {
        let routing_key = kind.routing_key();
        Self {
            kind,
            routing_key,
            body,
            encoding: Encoding::Plain,
            message_id: None,
            answer_to: None,
        }
    }
}

/// A message that is well formed.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "the large one is the common one")]
pub enum Message {
    Flow(FlowMessage),
    Finished(Finished),
    /// A plain lane's message, which may lack an id.
    Plain(Option<PlainId>),
    Request(CommandRequest),
    Status {
        command_id: String,
        status: CommandState,
        /// Its other fields, as JSON text.
        fields: Option<String>,
    },
}

/// A record, page, job report or total.
#[derive(Clone, Debug)]
pub struct FlowMessage {
    pub kind: Kind,
    pub name: RunName,
    /// `name.key()`.
    pub run: RunKey,
    pub flow: FlowKey,
    pub slot_key: SlotKey,
    pub expected: Option<Expected>,
    pub parent: Option<RunName>,
    pub item: Item,
}

impl FlowMessage {
    /// The `x-flowgate-id` header, if this is the content that its slot has at that revision.
    pub fn public_id(&self, revision: i32) -> MessageId {
        public_id(self.run, self.kind, self.item.routed_key().at_revision(revision))
    }
}

/// A request to clean up.
#[derive(Clone, Debug)]
pub struct Finished {
    pub flow_id: String,
    pub run_id: Option<String>,
    pub abort: bool,
}

/// A command for an agent.
#[derive(Clone, Debug)]
pub struct CommandRequest {
    pub id: Option<String>,
    pub agent_id: String,
    pub command_type: String,
    pub params: ContentHash,
    pub force: bool,
    pub critical: bool,
    /// The token under which its sender waits for an answer.
    pub answer_to: Option<String>,
}

pub fn parse(received: &Received<'_>, shapes: &dyn Shapes) -> Result<Message, Refusal> {
    let body = received.encoding.unpack(received.body)?;
    let object = Object::from_body(&body).map_err(|refusal| received.encoding.explain(refusal))?;
    Ok(match received.kind {
        Kind::Record | Kind::Page | Kind::Expect | Kind::Job => {
            Message::Flow(flow_message(received, object, body.len(), shapes)?)
        }
        Kind::Finished => Message::Finished(Finished {
            flow_id: required_id(&object, "flow_id")?,
            run_id: object.id("run_id")?,
            abort: flag(&object, "abort")?,
        }),
        Kind::Request => Message::Request(command_request(received, object, shapes)?),
        Kind::Status => status(object)?,
        Kind::Plain => Message::Plain(None),
    })
}

fn status(mut object: Object<'_>) -> Result<Message, Refusal> {
    let command_id = required_id(&object, "command_id")?;
    let status = field(&object, "status", STATES)?.ok_or_else(|| missing("status"))?;
    object.remove("command_id");
    object.remove("status");
    let fields = (!object.is_empty()).then(|| object.abridged(MAX_STATUS_FIELDS));
    Ok(Message::Status { command_id, status, fields })
}

const STATES: &str = "sent, running, completed, failed, timed_out or cancelled";

fn flow_message(
    received: &Received<'_>,
    mut object: Object<'_>,
    size: usize,
    shapes: &dyn Shapes,
) -> Result<FlowMessage, Refusal> {
    let (kind, name) = (received.kind, run_name(&object)?);
    let run = name.key();
    let expected = expected(&object)?;
    let parent = parent(&object)?;
    let item = match kind {
        Kind::Job => job(run, &object)?,
        Kind::Expect => {
            expected.ok_or_else(|| missing("expected"))?;
            let content = content(&object, &[], Vec::new())?;
            Item::new(run, Key::new(kind, Space::Content, &[]), content, "expected".to_owned())
        }
        _ => {
            let route = RouteHash::of(kind, received.routing_key);
            record_or_page(kind, run, route, &mut object, size, shapes.flow(&name.flow_id))?
        }
    };
    let (flow, slot_key) =
        (RunName::flow_key(&name.flow_id), SlotKey::of(run, item.slot.as_bytes()));
    Ok(FlowMessage { kind, name, run, flow, slot_key, expected, parent, item })
}

fn command_request(
    received: &Received<'_>,
    object: Object<'_>,
    shapes: &dyn Shapes,
) -> Result<CommandRequest, Refusal> {
    let id = match (object.id("command_id")?, received.message_id.filter(|id| !id.is_empty())) {
        (Some(id), _) if id.len() > usize::from(u8::MAX) => {
            return Err(Refusal::invalid(
                "command_id is longer than the 255 bytes of a message_id",
            ));
        }
        (None, id) => id.map(String::from),
        (id, _) => id,
    };
    content(&object, &[], Vec::new())?;
    let answer_to = received.answer_to.filter(|token| !token.is_empty());
    if answer_to.is_some_and(|token| token.len() > MAX_ANSWER_TOKEN || token.contains('\0')) {
        let cause =
            format!("x-flowgate-answer must have at most {MAX_ANSWER_TOKEN} bytes, and no NUL");
        return Err(Refusal::invalid(cause));
    }
    let ignored: Vec<_> = shapes.ignored_params().iter().map(Special::ignored).collect();
    let params = object
        .get("params")
        .filter(|params| !json::is_empty_list(params) && !canonical::is_ignored(&ignored));
    let mut form = Vec::new();
    canonical::write(params.unwrap_or("{}"), &ignored, 1, &mut form)?;
    Ok(CommandRequest {
        id,
        agent_id: required_id(&object, "agent_id")?,
        command_type: required_id(&object, "command_type")?,
        params: ContentHash(digest(&[&form])),
        force: flag(&object, "force")?,
        critical: flag(&object, "critical")?,
        answer_to: answer_to.map(String::from),
    })
}

pub(super) fn run_name(object: &Object<'_>) -> Result<RunName, Refusal> {
    let flow_id = required_id(object, "flow_id")?;
    Ok(RunName::new(flow_id, object.id("run_id")?.unwrap_or_else(RunName::default_run)))
}

/// A member that holds an object. An empty one is absent.
fn nested<'a>(object: &Object<'a>, name: &str) -> Result<Option<Object<'a>>, Refusal> {
    match object.get(name) {
        None => Ok(None),
        Some(value) if json::is_empty_list(value) => Ok(None),
        Some(value) if value.starts_with('{') => {
            Ok(Some(Object::parse(value)?).filter(|nested| !nested.is_empty()))
        }
        Some(value) => Err(Refusal::invalid(format!("{name} must be an object")).with(value)),
    }
}

pub(super) fn parent(object: &Object<'_>) -> Result<Option<RunName>, Refusal> {
    let name = nested(object, "parent_run")?.map(|parent| run_name(&parent));
    name.transpose().map_err(|mut refusal| {
        refusal.cause.insert_str(0, "parent_run.");
        refusal
    })
}

fn expected(object: &Object<'_>) -> Result<Option<Expected>, Refusal> {
    let Some(mut kinds) = nested(object, "expected")? else { return Ok(None) };
    let count = |name: &str| kinds.get(name).map(|value| count(name, value)).transpose();
    let expected = Expected {
        records: count("records")?,
        pages: count("pages")?,
        subflows: count("subflows")?,
        jobs: match kinds.get("jobs") {
            Some("\"forwarded\"") => Some(Jobs::Forwarded),
            _ => count("jobs")?.map(Jobs::Count),
        },
    };
    for name in ["records", "pages", "jobs", "subflows"] {
        kinds.remove(name);
    }
    if !kinds.is_empty() {
        let cause = "expected may name only records, pages, jobs and subflows";
        return Err(Refusal::invalid(cause).with(object.get("expected").unwrap_or_default()));
    }
    if expected.jobs == Some(Jobs::Forwarded) && expected.records.is_none() {
        return Err(Refusal::invalid(
            "expected.jobs can be \"forwarded\" only beside expected.records",
        ));
    }
    Ok(Some(expected).filter(|expected| *expected != Expected::default()))
}

/// Protobuf writes a 64-bit integer as a string.
fn count(name: &str, value: &str) -> Result<u64, Refusal> {
    match number::whole(value.trim_matches('"')).map(|digits| digits.parse::<i64>()) {
        Ok(Ok(count @ 0..)) => Ok(count.unsigned_abs()),
        Err(NotWhole::MayBeRounded) => {
            Err(json::may_be_rounded(&format!("expected.{name}"), value))
        }
        _ => Err(Refusal::invalid(format!(
            "expected.{name} must be a whole number from 0 to 2^63-1"
        ))
        .with(value)),
    }
}

pub(super) fn required_id(object: &Object<'_>, name: &str) -> Result<String, Refusal> {
    object.id(name)?.ok_or_else(|| missing(name))
}

fn flag(object: &Object<'_>, name: &str) -> Result<bool, Refusal> {
    Ok(field(object, name, "true or false")?.unwrap_or(false))
}

pub(super) fn field<T: DeserializeOwned>(
    object: &Object<'_>,
    name: &str,
    allowed: &str,
) -> Result<Option<T>, Refusal> {
    let read = |value| {
        serde_json::from_str(value)
            .map_err(|_| Refusal::invalid(format!("{name} must be {allowed}")).with(value))
    };
    object.get(name).map(read).transpose()
}

pub(super) fn missing(name: &str) -> Refusal {
    Refusal::invalid(format!("{name} is missing"))
}

#[cfg(test)]
mod tests;
