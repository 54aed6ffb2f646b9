//! Settings for sweeping an application's own Redis keys.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Urls;

/// One `[[cleanup.connections]]` table.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SweepConnection {
    pub name: String,
    /// flowgate's own Redis when absent.
    #[serde(default)]
    pub url: Urls,
    pub password_file: Option<PathBuf>,
    pub database: Option<u16>,
    #[serde(default)]
    pub prefix: String,
}

/// A key with `{flow_id}`, and perhaps `{run_id}` and `*`, in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct KeyPattern {
    text: String,
    pieces: Vec<Piece>,
}

/// A part of a [`KeyPattern`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Literal(char),
    Flow,
    Run,
    Wildcard,
}

impl KeyPattern {
    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }
}

impl TryFrom<String> for KeyPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let special =
            [("{flow_id}", Piece::Flow), ("{run_id}", Piece::Run), ("*", Piece::Wildcard)];
        let (mut pieces, mut rest) = (Vec::new(), text.as_str());
        while let Some(first) = rest.chars().next() {
            let found = special.iter().find(|(token, _)| rest.starts_with(token));
            let (length, piece) = found
                .map_or((first.len_utf8(), Piece::Literal(first)), |(token, piece)| {
                    (token.len(), piece.clone())
                });
            pieces.push(piece);
            rest = &rest[length..];
        }
        let is_open = |piece: &Piece| !matches!(piece, Piece::Literal(_));
        if !pieces.contains(&Piece::Flow) {
            Err(format!("{text:?} lacks {{flow_id}}, so it would match every flow's keys"))
        } else if pieces.windows(2).any(|pair| pair.iter().all(is_open)) {
            Err(format!(
                "{text:?} needs a separator beside each id and *, or flow 1 would match flow 12"
            ))
        } else {
            Ok(Self { text, pieces })
        }
    }
}

impl From<KeyPattern> for String {
    fn from(pattern: KeyPattern) -> Self {
        pattern.text
    }
}
