//! The names under which things are stored. Changing one changes the stored format.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{ContentHash, FlowKey, ItemKey, Kind, MessageId, RouteHash, RunKey};

/// 128 bits of BLAKE3 over length-prefixed parts, so that no two lists of parts run together.
pub fn digest(parts: &[&[u8]]) -> Uuid {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
    }
    Uuid::from_bytes(std::array::from_fn({
        let hash = hasher.finalize();
        move |i| hash.as_bytes()[i]
    }))
}

/// One run of a flow.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunName {
    pub flow_id: String,
    #[serde(default = "RunName::default_run")]
    pub run_id: String,
}

impl RunName {
    pub fn new(flow_id: impl Into<String>, run_id: impl Into<String>) -> Self {
        Self { flow_id: flow_id.into(), run_id: run_id.into() }
    }

    /// The run of a message that names none.
    pub fn default_run() -> String {
        "default".to_owned()
    }

    pub fn is_default(&self) -> bool {
        self.run_id == "default"
    }

    pub fn key(&self) -> RunKey {
        RunKey(digest(&[self.flow_id.as_bytes(), self.run_id.as_bytes()]))
    }

    /// The owner of a flow's cross-run memory.
    pub fn flow_key(flow_id: &str) -> FlowKey {
        FlowKey(digest(&[flow_id.as_bytes()]))
    }
}

impl fmt::Display for RunName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.flow_id, self.run_id)
    }
}

/// What a slot or an id was taken from.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum Space {
    Seq = b's',
    Id = b'i',
    /// The values at the `flows.id` pointers.
    Fields = b'f',
    Content = b'c',
}

/// A slot or an id as the ledger indexes it: kind, space, form and value.
///
/// Short values stay as they are, and numbers sort as numbers. A run that counts upward then
/// appends to the index instead of touching all of it, and its gaps can be read back.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Vec<u8>);

impl Key {
    /// Fits a UUID in text. Anything longer is hashed.
    const LONGEST_PLAIN: usize = 40;

    pub fn new(kind: Kind, space: Space, value: &[u8]) -> Self {
        let number = str::from_utf8(value).ok().filter(|text| {
            text.bytes().all(|byte| byte.is_ascii_digit())
                && (*text == "0" || !text.starts_with('0'))
        });
        match number.and_then(|text| text.parse().ok()) {
            Some(number) => Self::numbered(kind, space, number),
            None if value.len() <= Self::LONGEST_PLAIN => Self::tagged(kind, space, b't', value),
            None => Self::tagged(kind, space, b'h', digest(&[value]).as_bytes()),
        }
    }

    pub fn numbered(kind: Kind, space: Space, number: u64) -> Self {
        Self::tagged(kind, space, b'n', &number.to_be_bytes())
    }

    /// The slot of a message with neither `seq` nor an id.
    pub fn of_content(kind: Kind, content: ContentHash, route: RouteHash) -> Self {
        Self::new(kind, Space::Content, content.under(route).as_bytes())
    }

    /// Where a run keeps the newest version of an id.
    pub fn newest_version(id: &Self) -> Self {
        Self([b"n", id.as_bytes()].concat())
    }

    /// Where an erased slot is kept.
    pub fn erased(&self) -> Self {
        Self([b"e", &digest(&[self.as_bytes()]).as_bytes()[..]].concat())
    }

    /// The keys that an id may have, given as the audit trail shows it. That joins the parts of an
    /// id with commas, so each of the first eight commas may or may not be a joint.
    pub fn all_for(kind: Kind, shown: &str) -> Vec<Self> {
        let commas: Vec<_> = shown.match_indices(',').map(|(at, _)| at).take(8).collect();
        let mut keys = vec![Self::new(kind, Space::Id, shown.as_bytes())];
        for joints in 0..1_u32 << commas.len() {
            let mut parts = shown.as_bytes().to_vec();
            for (number, &at) in commas.iter().enumerate() {
                if joints >> number & 1 == 1 {
                    parts[at] = 0;
                }
            }
            keys.push(Self::new(kind, Space::Fields, &parts));
        }
        keys
    }

    pub fn stored(bytes: Vec<u8>) -> Self {
        Self(bytes)
    }

    /// Where a slot's second and later contents are kept.
    pub fn revision(item: ItemKey) -> Self {
        Self([b"v", &item.as_bytes()[..]].concat())
    }

    fn tagged(kind: Kind, space: Space, form: u8, value: &[u8]) -> Self {
        Self([&[kind.as_str().as_bytes()[0], space as u8, form], value].concat())
    }

    /// The numbers of numbered keys that lie end to end.
    pub fn numbers(keys: &[u8]) -> impl Iterator<Item = u64> {
        let (keys, _) = keys.as_chunks::<11>();
        keys.iter().map(|[_, _, _, number @ ..]| u64::from_be_bytes(*number))
    }

    /// It was made from a `seq` that is a number.
    pub fn is_seq_number(&self) -> bool {
        matches!(self.0[..], [_, space, b'n', _, _, _, _, _, _, _, _] if space == Space::Seq as u8)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// The `x-flowgate-id` of a record or page.
///
/// Its first four bytes depend on the run and kind alone, so a job report that quotes it is known
/// to be about one of the run's forwarded records without a look-up.
pub(super) fn public_id(run: RunKey, kind: Kind, item: ItemKey) -> MessageId {
    let mut bytes = *item.as_bytes();
    bytes[..4].copy_from_slice(&run.as_bytes()[..4]);
    bytes[0] ^= kind.as_str().as_bytes()[0];
    MessageId(Uuid::from_bytes(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_names_never_change() {
        assert_eq!(
            RunName::new("a", "b").key().to_string(),
            "237238bc-1341-a057-099f-91fc90c2271e"
        );
        assert_eq!(
            Key::new(Kind::Record, Space::Seq, b"258").as_bytes(),
            b"rsn\0\0\0\0\0\0\x01\x02"
        );
        assert_eq!(Key::new(Kind::Page, Space::Id, b"007").as_bytes(), b"pit007");
    }

    #[test]
    fn parts_do_not_run_together() {
        assert_ne!(RunName::new("ab", "c").key(), RunName::new("a", "bc").key());
    }
}
