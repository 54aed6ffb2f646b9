//! A form of JSON that is the same for equal values and differs for unequal ones, for hashing.
//!
//! Members are sorted by name, strings have their escapes undone, and numbers stay as they are
//! written. Its hashes are stored, so the form never changes.

use super::json::{Object, Text, not_json, repeated_key, string_length};
use super::pointer::WILDCARD;
use super::{Ignored, MAX_DEPTH, Refusal, number};

/// It is in no UTF-8 text, so it ends any scalar without doubt.
const END: u8 = 0xff;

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

/// Appends the form of a message's body, with the `special` values treated as they say.
pub(super) fn write_body(
    object: &Object<'_>,
    special: &[Special<'_>],
    out: &mut Vec<u8>,
) -> Result<(), Refusal> {
    out.push(b'{');
    for (name, value) in object.members() {
        let start = out.len();
        scalar(b'"', name, out);
        let below = step_into(special, |step| step.as_bytes() == name);
        write(value, &below, 1, out)?;
        if is_ignored(&below) {
            out.truncate(start);
        }
    }
    out.push(b'}');
    Ok(())
}

/// The same for any value, which must be valid JSON. `depth` counts the containers around it.
pub(super) fn write(
    value: &str,
    special: &[Special<'_>],
    depth: usize,
    out: &mut Vec<u8>,
) -> Result<(), Refusal> {
    Writer { text: value, at: 0, out, members: Vec::new() }.value(special, depth)
}

/// Reads each byte once. serde_json would read a value again for each level that it lies below.
struct Writer<'a> {
    text: &'a str,
    /// How much of it has been read.
    at: usize,
    out: &'a mut Vec<u8>,
    /// Those of every object that is open, the innermost last.
    members: Vec<Member>,
}

/// Where a member lies in the output.
struct Member {
    start: u32,
    name_end: u32,
    /// `None` if it is ignored.
    end: Option<u32>,
}

impl<'a> Writer<'a> {
    /// The first byte of the next token. The text is valid, so commas and colons say nothing.
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                0..=b' ' | b',' | b':' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    fn take(&mut self, length: usize) -> &'a str {
        self.at += length;
        &self.text[self.at - length..self.at]
    }

    fn string(&mut self) -> Result<(), Refusal> {
        let rest = self.rest();
        match memchr::memchr2(b'"', b'\\', &rest[1..]).map(|at| at + 1) {
            // With no escapes, the form starts as the text does.
            Some(end) if rest[end] == b'"' => {
                self.out.extend_from_slice(&rest[..end]);
                self.out.push(END);
                self.at += end + 1;
            }
            _ => {
                let string = self.take(string_length(&self.text[self.at..]));
                scalar(b'"', &Text::of(string).map_err(not_json)?.0, self.out);
            }
        }
        Ok(())
    }

    fn value(&mut self, special: &[Special<'_>], depth: usize) -> Result<(), Refusal> {
        match self.peek() {
            Some(b'{' | b'[') if depth >= MAX_DEPTH => {
                Err(Refusal::too_large(format!("the JSON is nested over {MAX_DEPTH} levels deep")))
            }
            Some(b'{') => self.object(special, depth + 1),
            Some(b'[') => self.array(special, depth + 1),
            Some(b'"') => self.string(),
            _ => {
                let is_after = |byte: &u8| matches!(byte, 0..=b' ' | b',' | b']' | b'}');
                let literal =
                    self.take(self.rest().iter().position(is_after).unwrap_or(self.rest().len()));
                let digits =
                    is_treated(special, Treatment::AsId).then(|| number::whole(literal).ok());
                scalar(b'=', digits.flatten().as_deref().unwrap_or(literal).as_bytes(), self.out);
                Ok(())
            }
        }
    }

    /// Copies a bracket or brace.
    fn delimiter(&mut self) {
        self.out.push(self.rest()[0]);
        self.at += 1;
    }

    fn array(&mut self, special: &[Special<'_>], depth: usize) -> Result<(), Refusal> {
        self.delimiter();
        let mut index = 0_usize;
        while self.peek().is_some_and(|next| next != b']') {
            let (start, below) =
                (self.out.len(), step_into(special, |step| step.parse() == Ok(index)));
            self.value(&below, depth)?;
            if is_ignored(&below) {
                self.out.truncate(start);
            }
            index += 1;
        }
        self.delimiter();
        Ok(())
    }

    fn object(&mut self, special: &[Special<'_>], depth: usize) -> Result<(), Refusal> {
        self.delimiter();
        let first = self.members.len();
        while self.peek().is_some_and(|next| next != b'}') {
            let start = self.out.len() as u32;
            self.string()?;
            let name_end = self.out.len() as u32 - 1;
            let name = &self.out[start as usize + 1..name_end as usize];
            let below = step_into(special, |step| step.as_bytes() == name);
            self.value(&below, depth)?;
            let end = (!is_ignored(&below)).then_some(self.out.len() as u32);
            self.members.push(Member { start, name_end, end });
        }
        put_in_order(&mut self.members[first..], self.out)?;
        self.members.truncate(first);
        self.delimiter();
        Ok(())
    }
}

/// Sorts the members at the end of `out`, and takes out those that are ignored.
fn put_in_order(members: &mut [Member], out: &mut Vec<u8>) -> Result<(), Refusal> {
    let name = |member: &Member| &out[member.start as usize + 1..member.name_end as usize];
    if members.is_sorted_by(|a, b| name(a) < name(b))
        && members.iter().all(|member| member.end.is_some())
    {
        return Ok(());
    }
    let first = members[0].start as usize;
    members.sort_unstable_by(|a, b| name(a).cmp(name(b)));
    if let Some(pair) = members.windows(2).find(|pair| name(&pair[0]) == name(&pair[1])) {
        return Err(repeated_key(name(&pair[0])));
    }
    let unsorted = out.split_off(first);
    for &mut Member { start, end, .. } in members {
        if let Some(end) = end {
            out.extend_from_slice(&unsorted[start as usize - first..end as usize - first]);
        }
    }
    Ok(())
}

pub(super) fn scalar(tag: u8, bytes: &[u8], out: &mut Vec<u8>) {
    out.push(tag);
    out.extend_from_slice(bytes);
    out.push(END);
}

/// What is left of the pointers that go through one member or element.
#[inline]
pub(super) fn step_into<'p>(
    special: &[Special<'p>],
    is_here: impl Fn(&str) -> bool,
) -> Vec<Special<'p>> {
    if special.is_empty() {
        return Vec::new();
    }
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn random_value(rng: &mut fastrand::Rng, depth: u32) -> Value {
        let text = |rng: &mut fastrand::Rng| -> String {
            (0..rng.usize(..4))
                .map(|_| rng.choice(['a', 'b', '"', '\\', ',', ']', '\n', 'é']).unwrap())
                .collect()
        };
        match rng.u32(..if depth == 0 { 4 } else { 6 }) {
            0 => json!(rng.choice([None, Some(true)])),
            1 => json!(rng.i32(..)),
            2 => json!(rng.f64()),
            3 => json!(text(rng)),
            4 => (0..rng.usize(..4)).map(|_| random_value(rng, depth - 1)).collect(),
            _ => (0..rng.usize(..4)).map(|_| (text(rng), random_value(rng, depth - 1))).collect(),
        }
    }

    /// As the stored format defines it.
    fn form_of(value: &Value) -> Vec<u8> {
        let tagged = |tag: &str, text: &str| [tag.as_bytes(), text.as_bytes(), b"\xff"].concat();
        match value {
            Value::String(text) => tagged("\"", text),
            Value::Array(items) => {
                [b"[", &items.iter().flat_map(form_of).collect::<Vec<_>>()[..], b"]"].concat()
            }
            Value::Object(members) => {
                let members = members
                    .iter()
                    .map(|(name, value)| [tagged("\"", name), form_of(value)].concat());
                [b"{", &members.flatten().collect::<Vec<_>>()[..], b"}"].concat()
            }
            literal => tagged("=", &literal.to_string()),
        }
    }

    fn shuffled(rng: &mut fastrand::Rng, value: &Value) -> String {
        match value {
            Value::Array(items) => {
                format!(
                    "[ {}]",
                    Vec::from_iter(items.iter().map(|item| shuffled(rng, item))).join(" ,")
                )
            }
            Value::Object(members) => {
                let member = |(name, value)| format!("{} :\t{}", json!(name), shuffled(rng, value));
                let mut members = Vec::from_iter(members.iter().map(member));
                rng.shuffle(&mut members);
                format!("{{{}\r\n}}", members.join(",\n"))
            }
            other => other.to_string(),
        }
    }

    #[test]
    fn any_spelling_of_a_value_has_its_one_form() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let value = random_value(&mut rng, 4);
            let (text, mut form) = (shuffled(&mut rng, &value), Vec::new());
            write(&text, &[], 1, &mut form).unwrap();
            assert_eq!(form, form_of(&value), "{text}");
        }
    }
}
