//! Why a page could not be shown or a form was refused, in words for the user.

use axum::http::StatusCode;
use duemq_management::Error;

use crate::input::Problem;
use crate::view::{Card, Facts, Html, Inline, Page, Tone, notice};
use crate::visit::Visit;

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    pub status: StatusCode,
    pub problem: Problem,
    /// What the form would do, if it only waits for the user to have seen that.
    pub effect: Option<Html>,
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self { status: StatusCode::BAD_REQUEST, problem, effect: None }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Unauthenticated | Error::Forbidden(_) | Error::PublishRefused(_) => StatusCode::FORBIDDEN,
            Error::Missing(_) | Error::NoVhost(_) | Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, sentence(&error.to_string()))
    }
}

fn sentence(text: &str) -> String {
    let mut characters = text.trim_end_matches('.').chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).chain(['.']).collect()
}

impl Failure {
    pub fn new(status: StatusCode, text: impl Into<String>) -> Self {
        Self { status, problem: Problem { field: None, text: text.into() }, effect: None }
    }

    pub fn page(&self) -> Page {
        let (title, advice) = match self.status {
            StatusCode::FORBIDDEN => ("Not allowed", "An administrator can change your tags and permissions."),
            StatusCode::NOT_FOUND => ("Not found", "It may have been consumed, fired or deleted since you saw it."),
            StatusCode::SERVICE_UNAVAILABLE => ("Not available now", "Try again in a moment."),
            _ => ("That did not work", "Go back and try again."),
        };
        Page::new(title, advice).with(notice(Tone::Bad, self.problem.text.as_str()))
    }

    /// With a way on, and with what was typed into a form that can no longer be shown.
    pub fn page_for(&self, visit: &Visit) -> Page {
        let path = if visit.who.has(visit.section.role) { visit.section.path } else { "/" };
        let page = self.page().action("Go on", visit.href(path, &[]), Tone::Neutral);
        let typed: Vec<_> = visit.sent.typed().map(|(name, text)| (Inline::name(name), Inline::code(text))).collect();
        page.with_all(
            (!typed.is_empty()).then(|| Card::new("What you had entered", Facts(typed)).note("Nothing was changed.")),
        )
    }
}
