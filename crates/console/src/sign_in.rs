//! Signing in and out, and the cookie that names a session.

use std::time::Instant;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use cookie::{Cookie, SameSite};
use duemq_management::login::{self, Client};
use duemq_management::{Error, vhosts};

use crate::Console;
use crate::failure::{Failure, Result};
use crate::input::Input;
use crate::routes::respond;
use crate::sessions::Session;
use crate::view::Page;
use crate::view::form::{Field, Filling, Form};
use crate::visit::address;

const PATH: &str = "/sign-in";
const MOST_BYTES: usize = 16 << 10;

pub fn router() -> Router<Console> {
    Router::new()
        .route(PATH, get(async |State(console), uri| form(&console, &uri, None)).post(sign_in))
        .route("/sign-out", post(sign_out))
        .layer(DefaultBodyLimit::max(MOST_BYTES))
}

/// Browsers share cookies between the ports of a host, so two brokers on one machine need two names.
fn cookie_name(headers: &HeaderMap) -> String {
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    format!("duemq-session-{}", host.and_then(|host| host.port_u16()).unwrap_or_default())
}

/// `Lax` lets a link in a chat or an alert open a page. A GET changes nothing.
fn cookie(headers: &HeaderMap, id: String) -> Cookie<'static> {
    let is_https = headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    Cookie::build((cookie_name(headers), id))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(is_https)
        .build()
}

fn find_session(console: &Console, headers: &HeaderMap, is_use: bool) -> Option<Session> {
    let name = cookie_name(headers);
    // Another program's cookie on the same host need not be ASCII.
    let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let mut own = lines.flat_map(Cookie::split_parse).flatten().filter(|cookie| cookie.name() == name);
    own.find_map(|cookie| console.sessions().find(cookie.value(), is_use, Instant::now()))
}

/// The session with the user's present tags, and their vhosts. It ends if they could not sign in like that now.
pub async fn resume(
    console: &Console,
    headers: &HeaderMap,
    client: Client,
    is_use: bool,
) -> Result<Option<(Session, Vec<String>)>> {
    let Some(mut session) = find_session(console, headers, is_use) else { return Ok(None) };
    match login::readmit(&console.api, &session.who, client).await {
        Ok(who) => {
            let vhosts = vhosts::names(&console.api, &who).await?;
            session.who = who;
            Ok(Some((session, vhosts)))
        }
        Err(Error::Unauthenticated | Error::Forbidden(_)) => {
            console.sessions().end(&session.id);
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}

/// `kept` names what is on the shelf for this visitor.
pub fn ask_first(next: &str, kept: Option<&str>) -> Response {
    let query = (next != "/").then_some(("next", next)).into_iter().chain(kept.map(|id| ("kept", id)));
    Redirect::to(&address(PATH, query)).into_response()
}

fn query(uri: &Uri) -> Input {
    Input::parse(uri.query().unwrap_or_default().as_bytes())
}

/// Browsers read `//host` and `/\host` as other sites, and skip tabs and line breaks first.
fn is_own_address(next: &str) -> bool {
    next.starts_with('/') && !next[1..].starts_with(['/', '\\']) && next.bytes().all(|byte| byte.is_ascii_graphic())
}

fn form(console: &Console, uri: &Uri, refused: Option<(&Input, Failure)>) -> Response {
    let fields = [
        Field::text("user", "User name").required().autocomplete("username"),
        Field::password("password", "Password").autocomplete("current-password"),
    ];
    let filling = Filling { refused: refused.as_ref().map(|(sent, it)| (*sent, &it.problem)), ..Filling::default() };
    let filled = Form::new("", "Sign in", fields).render(filling);
    let page = Page::new("Sign in", "Use a broker account that has a management tag.").with(filled);
    let note = console.shelf.note(query(uri).get("kept"));
    respond(refused.map_or(StatusCode::OK, |(_, failure)| failure.status), page.document(None, note))
}

/// There is no session for a token yet. The guard refuses a sign-in that another site sends.
async fn sign_in(
    State(console): State<Console>,
    Extension(client): Extension<Client>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let sent = Input::parse(&body);
    let who = match login::authenticate(&console.api, sent.get("user"), sent.get("password").as_bytes(), client).await {
        Ok(who) => who,
        Err(error) => {
            let field = matches!(error, Error::Unauthenticated).then_some("password");
            let mut failure = Failure::from(error);
            failure.problem.field = field;
            return form(&console, &uri, Some((&sent, failure)));
        }
    };
    if let Some(earlier) = find_session(&console, &headers, false) {
        console.sessions().end(&earlier.id);
    }
    let id = console.sessions().start(who, Instant::now());
    let query = query(&uri);
    console.sessions().swap_draft(&id, console.shelf.take_draft(query.get("kept")));
    let next = query.find("next").filter(|next| is_own_address(next)).unwrap_or("/");
    ([(header::SET_COOKIE, cookie(&headers, id).to_string())], Redirect::to(next)).into_response()
}

async fn sign_out(State(console): State<Console>, headers: HeaderMap, body: Bytes) -> Response {
    let Some(session) = find_session(&console, &headers, false) else { return Redirect::to(PATH).into_response() };
    if !session.has_token(Input::parse(&body).get("token")) {
        let text = "You are still signed in: this page is from before you last signed in. Load it again.";
        let failure = Failure::new(StatusCode::BAD_REQUEST, text);
        return respond(failure.status, failure.page().document(None, None));
    }
    console.sessions().end(&session.id);
    let mut removal = cookie(&headers, String::new());
    removal.make_removal();
    ([(header::SET_COOKIE, removal.to_string())], Redirect::to(PATH)).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sign_in_leads_on_only_within_the_console() {
        assert!(is_own_address("/queue?vhost=%2F&name=a"));
        for next in ["", "//example.com", "/\\example.com", "/\t/example.com", "https://example.com", "/é"] {
            assert!(!is_own_address(next), "{next:?}");
        }
    }

    #[test]
    fn the_cookie_is_secure_only_on_https() {
        let secure = |origin: &str| {
            cookie(&HeaderMap::from_iter([(header::ORIGIN, origin.parse().unwrap())]), String::new()).secure()
        };
        assert_eq!([secure("https://mq.example"), secure("http://localhost:15672")], [Some(true), Some(false)]);
    }
}
