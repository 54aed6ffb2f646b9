//! How a batch's entries lie in a row. This is a stored format.
//!
//! A large batch is compressed with LZ4, which costs less than writing it to the log and to the table as it is.

use std::borrow::Cow;

/// No entry starts with it.
const PACKED: u8 = 0xff;
const SMALLEST_PACKED: usize = 32 << 10;

pub fn pack(entries: &[u8]) -> Cow<'_, [u8]> {
    if entries.len() < SMALLEST_PACKED {
        return entries.into();
    }
    let mut packed = lz4_flex::block::compress_prepend_size(entries);
    packed.insert(0, PACKED);
    if packed.len() < entries.len() { packed.into() } else { entries.into() }
}

pub fn unpack(stored: Vec<u8>) -> sqlx::Result<Vec<u8>> {
    match stored.split_first() {
        Some((&PACKED, packed)) => {
            lz4_flex::block::decompress_size_prepended(packed).map_err(sqlx::Error::decode)
        }
        _ => Ok(stored),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_packed_unpacks_whole_and_never_grows() {
        let mut rng = fastrand::Rng::with_seed(1);
        let noise: Vec<_> = std::iter::once(0).chain((0..100_000).map(|_| rng.u8(..))).collect();
        for (entries, shrinks) in
            [(Vec::new(), false), (vec![1; 99], false), (vec![1; 99_999], true), (noise, false)]
        {
            let packed = pack(&entries).into_owned();
            assert_eq!(packed.len().cmp(&entries.len()).is_lt(), shrinks);
            assert_eq!(unpack(packed).unwrap(), entries);
        }
    }
}
