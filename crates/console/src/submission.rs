//! A form that was sent: it acts once, however often it comes, and else is shown again with all that was typed.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use axum::http::StatusCode;

use crate::failure::{Failure, Result};
use crate::input::Problem;
use crate::routes::{Answer, Done, Handler};
use crate::sessions::{Session, secret};
use crate::view::form::{Filling, Form};
use crate::view::{Html, Page};
use crate::visit::Visit;

const MOST_REMEMBERED: usize = 64;

/// Locked while its form acts, and filled once that has succeeded.
type Outcome = Arc<tokio::sync::Mutex<Option<Done>>>;

/// The latest forms of a session, each by the digest of its address and its fields.
#[derive(Default)]
pub struct Outcomes(Mutex<VecDeque<((String, u64), Outcome)>>);

impl Outcomes {
    /// Each showing of a form has its own value in the field `once`.
    fn of(&self, visit: &Visit) -> Outcome {
        if !visit.sent.is_set("once") {
            return Outcome::default();
        }
        let key = (visit.path.to_owned(), visit.query.digest(&[]) ^ visit.sent.digest(&[]));
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, outcome)) = all.iter().find(|(known, _)| *known == key) {
            return outcome.clone();
        }
        all.truncate(MOST_REMEMBERED - 1);
        all.push_front((key, Outcome::default()));
        all[0].1.clone()
    }
}

impl Visit {
    /// Stands for what the user chose, and not for one showing of the form.
    fn choices(&self) -> String {
        self.sent.digest(&["token", "once", "reviewed"]).to_string()
    }

    /// Passes once the user has seen the effect of exactly this input. Until then the form comes back with it.
    pub fn review(&self, effect: impl Into<Html>) -> Result<()> {
        if self.sent.get("reviewed") == self.choices() {
            return Ok(());
        }
        let failure =
            Failure::new(StatusCode::OK, "Nothing has changed yet. Check what it would do, and confirm below.");
        Err(Failure { effect: Some(effect.into()), ..failure })
    }
}

fn fill(form: Form, visit: &Visit, session: &Session, failure: Option<Failure>) -> Answer {
    let status = failure.as_ref().map_or(StatusCode::OK, |failure| failure.status);
    let (problem, effect) = failure.map(|it| (form.blame(it.problem, &visit.sent), it.effect)).unzip();
    let filling = Filling {
        token: &session.token,
        once: secret(),
        vhost: visit.section.needs_vhost.then_some(&visit.vhost),
        refused: problem.as_ref().map(|problem| (&visit.sent, problem)),
        review: effect.flatten().map(|effect| (effect, visit.choices())),
    };
    let filled = form.render(filling);
    Answer::Page(status, Page::new(form.title, form.lead).with(filled))
}

/// It has input only if that was kept while its user signed in again.
pub async fn show(visit: Arc<Visit>, session: Session, ask: impl Handler<Form>) -> Result<Answer> {
    let text = "Nothing was changed, because your session had ended. Check the form and send it again.";
    let failure = visit.sent.pairs().next().map(|_| Failure::new(StatusCode::OK, text));
    Ok(fill(ask.call(visit.clone()).await?, &visit, &session, failure))
}

pub async fn take(
    visit: Arc<Visit>,
    session: Session,
    ask: impl Handler<Form>,
    act: impl Handler<Done>,
) -> Result<Answer> {
    if !session.has_token(visit.sent.get("token")) {
        let text = "Nothing was changed: this form is from before you last signed in. Check it and send it again.";
        let failure = Problem { field: None, text: text.into() }.into();
        return Ok(fill(ask.call(visit.clone()).await?, &visit, &session, Some(failure)));
    }
    let outcome = session.outcomes.of(&visit);
    // A second click makes the browser drop its first request, which must still come to its end.
    let work = tokio::spawn(async move {
        let mut outcome = outcome.lock().await;
        if let Some(done) = outcome.clone() {
            return Ok(Answer::Done(done));
        }
        // This fails if what the form is about has gone since it was shown.
        let form = ask.call(visit.clone()).await?;
        let visit = Arc::new(Visit { sent: form.tidy(&visit.sent), ..Visit::clone(&visit) });
        Ok(match act.call(visit.clone()).await {
            Ok(done) => Answer::Done(outcome.insert(done).clone()),
            Err(failure) => fill(form, &visit, &session, Some(failure)),
        })
    });
    work.await.map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
}
