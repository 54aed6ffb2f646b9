//! Streams the objects of a JSON Lines file or a JSON array, knowing the line of each.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufRead, Read};

use anyhow::{Result, anyhow};
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::message::MAX_BODY;

/// Calls `each` with the text of every value. An error names the line on which the value began.
pub fn for_each(mut input: impl BufRead, mut each: impl FnMut(&str) -> Result<()>) -> Result<()> {
    const BOM: &[u8] = "\u{feff}".as_bytes();
    if input.fill_buf()?.starts_with(BOM) {
        input.consume(BOM.len());
    }
    let place = Place { line: Cell::new(1), began: Cell::new(None), bytes: Cell::new(0) };
    while let Some(&byte) = input.fill_buf()?.first().filter(|byte| byte.is_ascii_whitespace()) {
        place.pass(byte);
        input.consume(1);
    }
    let (is_array, skipped_lines) = (input.fill_buf()?.starts_with(b"["), place.line.get() - 1);
    let mut items = Items { place: &place, each: &mut each, failure: None };
    let mut json = serde_json::Deserializer::from_reader(Tracked { input, place: &place });
    let read = match is_array {
        true => json.deserialize_seq(&mut items).and_then(|()| json.end()),
        false => {
            json.into_iter().try_for_each(|value: Result<Box<RawValue>, _>| items.take(&value?))
        }
    };
    read.map_err(|error| {
        let line = place.began.get().unwrap_or(place.line.get());
        let cause = items.failure.unwrap_or_else(|| {
            let text = error.to_string();
            let cause = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause);
            match error.is_io() {
                true => anyhow!("{cause}"),
                false => anyhow!(
                    "not valid JSON: {cause} (noticed at {}:{})",
                    error.line() + skipped_lines,
                    error.column()
                ),
            }
        });
        cause.context(format!("line {line}"))
    })
}

struct Place {
    line: Cell<usize>,
    /// The line on which the value now being read began.
    began: Cell<Option<usize>>,
    /// Read since then.
    bytes: Cell<usize>,
}

impl Place {
    fn pass(&self, byte: u8) {
        if self.began.get().is_none() && !byte.is_ascii_whitespace() && !b"[,]".contains(&byte) {
            self.began.set(Some(self.line.get()));
        }
        self.bytes.set(self.bytes.get() + usize::from(self.began.get().is_some()));
        self.line.set(self.line.get() + usize::from(byte == b'\n'));
    }
}

/// serde_json reads a byte at a time and never ahead of an object's end, so this knows where it is.
struct Tracked<'a, R> {
    input: R,
    place: &'a Place,
}

impl<R: BufRead> Read for Tracked<'_, R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let (Some(&byte), Some(slot)) = (self.input.fill_buf()?.first(), out.first_mut()) else {
            return Ok(0);
        };
        if self.place.bytes.get() > MAX_BODY {
            return Err(io::Error::other(format!(
                "the value is larger than {} MiB",
                MAX_BODY >> 20
            )));
        }
        *slot = byte;
        self.input.consume(1);
        self.place.pass(byte);
        Ok(1)
    }
}

struct Items<'a> {
    place: &'a Place,
    each: &'a mut dyn FnMut(&str) -> Result<()>,
    failure: Option<anyhow::Error>,
}

impl Items<'_> {
    fn take<E: de::Error>(&mut self, value: &RawValue) -> Result<(), E> {
        if let Err(error) = (self.each)(value.get()) {
            self.failure = Some(error);
            return Err(E::custom("stopped"));
        }
        self.place.began.set(None);
        self.place.bytes.set(0);
        Ok(())
    }
}

impl<'de> Visitor<'de> for &mut Items<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        while let Some(value) = array.next_element::<Box<RawValue>>()? {
            self.take(&value)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<String>, String> {
        let mut values = Vec::new();
        let read = for_each(text.as_bytes(), |value| {
            anyhow::ensure!(!value.contains("bad"), "refused");
            values.push(value.split_whitespace().collect());
            Ok(())
        });
        read.map(|()| values).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn files_as_people_write_them_read_alike() {
        for text in [
            "{\"a\":1}\n{\"a\":2}\n",
            "\u{feff}{\"a\":1}\r\n\r\n  {\"a\": 2}",
            "\n [\n {\"a\":1},\n {\n\"a\":2}\n]\n",
        ] {
            assert_eq!(read(text).unwrap(), [r#"{"a":1}"#, r#"{"a":2}"#], "{text:?}");
        }
    }

    #[test]
    fn an_error_names_the_line_where_the_value_began() {
        for (text, start) in [
            ("{}\n\n{\"a\":1\n{}\n", "line 3: not valid JSON"),
            ("\n[\n{},\n{\"bad\":\n1}]", "line 4: refused"),
            ("[{}]\n[{}]", "line 2: not valid JSON: trailing"),
        ] {
            let error = read(text).unwrap_err();
            assert!(error.starts_with(start), "{error}");
        }
    }
}
