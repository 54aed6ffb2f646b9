//! Reads a body into what the rules need, or says in a sentence why it cannot.

use serde::de::DeserializeOwned;

use super::identity::public_id;
use super::item::{Item, Shapes, content, job, record_or_page};
use super::json::{self, Object};
use super::{
    CommandState, ContentHash, Expected, Jobs, Key, Kind, MAX_BODY, MessageId, Refusal, RunKey,
    RunName, Space, digest,
};

/// A message that is well formed.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "the large one is the common one")]
pub enum Message {
    Flow(FlowMessage),
    Finished(Finished),
    Request(CommandRequest),
    Status { command_id: String, status: CommandState },
}

/// A record, page, job report or total.
#[derive(Clone, Debug)]
pub struct FlowMessage {
    pub kind: Kind,
    pub name: RunName,
    /// `name.key()`.
    pub run: RunKey,
    pub expected: Option<Expected>,
    pub parent: Option<RunName>,
    pub item: Item,
}

impl FlowMessage {
    /// The `x-flowgate-id` header.
    pub fn public_id(&self) -> MessageId {
        public_id(self.run, self.kind, self.item.digest)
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
}

/// Reads a body of the given kind. `message_id` is the AMQP property.
pub fn parse(
    kind: Kind,
    body: &[u8],
    message_id: Option<&str>,
    shapes: &Shapes<'_>,
) -> Result<Message, Refusal> {
    if body.len() > MAX_BODY {
        let cause = format!("the body is larger than {} MiB", MAX_BODY >> 20);
        return Err(Refusal::too_large(cause).with(format_args!("it has {} bytes", body.len())));
    }
    let object = Object::from_body(body)?;
    Ok(match kind {
        Kind::Record | Kind::Page | Kind::Expect | Kind::Job => {
            Message::Flow(flow_message(kind, object, body.len(), shapes)?)
        }
        Kind::Finished => Message::Finished(Finished {
            flow_id: required_id(&object, "flow_id")?,
            run_id: object.id("run_id")?,
            abort: flag(&object, "abort")?,
        }),
        Kind::Request => Message::Request(command_request(object, message_id)?),
        Kind::Status => Message::Status {
            command_id: required_id(&object, "command_id")?,
            status: field(&object, "status", STATES)?.ok_or_else(|| missing("status"))?,
        },
    })
}

const STATES: &str = "sent, running, completed, failed, timed_out or cancelled";

/// As much as can be read of where a refused message came from.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub run: Option<RunName>,
    pub subject: Option<String>,
    pub agent_id: Option<String>,
}

impl Origin {
    pub fn of(body: &[u8]) -> Self {
        let Ok(object) = Object::from_body(body) else { return Self::default() };
        let id = |name| object.id(name).ok().flatten();
        Self {
            run: run_name(&object).ok(),
            subject: ["record_id", "page", "job_id", "command_id"].into_iter().find_map(id),
            agent_id: id("agent_id"),
        }
    }
}

fn flow_message(
    kind: Kind,
    mut object: Object<'_>,
    size: usize,
    shapes: &Shapes<'_>,
) -> Result<FlowMessage, Refusal> {
    let name = run_name(&object)?;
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
        _ => record_or_page(kind, run, &mut object, size, shapes(&name.flow_id))?,
    };
    Ok(FlowMessage { kind, name, run, expected, parent, item })
}

fn command_request(
    object: Object<'_>,
    message_id: Option<&str>,
) -> Result<CommandRequest, Refusal> {
    let id = match (object.id("command_id")?, message_id.filter(|id| !id.is_empty())) {
        (Some(id), _) if id.len() > usize::from(u8::MAX) => {
            return Err(Refusal::invalid(
                "command_id is longer than the 255 bytes of a message_id",
            ));
        }
        (None, id) => id.map(String::from),
        (id, _) => id,
    };
    content(&object, &[], Vec::new())?;
    let mut params = Vec::new();
    json::canonical(object.get("params").unwrap_or("{}"), &[], 1, &mut params)?;
    // PHP writes an empty map as `[]`.
    let params = ContentHash(digest(&[if params == b"[]" { b"{}" } else { &params }]));
    Ok(CommandRequest {
        id,
        agent_id: required_id(&object, "agent_id")?,
        command_type: required_id(&object, "command_type")?,
        params,
        force: flag(&object, "force")?,
        critical: flag(&object, "critical")?,
    })
}

fn run_name(object: &Object<'_>) -> Result<RunName, Refusal> {
    let flow_id = required_id(object, "flow_id")?;
    Ok(RunName::new(flow_id, object.id("run_id")?.unwrap_or_else(RunName::default_run)))
}

/// A member that holds an object. An empty one is absent.
fn nested<'a>(object: &Object<'a>, name: &str) -> Result<Option<Object<'a>>, Refusal> {
    match object.get(name) {
        None => Ok(None),
        Some(value) if value.starts_with('{') => {
            Ok(Some(Object::parse(value)?).filter(|nested| !nested.is_empty()))
        }
        Some(value) => Err(Refusal::invalid(format!("{name} must be an object")).with(value)),
    }
}

fn parent(object: &Object<'_>) -> Result<Option<RunName>, Refusal> {
    let name = nested(object, "parent_run")?.map(|parent| run_name(&parent));
    name.transpose().map_err(|mut refusal| {
        refusal.cause.insert_str(0, "parent_run.");
        refusal
    })
}

fn expected(object: &Object<'_>) -> Result<Option<Expected>, Refusal> {
    let Some(mut kinds) = nested(object, "expected")? else { return Ok(None) };
    let count = |name: &str| {
        let count = |value: &str| {
            let count = value.parse::<u64>().ok().filter(|&count| i64::try_from(count).is_ok());
            count.ok_or_else(|| {
                let cause = format!("expected.{name} must be a whole number from 0 to 2^63-1");
                Refusal::invalid(cause).with(value)
            })
        };
        kinds.get(name).map(count).transpose()
    };
    let expected = Expected {
        records: count("records")?,
        pages: count("pages")?,
        subflows: count("subflows")?,
        jobs: match kinds.get("jobs") {
            Some("\"forwarded\"") => Some(Jobs::Forwarded),
            _ => count("jobs")?.map(Jobs::Count),
        },
    };
    ["records", "pages", "jobs", "subflows"].into_iter().for_each(|name| kinds.remove(name));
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
