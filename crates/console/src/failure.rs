//! Why a page could not be shown or a form was refused, in words for the user.

use axum::http::StatusCode;
use duemq_management::Error;

use crate::input::Problem;
use crate::view::{Page, Tone, notice};

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    pub status: StatusCode,
    pub problem: Problem,
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self { status: StatusCode::BAD_REQUEST, problem }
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
        Self { status, problem: Problem { field: None, text: text.into() } }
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
}
