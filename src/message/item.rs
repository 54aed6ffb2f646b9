//! A message's content, id, version and slot.

use uuid::Uuid;

use super::canonical::{self, Special, Treatment};
use super::identity::public_id;
use super::input::JobStatus;
use super::json::{self, Object};
use super::parse::{field, missing, required_id};
use super::{
    ContentHash, IdPart, Ignored, ItemKey, Key, Kind, MessageId, Pointer, Refusal, RouteHash,
    RunKey, Space, Version, digest,
};

/// Where a flow's messages keep their id and their version, and what is not content.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape<'a> {
    pub id: &'a [IdPart],
    pub ignore: &'a [Ignored],
    pub version: Option<&'a Pointer>,
}

/// The settings that reading a message depends on.
pub trait Shapes {
    fn flow(&self, flow_id: &str) -> Shape<'_>;

    /// What in a command's `params` does not make it different.
    fn ignored_params(&self) -> &[Ignored];
}

/// One shape for everything.
impl Shapes for Shape<'_> {
    fn flow(&self, _: &str) -> Shape<'_> {
        *self
    }

    fn ignored_params(&self) -> &[Ignored] {
        self.ignore
    }
}

/// What identifies a message within its run and its flow.
#[derive(Clone, Debug)]
pub struct Item {
    pub slot: Key,
    pub id: Option<Key>,
    /// Of the body. The routing key is content too, and has a hash of its own.
    pub content: ContentHash,
    pub route: RouteHash,
    /// Of run, slot and body.
    pub key: ItemKey,
    /// Only a message with an id has one.
    pub version: Option<Version>,
    /// What an operator would search the audit trail for.
    pub subject: String,
    /// A job report says that the job failed.
    pub failed: bool,
    /// The forwarded record that a job report is about.
    pub reports_on: Option<MessageId>,
}

impl Item {
    pub(super) fn new(run: RunKey, slot: Key, content: ContentHash, subject: String) -> Self {
        Self {
            key: ItemKey(digest(&[run.as_bytes(), slot.as_bytes(), content.as_bytes()])),
            route: RouteHash::BARE,
            id: None,
            version: None,
            failed: false,
            reports_on: None,
            slot,
            content,
            subject,
        }
    }

    /// Of run, slot, body and routing key.
    pub fn routed_key(&self) -> ItemKey {
        self.key.under(self.route)
    }

    /// It has an id and no `seq`, so its slot stands for a thing whose content can change back.
    pub fn is_named_by_id(&self) -> bool {
        self.id.as_ref() == Some(&self.slot)
    }
}

pub(super) fn record_or_page(
    kind: Kind,
    run: RunKey,
    route: RouteHash,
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
    let pointers = || shape.id.iter().flat_map(IdPart::choices);
    let by_fields = kind == Kind::Record || pointers().any(|at| at.steps() == ["page"]);
    let fields = if by_fields { id_from_fields(kind, object, shape.id)? } else { None };
    let version =
        shape.version.and_then(|at| Some(Version::read(at, object.at(at.steps())?))).transpose()?;

    let mut special: Vec<_> = shape.ignore.iter().map(Special::ignored).collect();
    special.extend(
        pointers().filter(|_| by_fields).map(|at| Special::new(at.steps(), Treatment::AsId)),
    );
    // The id joins the content as text, so that `33` and `"33"` are the same content too.
    let mut form = Vec::with_capacity(size);
    let id_is_ignored =
        canonical::is_ignored(&canonical::step_into(&special, |step| step == id_field));
    if let Some(id) = own_id.as_ref().filter(|_| !id_is_ignored) {
        canonical::scalar(b'#', id.as_bytes(), &mut form);
    }
    for name in ["flow_id", "run_id", "seq", "expected", "parent_run", id_field] {
        object.remove(name);
    }
    let content = content(object, &special, form)?;

    let id = fields.or(own_id.map(|id| (Key::new(kind, Space::Id, id.as_bytes()), id)));
    let slot = match (&seq, &id) {
        (Some(seq), _) => Key::new(kind, Space::Seq, seq.as_bytes()),
        (None, Some((id, _))) => id.clone(),
        (None, None) => Key::of_content(kind, content, route),
    };
    let (id, subject) = id.unzip();
    let subject =
        subject.or(seq.map(|seq| format!("#{seq}"))).unwrap_or_else(|| content.to_string());
    let version = version.filter(|_| id.is_some());
    Ok(Item { id, route, version, ..Item::new(run, slot, content, subject) })
}

pub(super) fn content(
    object: &Object<'_>,
    special: &[Special<'_>],
    mut out: Vec<u8>,
) -> Result<ContentHash, Refusal> {
    canonical::write_body(object, special, &mut out)?;
    Ok(ContentHash(digest(&[if canonical::is_ignored(special) { &[] } else { &out }])))
}

/// The id that `flows.id` forms, with its parts joined by commas for people.
fn id_from_fields(
    kind: Kind,
    object: &Object<'_>,
    parts: &[IdPart],
) -> Result<Option<(Key, String)>, Refusal> {
    let read = |part: &IdPart| {
        let mut choices = part.choices().iter();
        choices.find_map(|at| Some(json::id(at.as_str(), object.at(at.steps())?))).transpose()
    };
    let parts = parts.iter().map(read).collect::<Result<Vec<_>, _>>()?;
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
    let content = ContentHash(Uuid::from_u128(failed.into()));
    Ok(Item { failed, reports_on, ..Item::new(run, slot, content, id) })
}
