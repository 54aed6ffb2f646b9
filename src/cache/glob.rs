//! A key pattern with its ids filled in.

use std::collections::HashMap;

use aho_corasick::{AhoCorasick, BuildError};

use crate::config::{KeyPattern, Piece};

/// Literal parts with a wildcard between each two.
///
/// Ids are part of the literals, so nothing in them is special. A wildcard at the very end matches
/// the rest of the key. Any other stops at a colon, or `item:*:7:*` would match flow 9's `item:a:9:7:x`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Glob(Vec<String>);

impl Glob {
    /// Without a run id, `{run_id}` is a wildcard.
    pub fn new(prefix: &str, pattern: &KeyPattern, flow_id: &str, run_id: Option<&str>) -> Self {
        let (mut parts, mut part) = (Vec::new(), prefix.to_owned());
        for piece in pattern.pieces() {
            match (piece, run_id) {
                (Piece::Literal(letter), _) => part.push(*letter),
                (Piece::Flow, _) => part.push_str(flow_id),
                (Piece::Run, Some(run_id)) => part.push_str(run_id),
                (Piece::Run, None) | (Piece::Wildcard, _) => parts.push(std::mem::take(&mut part)),
            }
        }
        parts.push(part);
        Self(parts)
    }

    /// What comes before the first wildcard.
    pub fn head(&self) -> &[u8] {
        self.0[0].as_bytes()
    }

    pub fn is_exact(&self) -> bool {
        self.0.len() == 1
    }

    pub fn matches(&self, key: &[u8]) -> bool {
        fn after_wildcard(parts: &[String], key: &[u8]) -> bool {
            match parts {
                [] => key.is_empty(),
                [last] if last.is_empty() => true,
                [part, parts @ ..] => {
                    let reach = key.iter().position(|&byte| byte == b':').unwrap_or(key.len());
                    let rests = (0..=reach)
                        .filter_map(|skipped| key[skipped..].strip_prefix(part.as_bytes()));
                    rests.into_iter().any(|rest| after_wildcard(parts, rest))
                }
            }
        }
        key.strip_prefix(self.head()).is_some_and(|rest| after_wildcard(&self.0[1..], rest))
    }
}

/// Finds the globs that match a key without trying each: a cleanup may have a hundred thousand.
pub struct GlobSet {
    globs: Vec<Glob>,
    /// Finds the part of each glob that the fewest others have.
    parts: AhoCorasick,
    globs_by_part: Vec<Vec<usize>>,
}

impl GlobSet {
    pub fn new(globs: Vec<Glob>) -> Result<Self, BuildError> {
        let mut uses: HashMap<&str, usize> = HashMap::new();
        for part in globs.iter().flat_map(|glob| &glob.0) {
            *uses.entry(part).or_default() += 1;
        }
        let mut by_part: HashMap<&str, Vec<usize>> = HashMap::new();
        for (index, glob) in globs.iter().enumerate() {
            let parts = glob.0.iter().filter(|part| !part.is_empty());
            let rarest = parts.min_by_key(|part| uses[part.as_str()]);
            by_part.entry(rarest.map_or("", String::as_str)).or_default().push(index);
        }
        let (parts, globs_by_part): (Vec<_>, Vec<_>) = by_part.into_iter().unzip();
        Ok(Self { parts: AhoCorasick::new(parts)?, globs_by_part, globs })
    }

    /// The index of each glob that matches.
    pub fn matching(&self, key: &[u8]) -> impl Iterator<Item = usize> {
        let found = self.parts.find_overlapping_iter(key);
        let candidates = found.flat_map(|part| &self.globs_by_part[part.pattern().as_usize()]);
        candidates.copied().filter(move |&index| self.globs[index].matches(key))
    }
}

/// A Redis pattern for every key that starts with `head`.
pub fn starting_with(head: &[u8]) -> Vec<u8> {
    let mut pattern = Vec::new();
    for byte in head {
        if b"*?[]\\".contains(byte) {
            pattern.push(b'\\');
        }
        pattern.push(*byte);
    }
    pattern.push(b'*');
    pattern
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flow_matches_only_its_own_keys() {
        for (pattern, flow, key, wanted) in [
            ("flow:{flow_id}:*", "1", "flow:1:a:b", true),
            ("flow:{flow_id}:*", "1", "flow:12:a", false),
            ("flow:{flow_id}:*", "*", "flow:1:a", false),
            ("flow:{flow_id}:*", "[1]?", "flow:[1]?:a", true),
            ("state:*:{flow_id}", "7", "state:x:7", true),
            ("state:*:{flow_id}", "7", "state:x:77", false),
            ("item:*:{flow_id}:*", "7", "item:a:9:7:x", false),
            ("flow:{flow_id}:run:{run_id}:*", "7", "flow:7:run:any:x", true),
        ] {
            let pattern = KeyPattern::try_from(pattern.to_owned()).unwrap();
            let globs = ["other", flow].map(|flow| Glob::new("", &pattern, flow, None));
            let set = GlobSet::new(globs.into()).unwrap();
            assert_eq!(set.matching(key.as_bytes()).next(), wanted.then_some(1), "{key}");
        }
    }

    #[test]
    fn redis_sees_ids_as_text() {
        assert_eq!(starting_with(br"a*[\]?"), br"a\*\[\\\]\?*");
    }
}
