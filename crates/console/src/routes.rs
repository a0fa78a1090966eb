//! The way from a request to a handler and back: session, role, form token, and the frame around the page.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{FromRequest, Multipart, Request, State};
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{MethodFilter, on};
use axum::{Extension, Router};
use duemq_management::login::Client;

use crate::failure::{Failure, Result};
use crate::input::Input;
use crate::pages::{SECTIONS, Section};
use crate::sessions::Session;
use crate::view::form::Form;
use crate::view::{Flash, Frame, Html, MenuEntry, Page, Tone};
use crate::visit::Visit;
use crate::{Console, sign_in};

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
pub struct Done {
    to: String,
    flash: Flash,
}

impl Done {
    pub fn warn_if(self, is_partial: bool) -> Self {
        if is_partial { Self { flash: (Tone::Warn, self.flash.1), ..self } } else { self }
    }
}

pub fn done(to: String, flash: impl Into<String>) -> Result<Done> {
    Ok(Done { to, flash: (Tone::Good, flash.into()) })
}

enum Answer {
    Page(StatusCode, Page),
    Done(Done),
    Other(Response),
}

pub struct Routes {
    router: Router<Console>,
    section: &'static Section,
}

impl Routes {
    pub fn page(self, path: &'static str, show: impl Handler<Page>) -> Self {
        self.add(path, MethodFilter::GET, move |visit, _| async move {
            Ok(Answer::Page(StatusCode::OK, show.call(visit).await?))
        })
    }

    /// For what is not a whole page, such as a download.
    pub fn other(self, path: &'static str, answer: impl Handler<Response>) -> Self {
        self.add(path, MethodFilter::GET, move |visit, _| async move { answer.call(visit).await.map(Answer::Other) })
    }

    /// A GET shows the form. A POST acts, or shows the form again with its input and the reason why not.
    pub fn form(self, path: &'static str, ask: impl Handler<Form>, act: impl Handler<Done>) -> Self {
        let show = move |visit: Arc<Visit>, token: String, failure: Option<Failure>| async move {
            let form = ask.call(visit.clone()).await?;
            let filled = form.render(&token, failure.as_ref().map(|failure| (&visit.sent, &failure.problem)));
            let status = failure.map_or(StatusCode::OK, |failure| failure.status);
            Ok(Answer::Page(status, Page::new(form.title, form.lead).with(filled)))
        };
        self.add(path, MethodFilter::GET, move |visit, session| show(visit, session.token, None)).add(
            path,
            MethodFilter::POST,
            move |visit, session| async move {
                if !session.has_token(visit.sent.get("token")) {
                    return Err(sign_in::foreign_form());
                }
                match act.call(visit.clone()).await {
                    Ok(done) => Ok(Answer::Done(done)),
                    Err(failure) => show(visit, session.token, Some(failure)).await,
                }
            },
        )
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
    let pages =
        SECTIONS.iter().fold(Router::new(), |router, section| (section.routes)(Routes { router, section }).router);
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
        Ok(None) => return sign_in::ask_first(request.uri()),
        Err(failure) => return respond(failure.status, failure.page().document(None, None)),
    };
    let query = Input::parse(request.uri().query().unwrap_or_default().as_bytes());
    let usual = vhosts.iter().find(|name| *name == "/").or(vhosts.first());
    let vhost = query.given("vhost").or(usual.map(String::as_str)).unwrap_or_default().to_owned();
    let (sent, unreadable) = match read_form(request).await {
        Ok(sent) => (sent, None),
        Err(failure) => (Input::default(), Some(failure)),
    };
    let visit =
        Arc::new(Visit { api: console.api.clone(), who: session.who.clone(), vhost, vhosts, path, query, sent });
    let answer = match unreadable.or_else(|| section.refusal(&visit)) {
        Some(failure) => Err(failure),
        None => handle(visit.clone(), session.clone()).await,
    };
    match answer.unwrap_or_else(|failure| Answer::Page(failure.status, failure.page())) {
        Answer::Other(response) => response,
        Answer::Done(Done { to, flash }) => {
            console.sessions().swap_flash(&session.id, Some(flash));
            Redirect::to(&to).into_response()
        }
        Answer::Page(status, page) => {
            let flash = if is_background { None } else { console.sessions().swap_flash(&session.id, None) };
            respond(status, page.document(Some(frame(&visit, section, session.token)), flash))
        }
    }
}

async fn read_form(request: Request) -> Result<Input> {
    fn unreadable(error: impl IntoResponse + ToString) -> Failure {
        let text = format!(
            "The form cannot be read, or has more than {} MiB: {}.",
            crate::MOST_FORM_BYTES >> 20,
            error.to_string()
        );
        Failure::new(error.into_response().status(), text)
    }
    if request.method() != Method::POST {
        return Ok(Input::default());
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

fn frame(visit: &Visit, current: &Section, token: String) -> Frame {
    let mut group = None;
    let entries = SECTIONS.iter().filter(|section| visit.who.has(section.role)).map(|section| MenuEntry {
        starts_group: section.group.filter(|_| std::mem::replace(&mut group, section.group) != section.group),
        label: section.label,
        icon: section.icon,
        href: visit.href(section.path, &[]),
        current: section.path == current.path,
    });
    Frame {
        user: visit.who.name().unwrap_or_default().to_owned(),
        token,
        vhost: visit.vhost.clone(),
        vhosts: visit.vhosts.clone(),
        home: visit.href("/", &[]),
        section: current.path,
        entries: entries.collect(),
    }
}
