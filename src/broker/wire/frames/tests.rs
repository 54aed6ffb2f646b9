use lapin::BasicProperties;

use super::*;
use crate::broker::properties::encode;
use crate::broker::wire::Budget;

const BODY: u8 = 3;
const HEARTBEAT: u8 = 8;
const FRAME_END: u8 = 0xce;
/// They announce a content type, whose one byte is not UTF-8.
const BAD_PROPERTIES: &[u8] = &[0x80, 0, 1, 0xff];

fn frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    let size = (payload.len() as u32).to_be_bytes();
    [&[kind][..], &channel.to_be_bytes(), &size, payload, &[FRAME_END]].concat()
}

fn short_string(text: &[u8]) -> Vec<u8> {
    [&[text.len() as u8], text].concat()
}

/// The three frames of a delivery.
fn delivery(key: &[u8], properties: &[u8], body: &[u8]) -> Vec<u8> {
    let (consumer, exchange, key) = (short_string(b"tag"), short_string(b"in"), short_string(key));
    let method = [&BASIC_DELIVER[..], &consumer, &[0; 9], &exchange, &key].concat();
    let header = [&[0, 60, 0, 0][..], &(body.len() as u64).to_be_bytes(), properties].concat();
    [frame(METHOD, 1, &method), frame(CONTENT_HEADER, 1, &header), frame(BODY, 1, body)].concat()
}

fn good_properties() -> Vec<u8> {
    encode(&BasicProperties::default().with_message_id("m1".into()))
}

fn new_frames() -> Frames {
    Frames::new(Arc::new(Observed::new(&Budget::default())))
}

/// Puts bytes in, and takes all that lapin may then read.
fn pass(frames: &mut Frames, bytes: &[u8]) -> Vec<u8> {
    frames.put(bytes);
    let mut out = vec![0; 4096];
    let count = frames.take(&mut out);
    out[..count].to_vec()
}

#[test]
fn a_sound_delivery_passes_unchanged() {
    let sound = delivery("größe.neu".as_bytes(), &good_properties(), &[0xff, 0, 1]);
    assert_eq!(pass(&mut new_frames(), &sound), sound);
}

#[test]
fn properties_that_cannot_be_read_are_wrapped_whole() {
    let out = pass(&mut new_frames(), &delivery(b"k", BAD_PROPERTIES, b"body"));
    assert_eq!(out, delivery(b"k", &unreadable(BAD_PROPERTIES), b"body"));
}

#[test]
fn a_key_that_is_not_text_is_mended_and_marks_only_its_own_delivery() {
    let (mut frames, properties) = (new_frames(), good_properties());
    for key in [b"a\xffb", b"a\0b"] {
        let out = pass(&mut frames, &delivery(key, &properties, b"body"));
        assert_eq!(out, delivery(b"a?b", &unreadable(&properties), b"body"));
    }
    let next = delivery(b"a.b", &properties, b"body");
    assert_eq!(pass(&mut frames, &next), next);
}

#[test]
fn a_method_is_held_until_it_is_whole_and_a_body_is_not() {
    let (mut frames, method) = (new_frames(), frame(METHOD, 1, &[0, 60, 0, 80, 1, 2]));
    assert!(pass(&mut frames, &method[..9]).is_empty());
    assert_eq!(pass(&mut frames, &method[9..]), method);
    let body = frame(BODY, 1, &[7; 100]);
    assert_eq!(pass(&mut frames, &body[..50]), body[..50]);
}

#[test]
fn it_notes_when_the_broker_closes_the_connection_or_the_main_channel() {
    for (channel, method, is_noted) in
        [(0, CONNECTION_CLOSE, true), (1, CHANNEL_CLOSE, true), (2, CHANNEL_CLOSE, false)]
    {
        let mut frames = new_frames();
        frames.put(&frame(METHOD, channel, &method));
        assert_eq!(frames.observed().was_closed_by_broker(), is_noted, "channel {channel}");
    }
}

#[test]
fn it_reads_the_version_that_the_broker_starts_with() {
    let field = [&short_string(b"version")[..], b"S\0\0\0\x054.2.1"].concat();
    let size = (field.len() as u32).to_be_bytes();
    let mut frames = new_frames();
    frames.put(&frame(METHOD, 0, &[&CONNECTION_START[..], &[0, 9], &size, &field].concat()));
    assert_eq!(frames.observed().version().0, "4.2.1");
}

#[test]
fn the_result_does_not_depend_on_where_reads_and_writes_are_cut() {
    let (mut rng, good) = (fastrand::Rng::with_seed(1), good_properties());
    for _ in 0..200 {
        let (mut stream, mut wanted) = (Vec::new(), Vec::new());
        for _ in 0..10 {
            let body = Vec::from_iter((0..rng.usize(..200)).map(|_| rng.u8(..)));
            let (sent, read) = match rng.u8(..4) {
                0 => (frame(HEARTBEAT, 0, &[]), frame(HEARTBEAT, 0, &[])),
                1 => (delivery(b"k", &good, &body), delivery(b"k", &good, &body)),
                2 => (delivery(b"\xff", &good, &body), delivery(b"?", &unreadable(&good), &body)),
                _ => (
                    delivery(b"k", BAD_PROPERTIES, &body),
                    delivery(b"k", &unreadable(BAD_PROPERTIES), &body),
                ),
            };
            stream.extend(sent);
            wanted.extend(read);
        }
        let (mut frames, mut rest, mut out) = (new_frames(), &stream[..], Vec::new());
        let most = rng.usize(1..100);
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(rng.usize(1..=most).min(rest.len()));
            frames.put(piece);
            rest = after;
            let mut buffer = vec![0; rng.usize(..=2 * most)];
            let count = frames.take(&mut buffer);
            out.extend(&buffer[..count]);
        }
        out.extend(pass(&mut frames, &[]));
        assert_eq!(out, wanted);
    }
}
