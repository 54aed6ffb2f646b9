//! Query strings, read and written.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::form_urlencoded;

use super::Failure;
use crate::ops::Error::BadRequest;

/// The query string. A field that a form left empty is absent.
pub struct Params<T>(pub T);

/// The same for a page with a search form. People paste ids with spaces around them, so those are
/// dropped, unless a link says that they belong.
pub struct Search<T>(pub T);

fn read<T: DeserializeOwned>(parts: &Parts, is_typed: bool) -> Result<T, Failure> {
    let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
    let is_exact = !is_typed || pairs.into_iter().any(|(name, _)| name == "exact");
    let mut filled = form_urlencoded::Serializer::new(String::new());
    for (name, value) in pairs {
        let value = if is_exact { &value } else { value.trim() };
        if !value.is_empty() {
            filled.append_pair(&name, value);
        }
    }
    serde_urlencoded::from_str(&filled.finish())
        .map_err(|error| BadRequest(error.to_string()).into())
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        read(parts, false).map(Self)
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Search<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        read(parts, true).map(Self)
    }
}

/// Those of a filter's fields that are set.
pub fn fields(filter: &impl Serialize) -> Vec<(String, String)> {
    let query = serde_urlencoded::to_string(filter).unwrap_or_default();
    let all = form_urlencoded::parse(query.as_bytes()).into_owned();
    all.filter(|(name, value)| !(value == "false" && FLAGS.contains(&name.as_str()))).collect()
}

/// The fields that are true or false.
const FLAGS: [&str; 4] = ["counted", "incomplete", "subflows", "unnamed"];

/// A link to a list.
pub fn filtered(path: &str, filter: &impl Serialize) -> String {
    let mut fields = fields(filter);
    if fields.iter().any(|(_, value)| value.trim() != value) {
        fields.push(("exact".to_owned(), "1".to_owned()));
    }
    format!(
        "{path}?{}",
        form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish()
    )
}

/// A link to the same list, from another row on.
pub fn from_offset(uri: &axum::http::Uri, offset: u32) -> String {
    let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let mut query = form_urlencoded::Serializer::new(String::new());
    query
        .extend_pairs(pairs.filter(|(name, _)| name != "offset"))
        .append_pair("offset", &offset.to_string());
    format!("?{}", query.finish())
}
