//! JSON read without rounding numbers.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::number::{self, NotWhole};
use super::{MAX_ID, Refusal};

/// A string with its escapes undone. Bytes, because JSON may hold half of a surrogate pair.
pub(super) struct Text<'a>(pub Cow<'a, [u8]>);

impl<'a> Text<'a> {
    /// From a string's JSON text, which must have been checked: reading it as bytes does not.
    pub fn of(string: &'a str) -> serde_json::Result<Self> {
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
            Some(pair) => Err(repeated_key(&pair[0].0.0)),
            None => Ok(object),
        }
    }

    /// Most names differ in length, so this is quicker than a binary search.
    fn position(&self, name: &str) -> Option<usize> {
        self.0.iter().position(|(key, _)| *key.0 == *name.as_bytes())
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
                serde_json::Deserializer::from_str(value)
                    .deserialize_seq(Element(step.parse().ok()?))
                    .ok()?
            } else {
                Object::parse(value).ok()?.get(step)
            }
        });
        found.filter(|value| is_present(value))
    }

    /// Each member's name and JSON text, sorted by name.
    pub(super) fn members(&self) -> impl Iterator<Item = (&[u8], &'a str)> {
        self.0.iter().map(|(name, value)| (&*name.0, *value))
    }

    /// The members that can be made out in a text that may not be valid JSON.
    pub(super) fn salvage(text: &'a str) -> Self {
        let (mut members, mut depth, mut at) = (Vec::new(), 0, 0);
        let (mut start, mut colon) = (0, None);
        while at <= text.len() {
            match (text.as_bytes().get(at), depth) {
                (Some(b'"'), _) => at += string_length(&text[at..]) - 1,
                (Some(b':'), 1) => colon = colon.or(Some(at)),
                (Some(b',' | b'}') | None, 1) => {
                    if let Some(colon) = colon.take()
                        && let Ok(name) = Text::of(text[start..colon].trim_ascii())
                    {
                        members.push((name, text[colon + 1..at].trim_ascii()));
                    }
                    start = at + 1;
                }
                (Some(b'{' | b'['), 0) => (depth, start) = (1, at + 1),
                (Some(b'{' | b'['), _) => depth += 1,
                (Some(b'}' | b']'), 2..) => depth -= 1,
                _ => {}
            }
            at += 1;
        }
        members.sort_by(|(a, _), (b, _)| a.0.cmp(&b.0));
        Self(members)
    }
}

/// The length of the string that a text starts with, quotes included. One that is not closed takes all of it.
pub(super) fn string_length(text: &str) -> usize {
    let mut at = 1;
    while let Some(found) =
        text.as_bytes().get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest))
    {
        at += found + 1;
        if text.as_bytes()[at - 1] == b'"' {
            return at;
        }
        at += 1;
    }
    text.len()
}

pub(super) fn repeated_key(name: &[u8]) -> Refusal {
    // Parsers disagree on which one counts, so a consumer might read what we did not.
    Refusal::invalid("an object has the same key twice").with(String::from_utf8_lossy(name))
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

pub(super) fn not_json(error: serde_json::Error) -> Refusal {
    Refusal::invalid("the body is not valid JSON").with(error)
}

/// Finds the element with this index, without collecting the others.
struct Element(usize);

impl<'a> Visitor<'a> for Element {
    type Value = Option<&'a str>;
    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }
    fn visit_seq<A: SeqAccess<'a>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        let (mut index, mut found) = (0, None);
        while let Some(element) = array.next_element::<&RawValue>()? {
            if index == self.0 {
                found = Some(element.get());
            }
            index += 1;
        }
        Ok(found)
    }
}
