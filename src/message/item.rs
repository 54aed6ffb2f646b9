//! A message's content, id and slot.

use uuid::Uuid;

use super::identity::public_id;
use super::input::JobStatus;
use super::json::{self, Object, Pointer};
use super::parse::{field, missing, required_id};
use super::{ContentHash, ItemKey, Key, Kind, MessageId, Refusal, RunKey, Space, digest};

/// Where a flow's messages keep their id, and what is not content.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape<'a> {
    pub id: &'a [Pointer],
    pub ignore: &'a [Pointer],
}

/// Looks up a flow's [`Shape`].
pub type Shapes<'a> = dyn Fn(&str) -> Shape<'a> + 'a;

/// What identifies a message within its run and its flow.
#[derive(Clone, Debug)]
pub struct Item {
    pub slot: Key,
    pub id: Option<Key>,
    pub content: ContentHash,
    /// Of run, slot and content: equal for exactly the messages that rule 1 calls duplicates.
    pub digest: ItemKey,
    /// What an operator would search the audit trail for.
    pub subject: String,
    /// A job report says that the job failed.
    pub failed: bool,
    /// The forwarded record that a job report is about.
    pub reports_on: Option<MessageId>,
}

impl Item {
    pub(super) fn new(run: RunKey, slot: Key, content: ContentHash, subject: String) -> Self {
        let digest = ItemKey(digest(&[run.as_bytes(), slot.as_bytes(), content.as_bytes()]));
        Self { slot, id: None, content, digest, subject, failed: false, reports_on: None }
    }
}

pub(super) fn record_or_page(
    kind: Kind,
    run: RunKey,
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

pub(super) fn content(
    object: &Object<'_>,
    ignore: &[Pointer],
    mut out: Vec<u8>,
) -> Result<ContentHash, Refusal> {
    let ignored: Vec<_> = ignore.iter().map(Pointer::steps).collect();
    object.canonical(&ignored, 1, &mut out)?;
    Ok(ContentHash(digest(&[if json::is_ignored(&ignored) { &[] } else { &out }])))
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
pub(super) fn job(run: RunKey, object: &Object<'_>) -> Result<Item, Refusal> {
    let id = required_id(object, "job_id")?;
    let failed = field(object, "status", "ok or failed")? == Some(JobStatus::Failed);
    let reports_on = Uuid::try_parse(&id).ok().map(MessageId);
    let reports_on = reports_on.filter(|&id| public_id(run, Kind::Record, ItemKey(id.0)) == id);
    // Two spellings of one record's id are one report.
    let id = reports_on.map_or(id, |record| record.to_string());
    let slot = Key::new(Kind::Job, Space::Id, id.as_bytes());
    Ok(Item {
        failed,
        reports_on,
        ..Item::new(run, slot, ContentHash(Uuid::from_u128(failed.into())), id)
    })
}
