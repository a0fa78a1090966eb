//! The way from a request to a handler and back: session, role, vhost, and the frame around the page.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Request, State};
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{MethodFilter, on};
use axum::{Extension, Router};
use duemq_management::login::{self, Client};
use duemq_management::{Error, permissions};

use crate::failure::{Failure, Result};
use crate::input::Input;
use crate::kept::MOST_DRAFT_BYTES;
use crate::pages::{self, Section};
use crate::sessions::Session;
use crate::view::form::Form;
use crate::view::{Flash, Html, Inline, Page, Tone};
use crate::visit::Visit;
use crate::{Console, frame, sign_in, submission};

/// An `async fn(Arc<Visit>) -> Result<T>`.
pub trait Handler<T>: Copy + Send + Sync + 'static {
    fn call(self, visit: Arc<Visit>) -> impl Future<Output = Result<T>> + Send;
}

impl<T, F, Work> Handler<T> for F
where
    F: Fn(Arc<Visit>) -> Work + Copy + Send + Sync + 'static,
    Work: Future<Output = Result<T>> + Send,
{
    fn call(self, visit: Arc<Visit>) -> impl Future<Output = Result<T>> + Send {
        self(visit)
    }
}

/// After a form: where to go, and what that page says about it.
#[derive(Clone)]
pub struct Done {
    to: String,
    flash: Flash,
}

impl Done {
    pub fn warn_if(self, is_partial: bool) -> Self {
        if is_partial { Self { flash: (Tone::Warn, self.flash.1), ..self } } else { self }
    }
}

pub fn done(to: String, flash: impl Into<Inline>) -> Result<Done> {
    Ok(Done { to, flash: (Tone::Good, flash.into()) })
}

pub enum Answer {
    Page(StatusCode, Page),
    Done(Done),
    Other(Response),
}

impl From<Page> for Answer {
    fn from(page: Page) -> Self {
        Self::Page(StatusCode::OK, page)
    }
}

pub struct Routes {
    router: Router<Console>,
    section: &'static Section,
}

impl Routes {
    pub fn page(self, path: &'static str, show: impl Handler<Page>) -> Self {
        self.add(path, MethodFilter::GET, move |visit, _| async move { show.call(visit).await.map(Answer::from) })
    }

    /// For what is not always a whole page, such as a download.
    pub fn other(self, path: &'static str, answer: impl Handler<Answer>) -> Self {
        self.add(path, MethodFilter::GET, move |visit, _| answer.call(visit))
    }

    /// A GET shows the form. A POST acts, or shows the form again with its input and the reason why not.
    pub fn form(self, path: &'static str, ask: impl Handler<Form>, act: impl Handler<Done>) -> Self {
        let routes = self.add(path, MethodFilter::GET, move |visit, session| submission::show(visit, session, ask));
        routes.add(path, MethodFilter::POST, move |visit, session| submission::take(visit, session, ask, act))
    }

    fn add<Work: Future<Output = Result<Answer>> + Send + 'static>(
        self,
        path: &'static str,
        method: MethodFilter,
        handle: impl Fn(Arc<Visit>, Session) -> Work + Copy + Send + Sync + 'static,
    ) -> Self {
        let section = self.section;
        let handler =
            move |State(console), Extension(client), request| serve(console, client, section, path, request, handle);
        Self { router: self.router.route(path, on(method, handler)), section }
    }
}

pub fn router() -> Router<Console> {
    let pages = pages::all().fold(Router::new(), |router, section| (section.routes)(Routes { router, section }).router);
    pages.fallback(|| async {
        let page = Page::new("Not found", "There is no page at this address.").action(
            "Open the console",
            "/".into(),
            Tone::Accent,
        );
        respond(StatusCode::NOT_FOUND, page.document(None, None))
    })
}

pub fn respond(status: StatusCode, html: Html) -> Response {
    (status, axum::response::Html(html.to_string())).into_response()
}

async fn serve<Work: Future<Output = Result<Answer>>>(
    console: Console,
    client: Client,
    section: &'static Section,
    path: &'static str,
    request: Request,
    handle: impl Fn(Arc<Visit>, Session) -> Work,
) -> Response {
    let is_background = request.headers().contains_key("x-background");
    let (session, vhosts) = match sign_in::resume(&console, request.headers(), client, !is_background).await {
        Ok(Some(signed_in)) => signed_in,
        Ok(None) => return ask_to_sign_in(&console, request).await,
        Err(failure) => return respond(failure.status, failure.page().document(None, None)),
    };
    let query = Input::parse(request.uri().query().unwrap_or_default().as_bytes());
    let named = |wanted: &str| vhosts.iter().find(|name| *name == wanted);
    let vhost = named(query.get("vhost")).or(named("/")).or(vhosts.first()).cloned().unwrap_or_default();
    let rights = permissions::own(&console.api, &session.who, &vhost).await.unwrap_or_default();
    let (sent, unreadable) = match *request.method() {
        Method::POST => read_form(request.map(duemq_api::rationed))
            .await
            .map_or_else(|it| (Input::default(), Some(it)), |sent| (sent, None)),
        _ if is_background => Default::default(),
        _ => (console.sessions().swap_draft(&session.id, None).unwrap_or_default(), None),
    };
    let (api, who) = (console.api.clone(), session.who.clone());
    let visit = Arc::new(Visit { api, who, vhost, vhosts, rights, section, path, query, sent });
    let answer = match unreadable.or_else(|| section.refusal(&visit)) {
        Some(failure) => Err(failure),
        None => handle(visit.clone(), session.clone()).await,
    };
    match answer.unwrap_or_else(|failure| Answer::Page(failure.status, failure.page_for(&visit))) {
        Answer::Other(response) => response,
        Answer::Done(done) => conclude(&console, client, &session, done).await,
        Answer::Page(status, page) => {
            let flash = if is_background { None } else { console.sessions().swap_flash(&session.id, None) };
            let page = page.warned(section.caveat(&visit)).warned(pages::pausing::banner(&visit).await);
            respond(status, page.document(Some(frame::around(&visit, section, session.token)), flash))
        }
    }
}

/// A form that comes after its session has ended is kept, to be shown again after signing in.
async fn ask_to_sign_in(console: &Console, mut request: Request) -> Response {
    let next = request.uri().path_and_query().map_or("/", |it| it.as_str()).to_owned();
    if request.method() != Method::POST {
        return sign_in::ask_first(&next, None);
    }
    DefaultBodyLimit::max(MOST_DRAFT_BYTES).apply(&mut request);
    let draft = read_form(request).await.ok();
    let advice = match draft {
        Some(_) => "Sign in to get the form back as you filled it in.",
        None => "The form is too large to be kept. Sign in from another tab, and then go back in this one.",
    };
    let note = (Tone::Warn, format!("Nothing was changed, because your session had ended. {advice}").into());
    sign_in::ask_first(&next, Some(&console.shelf.keep(note, draft)))
}

/// A form may have ended its own session, with a new password for one. Its result is shown all the same.
async fn conclude(console: &Console, client: Client, session: &Session, Done { to, flash }: Done) -> Response {
    if let Err(Error::Unauthenticated | Error::Forbidden(_)) = login::readmit(&console.api, &session.who, client).await
    {
        console.sessions().end(&session.id);
        let note = (flash.0, Inline::words([flash.1, "That has ended your session.".into()]));
        return sign_in::ask_first(&to, Some(&console.shelf.keep(note, None)));
    }
    console.sessions().swap_flash(&session.id, Some(flash));
    Redirect::to(&to).into_response()
}

async fn read_form(request: Request) -> Result<Input> {
    let too_slow = |_| Failure::new(StatusCode::REQUEST_TIMEOUT, "The form took more than a minute to send.");
    tokio::time::timeout(duemq_api::BODY_TIME, read_fields(request)).await.map_err(too_slow)?
}

async fn read_fields(request: Request) -> Result<Input> {
    fn unreadable(error: impl IntoResponse + std::error::Error + 'static) -> Failure {
        if let Some(lack) = duemq_api::lack_of_room(&error) {
            return lack.into();
        }
        let text = format!("The form cannot be read, or has more than {} MiB: {error}.", crate::MOST_FORM_BYTES >> 20);
        Failure::new(error.into_response().status(), text)
    }
    if !request.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/")) {
        return Ok(Input::parse(&Bytes::from_request(request, &()).await.map_err(unreadable)?));
    }
    let (mut parts, mut fields) = (Multipart::from_request(request, &()).await.map_err(unreadable)?, Vec::new());
    while let Some(part) = parts.next_field().await.map_err(unreadable)? {
        let name = part.name().unwrap_or_default().to_owned();
        let text = String::from_utf8(part.bytes().await.map_err(unreadable)?.into());
        let not_text = |_| {
            Failure::new(StatusCode::BAD_REQUEST, "The file is not UTF-8 text. Save it as UTF-8, and choose it again.")
        };
        fields.push((name, text.map_err(not_text)?));
    }
    Ok(fields.into_iter().collect())
}
