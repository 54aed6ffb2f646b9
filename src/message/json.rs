//! JSON read without rounding numbers, and its canonical form for hashing.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::number::{self, NotWhole};
use super::pointer::WILDCARD;
use super::{Ignored, MAX_DEPTH, MAX_ID, Refusal};

/// What the canonical form does with a value, other than take it as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Treatment {
    Ignore,
    /// A whole number is written as its digits, however it came.
    AsId,
}

/// The steps that are left on the way to a value that gets a treatment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Special<'p> {
    steps: &'p [String],
    treatment: Treatment,
}

impl<'p> Special<'p> {
    pub fn new(steps: &'p [String], treatment: Treatment) -> Self {
        Self { steps, treatment }
    }

    pub fn ignored(pointer: &'p Ignored) -> Self {
        Self::new(pointer.steps(), Treatment::Ignore)
    }
}

/// A string with its escapes undone. Bytes, because JSON may hold half of a surrogate pair.
struct Text<'a>(Cow<'a, [u8]>);

impl<'a> Text<'a> {
    /// From a string's JSON text, which must have been checked: reading it as bytes does not.
    fn of(string: &'a str) -> serde_json::Result<Self> {
        match string.as_bytes() {
            [b'"', plain @ .., b'"'] if !plain.contains(&b'\\') => Ok(Self(plain.into())),
            _ => serde_json::from_str(string),
        }
    }
}

impl<'de> Deserialize<'de> for Text<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Bytes;
        impl<'de> Visitor<'de> for Bytes {
            type Value = Text<'de>;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }
            fn visit_borrowed_bytes<E: de::Error>(self, bytes: &'de [u8]) -> Result<Text<'de>, E> {
                Ok(Text(bytes.into()))
            }
            fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Text<'de>, E> {
                Ok(Text(bytes.to_vec().into()))
            }
        }
        deserializer.deserialize_bytes(Bytes)
    }
}

/// An object's members, sorted by name, each value still as text.
pub struct Object<'a>(Vec<(Text<'a>, &'a str)>);

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Object<'de>;
    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Object<'de>, A::Error> {
        let mut members = Vec::with_capacity(16);
        while let Some((name, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            members.push((Text::of(name.get()).map_err(de::Error::custom)?, value.get()));
        }
        Ok(Object(members))
    }
}

impl<'a> Object<'a> {
    /// Reads a message body.
    pub fn from_body(body: &'a [u8]) -> Result<Self, Refusal> {
        let text = str::from_utf8(body)
            .map_err(|error| Refusal::invalid("the body is not UTF-8 text").with(error))?;
        let text = text.trim_start_matches('\u{feff}');
        if text.trim_ascii().is_empty() {
            return Err(Refusal::invalid("the body is empty"));
        }
        Self::parse(text)
    }

    pub fn parse(text: &'a str) -> Result<Self, Refusal> {
        if !text.trim_ascii_start().starts_with('{') {
            let value: &RawValue = serde_json::from_str(text).map_err(not_json)?;
            return Err(Refusal::invalid("the body is not a JSON object").with(value));
        }
        let mut reader = serde_json::Deserializer::from_str(text);
        let mut object = reader.deserialize_map(Members).map_err(not_json)?;
        reader.end().map_err(not_json)?;
        object.0.sort_unstable_by(|(a, _), (b, _)| a.0.cmp(&b.0));
        match object.0.windows(2).find(|pair| pair[0].0.0 == pair[1].0.0) {
            // Parsers disagree on which one counts, so a consumer might read what we did not.
            Some(pair) => Err(Refusal::invalid("an object has the same key twice")
                .with(String::from_utf8_lossy(&pair[0].0.0))),
            None => Ok(object),
        }
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.0.binary_search_by(|(key, _)| key.0.as_ref().cmp(name.as_bytes())).ok()
    }

    pub fn has(&self, name: &str) -> bool {
        self.position(name).is_some()
    }

    /// A member's JSON text. Null and the empty string are absent.
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.position(name).map(|at| self.0[at].1).filter(|value| is_present(value))
    }

    pub fn id(&self, name: &str) -> Result<Option<String>, Refusal> {
        self.get(name).map(|value| id(name, value)).transpose()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn remove(&mut self, name: &str) {
        if let Some(at) = self.position(name) {
            self.0.remove(at);
        }
    }

    /// As JSON text, cut off after `most` bytes.
    pub fn abridged(&self, most: usize) -> String {
        let mut text = String::new();
        for (name, value) in &self.0 {
            if text.len() > most {
                break;
            }
            let name = serde_json::Value::from(String::from_utf8_lossy(&name.0));
            let start = if text.is_empty() { "{" } else { ", " };
            text += &format!("{start}{name}: {}", &value[..value.floor_char_boundary(most)]);
        }
        text.push('}');
        if text.len() > most {
            text.truncate(text.floor_char_boundary(most));
            text.push('…');
        }
        text
    }

    /// The JSON text at a pointer.
    pub(super) fn at(&self, steps: &[String]) -> Option<&'a str> {
        let (first, rest) = steps.split_first()?;
        let found = rest.iter().try_fold(self.get(first)?, |value, step| {
            if value.starts_with('[') {
                let (wanted, mut found) = (step.parse::<usize>().ok()?, None);
                let scan = Elements(|index, element| {
                    found = found.or((index == wanted).then_some(element));
                    Ok(())
                });
                scan.run(value).ok().and(found)
            } else {
                Object::parse(value).ok()?.get(step)
            }
        });
        found.filter(|value| is_present(value))
    }

    /// Appends the canonical form, with the `special` values treated as they say.
    pub(super) fn canonical(
        &self,
        special: &[Special<'_>],
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        out.push(b'{');
        for (name, value) in &self.0 {
            let start = out.len();
            scalar(b'"', &name.0, out);
            let below = step_into(special, |step| step.as_bytes() == name.0.as_ref());
            canonical(value, &below, depth, out)?;
            if is_ignored(&below) {
                out.truncate(start);
            }
        }
        out.push(b'}');
        Ok(())
    }
}

/// Reads an id: a string, or a whole number as its digits.
pub(super) fn id(name: &str, value: &str) -> Result<String, Refusal> {
    let id = if value.starts_with('"') {
        serde_json::from_str(value)
            .map_err(|_| Refusal::invalid(format!("{name} is not valid Unicode")))?
    } else {
        number::whole(value).map_err(|why| match why {
            NotWhole::Other => {
                Refusal::invalid(format!("{name} must be a string or an integer")).with(value)
            }
            NotWhole::MayBeRounded => may_be_rounded(name, value),
        })?
    };
    if id.len() > MAX_ID {
        let cause = format!("{name} is longer than {MAX_ID} bytes");
        Err(Refusal::invalid(cause).with(format_args!("it has {}", id.len())))
    } else if id.contains('\0') {
        Err(Refusal::invalid(format!("{name} contains a NUL character")))
    } else {
        Ok(id)
    }
}

/// Appends a form of `value` that is the same for equal JSON and differs for unequal JSON.
/// Numbers are kept as written. `depth` counts the containers around `value`.
pub(super) fn canonical(
    value: &str,
    special: &[Special<'_>],
    depth: usize,
    out: &mut Vec<u8>,
) -> Result<(), Refusal> {
    match value.as_bytes() {
        [b'{' | b'[', ..] if depth >= MAX_DEPTH => {
            return Err(Refusal::too_large(format!(
                "the JSON is nested over {MAX_DEPTH} levels deep"
            )));
        }
        [b'{', ..] => Object::parse(value)?.canonical(special, depth + 1, out)?,
        [b'[', ..] => {
            out.push(b'[');
            Elements(|index, element| {
                let start = out.len();
                let below = step_into(special, |step| step.parse() == Ok(index));
                canonical(element, &below, depth + 1, out)?;
                if is_ignored(&below) {
                    out.truncate(start);
                }
                Ok(())
            })
            .run(value)?;
            out.push(b']');
        }
        [b'"', ..] => scalar(b'"', &Text::of(value).map_err(not_json)?.0, out),
        _ if is_treated(special, Treatment::AsId) => {
            scalar(b'=', number::whole(value).as_deref().unwrap_or(value).as_bytes(), out);
        }
        literal => scalar(b'=', literal, out),
    }
    Ok(())
}

/// `0xff` is in no UTF-8 text, so it ends any scalar without doubt.
pub(super) fn scalar(tag: u8, bytes: &[u8], out: &mut Vec<u8>) {
    out.push(tag);
    out.extend_from_slice(bytes);
    out.push(0xff);
}

/// What is left of the pointers that go through one member or element.
pub(super) fn step_into<'p>(
    special: &[Special<'p>],
    is_here: impl Fn(&str) -> bool,
) -> Vec<Special<'p>> {
    let go_on = |special: &Special<'p>| {
        let (step, steps) = special.steps.split_first()?;
        (step == WILDCARD || is_here(step)).then_some(Special { steps, ..*special })
    };
    special.iter().filter_map(go_on).collect()
}

fn is_treated(special: &[Special<'_>], treatment: Treatment) -> bool {
    special.iter().any(|special| special.steps.is_empty() && special.treatment == treatment)
}

pub(super) fn is_ignored(special: &[Special<'_>]) -> bool {
    is_treated(special, Treatment::Ignore)
}

pub(super) fn may_be_rounded(name: &str, value: &str) -> Refusal {
    let cause = format!(
        "{name} is a float of 2^53 or more, which may have been rounded: send its digits, or a string"
    );
    Refusal::invalid(cause).with(value)
}

/// PHP and Lua write an empty object as `[]`.
pub fn is_empty_list(value: &str) -> bool {
    value.strip_prefix('[').is_some_and(|rest| rest.trim_ascii_start() == "]")
}

fn is_present(value: &str) -> bool {
    !matches!(value, "null" | "\"\"")
}

fn not_json(error: serde_json::Error) -> Refusal {
    Refusal::invalid("the body is not valid JSON").with(error)
}

/// Visits an array's elements without collecting them.
struct Elements<F>(F);

impl<'a, F: FnMut(usize, &'a str) -> Result<(), Refusal>> Elements<F> {
    fn run(self, array: &'a str) -> Result<(), Refusal> {
        serde_json::Deserializer::from_str(array).deserialize_seq(self).map_err(not_json)?
    }
}

impl<'a, F: FnMut(usize, &'a str) -> Result<(), Refusal>> Visitor<'a> for Elements<F> {
    type Value = Result<(), Refusal>;
    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }
    fn visit_seq<A: SeqAccess<'a>>(mut self, mut array: A) -> Result<Self::Value, A::Error> {
        let (mut index, mut outcome) = (0, Ok(()));
        while let Some(element) = array.next_element::<&RawValue>()? {
            outcome = outcome.and_then(|()| (self.0)(index, element.get()));
            index += 1;
        }
        Ok(outcome)
    }
}
