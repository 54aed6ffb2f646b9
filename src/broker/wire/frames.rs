//! The frames that come from the broker, checked and mended before lapin reads them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lapin::types::parsing::parse_field_table;

use super::Observed;
use crate::broker::Version;
use crate::broker::properties::{as_text, is_usable, unreadable};

/// A frame is a type, a channel and a size, then the payload and an end byte.
const FRAME_HEAD: usize = 7;
/// A content header's payload has a class, a weight and a body size before the properties.
const BEFORE_PROPERTIES: usize = 12;
/// Parsed headers take several times the bytes that they came in.
const PARSED_PROPERTIES: usize = 4;
/// What is kept about a delivery, besides its bytes.
const BOOKKEEPING: usize = 512;
const METHOD: u8 = 1;
const CONTENT_HEADER: u8 = 2;
const CONNECTION_START: [u8; 4] = [0, 10, 0, 10];
const CONNECTION_CLOSE: [u8; 4] = [0, 10, 0, 50];
const CHANNEL_CLOSE: [u8; 4] = [0, 20, 0, 40];
const BASIC_DELIVER: [u8; 4] = [0, 60, 0, 60];
/// The first that a link opens, which it consumes and publishes on.
const MAIN_CHANNEL: u16 = 1;

/// Bytes from the broker. Those before `checked` may go to lapin.
pub struct Frames {
    bytes: Vec<u8>,
    taken: usize,
    /// Past the end of `bytes` while a frame that needs no check is still arriving.
    checked: usize,
    /// The delivery whose content header comes next had its routing key mended.
    bad_key: bool,
    observed: Arc<Observed>,
}

impl Frames {
    pub fn new(observed: Arc<Observed>) -> Self {
        Self { bytes: Vec::new(), taken: 0, checked: 0, bad_key: false, observed }
    }

    pub fn observed(&self) -> &Observed {
        &self.observed
    }

    pub fn take(&mut self, out: &mut [u8]) -> usize {
        let count = (self.checked.min(self.bytes.len()) - self.taken).min(out.len());
        out[..count].copy_from_slice(&self.bytes[self.taken..][..count]);
        self.taken += count;
        count
    }

    pub fn put(&mut self, more: &[u8]) {
        self.bytes.drain(..self.taken);
        self.checked -= std::mem::take(&mut self.taken);
        self.bytes.extend_from_slice(more);
        while let Some(&[kind, high, low, a, b, c, d, ..]) = self.bytes.get(self.checked..) {
            let start = self.checked + FRAME_HEAD;
            let mut end = start + u32::from_be_bytes([a, b, c, d]) as usize;
            match (kind, self.bytes.get_mut(start..end)) {
                (METHOD | CONTENT_HEADER, None) => return,
                (METHOD, Some(payload)) => {
                    observe_method(&self.observed, u16::from_be_bytes([high, low]), payload);
                    self.bad_key |= mend_routing_key(payload);
                }
                (CONTENT_HEADER, Some(payload)) => {
                    self.observed.account.add_delivery(delivery_size(payload));
                    end = self.mend_properties(start, end);
                }
                _ => {}
            }
            self.checked = end + 1;
        }
    }

    /// Returns where the payload now ends.
    fn mend_properties(&mut self, start: usize, end: usize) -> usize {
        let from = (start + BEFORE_PROPERTIES).min(end);
        let properties = &self.bytes[from..end];
        if !std::mem::take(&mut self.bad_key) && is_usable(properties) {
            return end;
        }
        let mended = unreadable(properties);
        let size = BEFORE_PROPERTIES + mended.len();
        self.bytes[start - 4..start].copy_from_slice(&(size as u32).to_be_bytes());
        self.bytes.splice(from..end, mended);
        start + size
    }
}

fn observe_method(observed: &Observed, channel: u16, payload: &[u8]) {
    match payload.first_chunk() {
        Some(&CONNECTION_START) => drop(observed.version.set(version(payload).unwrap_or_default())),
        Some(&CONNECTION_CLOSE) => observed.closed_by_broker.store(true, Relaxed),
        Some(&CHANNEL_CLOSE) if channel == MAIN_CHANNEL => {
            observed.closed_by_broker.store(true, Relaxed)
        }
        _ => {}
    }
}

/// The server's properties follow the method and two bytes of protocol version.
fn version(start: &[u8]) -> Option<Version> {
    let (_, properties) = parse_field_table(start.get(CONNECTION_START.len() + 2..)?).ok()?;
    Some(Version(as_text(properties.inner().get("version")?)?.to_owned()))
}

/// Roughly the memory that the delivery with this content header takes.
fn delivery_size(header: &[u8]) -> usize {
    let body = header.get(4..).and_then(<[u8]>::first_chunk).copied().unwrap_or_default();
    u64::from_be_bytes(body) as usize + header.len() * PARSED_PROPERTIES + BOOKKEEPING
}

/// `None` unless the method is a delivery.
fn routing_key(method: &mut [u8]) -> Option<&mut [u8]> {
    if !method.starts_with(&BASIC_DELIVER) {
        return None;
    }
    let after_string = |at: usize| Some(at + 1 + usize::from(*method.get(at)?));
    // The consumer tag, eight bytes of delivery tag, one of flags, the exchange, the key's length.
    let key_at = after_string(after_string(BASIC_DELIVER.len())? + 9)? + 1;
    method.get_mut(key_at..)
}

/// Puts `?` for the stray bytes of a delivery's routing key. Returns whether it had any.
fn mend_routing_key(method: &mut [u8]) -> bool {
    let Some(key) = routing_key(method) else { return false };
    if !key.contains(&0) && str::from_utf8(key).is_ok() {
        return false;
    }
    for byte in key {
        if !byte.is_ascii_graphic() {
            *byte = b'?';
        }
    }
    true
}

#[cfg(test)]
mod tests;
