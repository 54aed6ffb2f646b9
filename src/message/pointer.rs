//! JSON pointers (RFC 6901), as the settings give them.

use serde::{Deserialize, Serialize};

/// In an `ignore` pointer, this step stands for every element or key.
pub(super) const WILDCARD: &str = "*";

/// A JSON pointer, such as `/order/id`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pointer {
    text: String,
    steps: Vec<String>,
}

/// A pointer to what is left out of a comparison, such as `/items/*/fetched_at`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Ignored(Pointer);

/// One part of an id: a pointer, or several of which the first that is present counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "OneOrMore")]
pub struct IdPart(Vec<Pointer>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "a part of an id, or a list of them")]
pub(super) enum OneOrMore {
    One(String),
    More(Vec<String>),
}

impl OneOrMore {
    pub(super) fn parse<T: TryFrom<String, Error = String>>(self) -> Result<Vec<T>, String> {
        match self {
            Self::One(text) => Ok(vec![text.try_into()?]),
            Self::More(texts) if texts.is_empty() => {
                Err("a list within the id is empty".to_owned())
            }
            Self::More(texts) => texts.into_iter().map(T::try_from).collect(),
        }
    }
}

impl Pointer {
    fn parse(text: String) -> Result<Self, String> {
        if !text.is_empty() && !text.starts_with('/') {
            return Err(format!("{text:?} is not a JSON pointer: write \"/{text}\""));
        }
        let steps = text.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"));
        Ok(Self { steps: steps.collect(), text })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub(super) fn steps(&self) -> &[String] {
        &self.steps
    }
}

impl Ignored {
    pub(super) fn steps(&self) -> &[String] {
        self.0.steps()
    }
}

impl IdPart {
    pub(super) fn choices(&self) -> &[Pointer] {
        &self.0
    }
}

impl TryFrom<String> for Pointer {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        if text.contains(WILDCARD) {
            return Err(format!("{text:?} must name one value: * works only in `ignore`"));
        }
        Self::parse(text)
    }
}

impl TryFrom<String> for Ignored {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let pointer = Pointer::parse(text)?;
        if pointer.steps.iter().any(|step| step.contains(WILDCARD) && step != WILDCARD) {
            let text = pointer.text;
            return Err(format!(
                "{text:?} has a * within a name: * stands for a whole key or element"
            ));
        }
        Ok(Self(pointer))
    }
}

impl TryFrom<OneOrMore> for IdPart {
    type Error = String;

    fn try_from(texts: OneOrMore) -> Result<Self, String> {
        texts.parse().map(Self)
    }
}

impl From<Pointer> for String {
    fn from(pointer: Pointer) -> Self {
        pointer.text
    }
}

impl From<Ignored> for String {
    fn from(ignored: Ignored) -> Self {
        ignored.0.text
    }
}
