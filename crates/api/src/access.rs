//! Who a request comes from, and the guard against web pages in an operator's browser.
//!
//! `guest` works on loopback with a password that everybody knows. A page on another site could use that by
//! sending requests here, which the browser marks, or by pointing its own host name at this machine. So could anybody
//! who reaches a proxy on this machine.

use std::net::{IpAddr, SocketAddr};

use axum::extract::{ConnectInfo, Request, State};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{Extensions, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use duemq_management::login::{self, Client};
use duemq_management::{Error, Identity, Management, Settings};

use crate::answer::failure;

/// Marks a request from the broker's own socket.
#[derive(Clone, Copy)]
pub(crate) struct Trusted;

pub fn is_from_operator(request: &Extensions) -> bool {
    request.get::<Trusted>().is_some()
}

/// Why the guard stopped a request.
struct Stopped(String);

impl IntoResponse for Stopped {
    fn into_response(self) -> Response {
        failure(StatusCode::FORBIDDEN, "forbidden", &self.0)
    }
}

fn header<'p>(request: &'p Parts, name: &str) -> Option<&'p str> {
    request.headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

/// Following a link from elsewhere is fine: it changes nothing, and the other site sees no answer.
fn is_cross_site(request: &Parts) -> bool {
    let is_link = request.method == Method::GET && header(request, "sec-fetch-dest") == Some("document");
    match (header(request, "sec-fetch-site"), header(request, "origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none") && !is_link,
        (None, Some(origin)) => {
            let hosts = origin.split_once("://").map(|(_, host)| host).zip(header(request, "host"));
            !hosts.is_some_and(|(theirs, ours)| theirs.eq_ignore_ascii_case(ours))
        }
        (None, None) => false,
    }
}

/// Whether nobody else can decide where this `Host` leads.
fn is_own_name(host: &str, settings: &Settings) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_end_matches('.').to_lowercase();
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || name == "localhost"
        || name.ends_with(".localhost")
        || settings.allowed_hosts.iter().any(|allowed| allowed.eq_ignore_ascii_case(&name))
}

/// Whether a proxy says that it passed the request on. Whom it names does not matter, since a client can forge that.
fn is_forwarded(request: &Parts) -> bool {
    const MARKS: [&str; 4] = ["forwarded", "real-ip", "client-ip", "connecting-ip"];
    request.headers.keys().any(|name| name == "via" || MARKS.iter().any(|mark| name.as_str().contains(mark)))
}

fn admit(request: &Parts, settings: &Settings) -> Result<Client, Stopped> {
    let Some(ConnectInfo(peer)) = request.extensions.get::<ConnectInfo<SocketAddr>>() else {
        return Err(Stopped("the client's address is unknown".into()));
    };
    if is_cross_site(request) {
        return Err(Stopped("a page from another site may not use this server".into()));
    }
    let foreign = header(request, "host").filter(|host| !is_own_name(host, settings));
    let mut listeners = settings.listeners.iter().filter(|listener| listener.protocol.starts_with("http"));
    match foreign {
        Some(host) if listeners.all(|listener| listener.address.ip().is_loopback()) => Err(Stopped(format!(
            "this server listens on loopback and is not called {host:?}; use localhost, or add the name to its allowed hosts"
        ))),
        _ => Ok(Client { address: peer.ip(), may_be_relayed: foreign.is_some() || is_forwarded(request) }),
    }
}

/// Middleware that stops cross-site requests and DNS rebinding with a 403, and adds the [`Client`] as an extension.
pub async fn guard(State(management): State<Management>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    if !is_from_operator(&parts.extensions) {
        match admit(&parts, management.settings()) {
            Ok(client) => _ = parts.extensions.insert(client),
            Err(stopped) => return stopped.into_response(),
        }
    }
    next.run(Request::from_parts(parts, body)).await
}

fn authorization<'p>(request: &'p Parts, scheme: &str) -> Option<&'p str> {
    let (given, value) = header(request, "authorization")?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then(|| value.trim())
}

fn credentials(request: &Parts) -> Option<(String, Vec<u8>)> {
    let decoded = BASE64_STANDARD.decode(authorization(request, "basic")?).ok()?;
    let mut halves = decoded.splitn(2, |byte| *byte == b':');
    Some((str::from_utf8(halves.next()?).ok()?.to_owned(), halves.next()?.to_vec()))
}

/// The operator on the broker's own socket, or else a user by a bearer token or basic authentication, behind [`guard`].
pub(crate) async fn identify(request: &Parts, management: &Management) -> Result<Identity, Error> {
    if is_from_operator(&request.extensions) {
        return Ok(Identity::Operator);
    }
    let client = *request.extensions.get::<Client>().ok_or(Error::Unauthenticated)?;
    if let Some(token) = authorization(request, "bearer") {
        return login::authenticate_bearer(management, token.as_bytes(), client).await;
    }
    let (name, password) = credentials(request).ok_or(Error::Unauthenticated)?;
    login::authenticate(management, &name, &password, client).await
}
