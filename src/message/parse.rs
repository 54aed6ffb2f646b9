//! Reads a body into what the rules need, or says in a sentence why it cannot.

use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::identity::public_id;
use super::input::JobStatus;
use super::json::{self, Object, Pointer};
use super::{CommandState, Expected, Jobs, Key, Kind, MAX_BODY, Refusal, RunName, Space, digest};

/// Where a flow's messages keep their id, and what is not content.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape<'a> {
    pub id: &'a [Pointer],
    pub ignore: &'a [Pointer],
}

/// Looks up a flow's [`Shape`].
pub type Shapes<'a> = dyn Fn(&str) -> Shape<'a> + 'a;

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
    pub run: Uuid,
    pub expected: Option<Expected>,
    pub parent: Option<RunName>,
    pub item: Item,
}

/// What identifies a message within its run and its flow.
#[derive(Clone, Debug)]
pub struct Item {
    pub slot: Key,
    pub id: Option<Key>,
    pub content: Uuid,
    /// Of run, slot and content: equal for exactly the messages that rule 1 calls duplicates.
    pub digest: Uuid,
    /// What an operator would search the audit trail for.
    pub subject: String,
    /// A job report says that the job failed.
    pub failed: bool,
    /// The forwarded record that a job report is about.
    pub reports_on: Option<Uuid>,
}

impl FlowMessage {
    /// The `x-flowgate-id` header.
    pub fn public_id(&self) -> Uuid {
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
    pub params: Uuid,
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

impl Item {
    fn new(run: Uuid, slot: Key, content: Uuid, subject: String) -> Self {
        let digest = digest(&[run.as_bytes(), slot.as_bytes(), content.as_bytes()]);
        Self { slot, id: None, content, digest, subject, failed: false, reports_on: None }
    }
}

fn record_or_page(
    kind: Kind,
    run: Uuid,
    object: &mut Object<'_>,
    size: usize,
    shape: Shape<'_>,
) -> Result<Item, Refusal> {
    let id_field = if kind == Kind::Page { "page" } else { "record_id" };
    let own_id = object.id(id_field)?;
    if kind == Kind::Page && own_id.is_none() {
        return Err(missing("page"));
    }
    let seq = object.id("seq")?;
    // Pointers meant for a flow's records would put all of its pages in one slot.
    let by_fields = kind == Kind::Record || shape.id.iter().any(|at| at.steps() == ["page"]);
    let fields = if by_fields { id_from_fields(kind, object, shape.id)? } else { None };

    // The id joins the content as text, so that `33` and `"33"` are the same content too.
    let mut canonical = Vec::with_capacity(size);
    let id_is_ignored = shape.ignore.iter().any(|at| at.steps() == [id_field]);
    if let Some(id) = own_id.as_ref().filter(|_| !id_is_ignored) {
        json::scalar(b'#', id.as_bytes(), &mut canonical);
    }
    for name in ["flow_id", "run_id", "seq", "expected", "parent_run", id_field] {
        object.remove(name);
    }
    let content = content(object, shape.ignore, canonical)?;

    let id = fields.or(own_id.map(|id| (Key::new(kind, Space::Id, id.as_bytes()), id)));
    let slot = match (&seq, &id) {
        (Some(seq), _) => Key::new(kind, Space::Seq, seq.as_bytes()),
        (None, Some((id, _))) => id.clone(),
        (None, None) => Key::new(kind, Space::Content, content.as_bytes()),
    };
    let (id, subject) = id.unzip();
    let subject = subject.or(seq.map(|seq| format!("#{seq}")));
    Ok(Item { id, ..Item::new(run, slot, content, subject.unwrap_or_else(|| content.to_string())) })
}

fn content(object: &Object<'_>, ignore: &[Pointer], mut out: Vec<u8>) -> Result<Uuid, Refusal> {
    let ignored: Vec<_> = ignore.iter().map(Pointer::steps).collect();
    object.canonical(&ignored, 1, &mut out)?;
    Ok(digest(&[if json::is_ignored(&ignored) { &[] } else { &out }]))
}

/// The id that `flows.id` forms, with its parts joined by commas for people.
fn id_from_fields(
    kind: Kind,
    object: &Object<'_>,
    pointers: &[Pointer],
) -> Result<Option<(Key, String)>, Refusal> {
    let part = |pointer: &Pointer| {
        let value = object.at(pointer.steps());
        value.map(|value| json::id(&String::from(pointer.clone()), value)).transpose()
    };
    let parts = pointers.iter().map(part).collect::<Result<Vec<_>, _>>()?;
    if parts.iter().all(Option::is_none) {
        return Ok(None);
    }
    let parts: Vec<_> = parts.into_iter().map(Option::unwrap_or_default).collect();
    let key = Key::new(kind, Space::Fields, parts.join("\0").as_bytes());
    let mut subject = parts.join(",");
    subject.truncate(subject.floor_char_boundary(4 * super::MAX_ID));
    Ok(Some((key, subject)))
}

/// A job is a slot whose content is its status, so the second status is an update.
fn job(run: Uuid, object: &Object<'_>) -> Result<Item, Refusal> {
    let id = required_id(object, "job_id")?;
    let failed = field(object, "status", "ok or failed")? == Some(JobStatus::Failed);
    let reports_on = Uuid::try_parse(&id).ok().filter(|&id| public_id(run, Kind::Record, id) == id);
    // Two spellings of one record's id are one report.
    let id = reports_on.map_or(id, |record| record.to_string());
    let slot = Key::new(Kind::Job, Space::Id, id.as_bytes());
    Ok(Item { failed, reports_on, ..Item::new(run, slot, Uuid::from_u128(failed.into()), id) })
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
    let params = digest(&[if params == b"[]" { b"{}" } else { &params }]);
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

fn required_id(object: &Object<'_>, name: &str) -> Result<String, Refusal> {
    object.id(name)?.ok_or_else(|| missing(name))
}

fn flag(object: &Object<'_>, name: &str) -> Result<bool, Refusal> {
    Ok(field(object, name, "true or false")?.unwrap_or(false))
}

fn field<T: DeserializeOwned>(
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

fn missing(name: &str) -> Refusal {
    Refusal::invalid(format!("{name} is missing"))
}

#[cfg(test)]
mod tests;
