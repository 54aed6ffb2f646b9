//! One message in the outbox. Its encoding is a stored format.
//!
//! An entry is a byte for its route, then five fields that each follow their length in four bytes:
//! the run, the parent run, the routing key, the AMQP properties and the body.

use std::ops::Range;

use uuid::Uuid;

use crate::broker::{Outgoing, Route};
use crate::fault::{Result, Server};
use crate::message::RunKey;

/// In the order of their bytes.
const ROUTES: [Route; 3] = [Route::Exact, Route::Direct, Route::Return];

#[derive(Debug)]
pub struct Entry<'a> {
    pub route: Route,
    /// That run's events wait for it.
    pub run: Option<RunKey>,
    /// So do this one's. It is set for a subflow's completion.
    pub parent: Option<RunKey>,
    pub message: Outgoing<'a>,
}

impl<'a> Entry<'a> {
    pub fn new(route: Route, run: Option<RunKey>, message: Outgoing<'a>) -> Self {
        Self { route, run, parent: None, message }
    }

    /// Messages with the same key reach the same queues, so a refusal of one holds back the rest.
    pub fn parking_key(&self) -> &str {
        self.message.return_queue().unwrap_or(&self.message.routing_key)
    }

    pub(super) fn encode(mut self, out: &mut Vec<u8>) {
        fn key_bytes(run: &Option<RunKey>) -> &[u8] {
            run.as_ref().map_or(&[], |run| run.as_bytes())
        }
        out.extend(ROUTES.iter().position(|route| *route == self.route).map(|byte| byte as u8));
        let properties = self.message.encode_properties();
        for field in [
            key_bytes(&self.run),
            key_bytes(&self.parent),
            self.message.routing_key.as_bytes(),
            &properties,
            &self.message.body,
        ] {
            out.extend_from_slice(&(field.len() as u32).to_be_bytes());
            out.extend_from_slice(field);
        }
    }

    /// Each of the entries that lie end to end, with its own bytes.
    pub fn decode_all(bytes: &'a [u8]) -> Result<Vec<(Self, &'a [u8])>> {
        let with_bytes = |(entry, place): (Self, Range<usize>)| (entry, &bytes[place]);
        Self::decode_each(bytes).map(|decoded| decoded.map(with_bytes)).collect()
    }

    /// The same one at a time, each with its place in the bytes.
    pub fn decode_each(bytes: &'a [u8]) -> impl Iterator<Item = Result<(Self, Range<usize>)>> {
        let mut end = 0;
        std::iter::from_fn(move || {
            // Nothing follows a damaged entry.
            let start = std::mem::replace(&mut end, bytes.len());
            let decoded = (start < end).then(|| Self::decode_first(&bytes[start..]))?;
            Some(decoded.map(|(entry, rest)| {
                end -= rest.len();
                (entry, start..end)
            }))
        })
    }

    /// The first entry, and the bytes after it.
    pub fn decode_first(bytes: &'a [u8]) -> Result<(Self, &'a [u8])> {
        Self::read(bytes).ok_or_else(|| Server::Postgres.away("a row of the outbox is damaged"))
    }

    fn read(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (&route, mut rest) = bytes.split_first()?;
        let mut field = || {
            let (length, after) = rest.split_first_chunk()?;
            let field;
            (field, rest) = after.split_at_checked(u32::from_be_bytes(*length) as usize)?;
            Some(field)
        };
        let run = Uuid::from_slice(field()?).ok().map(RunKey);
        let parent = Uuid::from_slice(field()?).ok().map(RunKey);
        let message = Outgoing::decode(str::from_utf8(field()?).ok()?, field()?, field()?)?;
        Some((Self { route: *ROUTES.get(usize::from(route))?, run, parent, message }, rest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_never_changes() {
        let run = RunKey(Uuid::from_bytes([7; 16]));
        let mut bytes = Vec::new();
        Entry::new(Route::Direct, Some(run), Outgoing::json("k", &b"{}"[..])).encode(&mut bytes);
        let fields: [&[u8]; 6] = [
            b"\x01\0\0\0\x10",
            &[7; 16],
            b"\0\0\0\0",
            b"\0\0\0\x01k",
            b"\0\0\0\x14\x90\0\x10application/json\x02",
            b"\0\0\0\x02{}",
        ];
        assert_eq!(bytes, fields.concat());

        let twice = bytes.repeat(2);
        let entries = Entry::decode_all(&twice).unwrap();
        let (entry, encoded) = &entries[1];
        assert_eq!((entry.route, entry.run, entry.parent), (Route::Direct, Some(run), None));
        assert_eq!((&*entry.message.body, *encoded), (&b"{}"[..], &bytes[..]));
        assert!(Entry::decode_all(&twice[..twice.len() - 1]).is_err());
    }
}
