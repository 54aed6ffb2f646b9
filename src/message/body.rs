//! A body as flowgate reads it: within the size limit, and unpacked if it is compressed.

use std::borrow::Cow;
use std::io::Read;

use flate2::bufread::MultiGzDecoder;

use super::{MAX_BODY, Refusal};

pub fn check_size(body: &[u8]) -> Result<(), Refusal> {
    if body.len() > MAX_BODY {
        let cause = format!("the body is larger than {} MiB", MAX_BODY >> 20);
        return Err(Refusal::too_large(cause).with(format_args!("it has {} bytes", body.len())));
    }
    Ok(())
}

/// What a `content_encoding` says of a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding<'a> {
    Plain,
    Gzip,
    Other(&'a str),
}

impl<'a> Encoding<'a> {
    /// Many clients put a character set there. Spring adds it after the compression, as in `gzip:UTF-8`.
    pub fn of(content_encoding: Option<&'a str>) -> Self {
        let whole = content_encoding.unwrap_or_default();
        let first = whole.split([':', ',']).next().unwrap_or_default().trim();
        let is_any = |names: &[&str]| names.iter().any(|name| first.eq_ignore_ascii_case(name));
        if is_any(&[
            "",
            "identity",
            "utf-8",
            "utf8",
            "ascii",
            "us-ascii",
            "binary",
            "application/json",
        ]) {
            Self::Plain
        } else if is_any(&["gzip", "x-gzip"]) {
            Self::Gzip
        } else {
            Self::Other(whole)
        }
    }

    /// A body that unpacks past the limit is refused once that much has come out.
    pub fn unpack(self, body: &[u8]) -> Result<Cow<'_, [u8]>, Refusal> {
        check_size(body)?;
        if self != Self::Gzip {
            return Ok(body.into());
        }
        let mut unpacked = Vec::new();
        MultiGzDecoder::new(body).take(MAX_BODY as u64 + 1).read_to_end(&mut unpacked).map_err(
            |error| {
                Refusal::invalid("content_encoding says gzip, but the body is not valid gzip")
                    .with(error)
            },
        )?;
        if unpacked.len() > MAX_BODY {
            return Err(Refusal::too_large(format!(
                "the body unpacks to more than {} MiB",
                MAX_BODY >> 20
            )));
        }
        Ok(unpacked.into())
    }

    /// The first characters of a body, which may itself be cut short, for a list.
    pub fn start_of(self, body: &[u8]) -> String {
        const CHARACTERS: usize = 80;
        let mut start = Vec::new();
        if self == Self::Gzip {
            // What came out before an error is kept.
            let _ = MultiGzDecoder::new(body).take(4 * CHARACTERS as u64).read_to_end(&mut start);
        } else {
            start.extend(body.iter().take(4 * CHARACTERS));
        }
        String::from_utf8_lossy(&start).chars().take(CHARACTERS).collect()
    }

    /// The refusal of a body that is not JSON. An encoding that flowgate cannot read is the likely cause.
    pub(super) fn explain(self, refusal: Refusal) -> Refusal {
        match self {
            Self::Other(name) => {
                let cause = format!(
                    "flowgate reads plain and gzip bodies, and not the content_encoding {name:?}"
                );
                Refusal::invalid(cause).with(refusal)
            }
            _ => refusal,
        }
    }
}
