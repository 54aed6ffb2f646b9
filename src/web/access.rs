//! Who may use the dashboard and its API.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::Shared;
use crate::config::Config;

const PROTECTIONS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub async fn guard(State(site): Shared, request: Request, next: Next) -> Response {
    let mut response = match refusal(site.ops.config(), request.method(), request.headers()) {
        Some(refusal) => refusal,
        None => next.run(request).await,
    };
    for (name, value) in PROTECTIONS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn refusal(config: &Config, method: &Method, headers: &HeaderMap) -> Option<Response> {
    let forbid = |why| Some((StatusCode::FORBIDDEN, why).into_response());
    match config.token.0.as_str() {
        "" if !config.listen.ip().is_loopback() => {
            forbid("Set FLOWGATE_TOKEN to use the dashboard on this address.\n")
        }
        // A site can point its own name at 127.0.0.1, but the browser still sends that name.
        "" if !names_loopback(headers) => {
            forbid("Use localhost or a loopback address, or set FLOWGATE_TOKEN.\n")
        }
        // A challenge would open the browser's login box at every refresh.
        token
            if !token.is_empty()
                && !has_token(headers, token)
                && headers.contains_key("x-refresh") =>
        {
            forbid("The token has changed.\n")
        }
        token if !token.is_empty() && !has_token(headers, token) => {
            let challenge = [(
                header::WWW_AUTHENTICATE,
                "Basic realm=\"flowgate: any name, and the token as the password\"",
            )];
            let advice = "Send the token as a bearer token or as the password.\n";
            Some((StatusCode::UNAUTHORIZED, challenge, advice).into_response())
        }
        _ if !method.is_safe() && is_cross_site(headers) => {
            forbid("Another site may not post here.\n")
        }
        _ => None,
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn names_loopback(headers: &HeaderMap) -> bool {
    let Some(Ok(authority)) = text(headers, "host").map(str::parse::<Authority>) else {
        return false;
    };
    let host = authority.host().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn has_token(headers: &HeaderMap, token: &str) -> bool {
    let offered = match text(headers, "authorization").and_then(|value| value.split_once(' ')) {
        Some((scheme, offered)) if scheme.eq_ignore_ascii_case("bearer") => {
            offered.as_bytes().to_vec()
        }
        Some((scheme, login)) if scheme.eq_ignore_ascii_case("basic") => {
            let login = BASE64_STANDARD.decode(login).unwrap_or_default();
            login.splitn(2, |&byte| byte == b':').nth(1).unwrap_or_default().to_vec()
        }
        _ => return false,
    };
    // Hashes compare in constant time.
    blake3::hash(&offered) == blake3::hash(token.as_bytes())
}

/// A browser says where a request came from. A program that says nothing is not another site.
fn is_cross_site(headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            origin.split_once("://").map(|(_, host)| host) != text(headers, "host")
        }
        (None, None) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_token_only_a_loopback_listener_serves() {
        let headers =
            HeaderMap::from_iter([(header::HOST, HeaderValue::from_static("localhost:8477"))]);
        for (listen, serves) in
            [("127.0.0.1:1", true), ("[::1]:1", true), ("0.0.0.0:1", false), ("[::]:1", false)]
        {
            let config = Config { listen: listen.parse().unwrap(), ..Config::default() };
            assert_eq!(refusal(&config, &Method::GET, &headers).is_none(), serves, "{listen}");
        }
    }
}
