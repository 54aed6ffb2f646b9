//! Settings that hold passwords, and never show them.

use std::fmt;
use std::path::Path;

use anyhow::{Context, anyhow};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use url::Url;

/// Text that is left out of `Debug` output.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

/// A setting that is needed has not been given.
#[derive(Debug, thiserror::Error)]
#[error("{0} is not set")]
pub struct Unset(pub(super) String);

/// No URL, one, or several with commas between them. It prints without passwords.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Urls(Vec<Url>);

impl Urls {
    pub fn all(&self) -> &[Url] {
        &self.0
    }

    /// The first URL, or an error that names the variable to set.
    pub fn required(&self, variable: &'static str) -> Result<&Url, Unset> {
        self.0.first().ok_or_else(|| Unset(variable.to_owned()))
    }

    /// The user and password of the first URL, unescaped.
    pub fn login(&self) -> Option<(String, String)> {
        let url =
            self.0.first().filter(|url| url.password().is_some() || !url.username().is_empty())?;
        let plain = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Some((plain(url.username()), plain(url.password().unwrap_or_default())))
    }

    pub(super) fn check(
        &mut self,
        key: &str,
        schemes: &[&str],
        password: Option<&Path>,
    ) -> anyhow::Result<()> {
        let password = password.map(read_secret).transpose().with_context(|| key.to_owned())?;
        for url in &mut self.0 {
            anyhow::ensure!(
                schemes.contains(&url.scheme()),
                "{key} must start with {}://",
                schemes.join(":// or ")
            );
            if let Some(Secret(password)) = &password {
                let escaped = utf8_percent_encode(password, NON_ALPHANUMERIC).to_string();
                url.set_password(Some(&escaped)).map_err(|()| anyhow!("{key} has no host"))?;
            }
        }
        Ok(())
    }
}

pub(super) fn read_secret(path: &Path) -> anyhow::Result<Secret> {
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Secret(text.trim_end_matches(['\r', '\n']).to_owned()))
}

impl TryFrom<String> for Urls {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut parts: Vec<String> = Vec::new();
        for part in text.split(',') {
            match parts.last_mut() {
                // The comma was inside a password or a query.
                Some(last) if !part.contains("://") => *last = format!("{last},{part}"),
                _ => parts.push(part.to_owned()),
            }
        }
        let urls = parts.iter().filter(|part| !part.trim().is_empty()).map(|part| Url::parse(part));
        let advice = "percent-encode any /, ?, # or @ in a password";
        let urls: Vec<_> = urls
            .collect::<Result<_, _>>()
            .map_err(|error| format!("not a URL ({error}); {advice}"))?;
        if urls.iter().any(has_split_password) {
            return Err(format!(
                "it has an @ after its host; {advice}, and write an @ in a path as %40"
            ));
        }
        Ok(Self(urls))
    }
}

/// In `amqp://me:12/34@host`, what reads as the host, port and path is a login. A server or a
/// resolver would be sent it, and its error would show it.
fn has_split_password(url: &Url) -> bool {
    url.path().contains('@')
        || url.fragment().is_some_and(|fragment| fragment.contains('@'))
        || url.query_pairs().any(|(name, _)| name.contains('@'))
}

impl From<Urls> for String {
    fn from(urls: Urls) -> Self {
        urls.0.iter().map(Url::as_str).collect::<Vec<_>>().join(",")
    }
}

impl fmt::Display for Urls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A query may hold a password too. An `@` after the host is the end of one that was not
        // escaped, and then what was read as the host and path is the rest of it.
        let shown = self.0.iter().map(|url| match url[url::Position::BeforePath..].contains('@') {
            true => format!("{}://***", url.scheme()),
            false => format!(
                "{}://{}",
                url.scheme(),
                &url[url::Position::BeforeHost..url::Position::AfterPath]
            ),
        });
        f.write_str(&shown.collect::<Vec<_>>().join(","))
    }
}

impl fmt::Debug for Urls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
