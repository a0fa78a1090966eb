//! Finding a schedule by its id, in every vhost of the user.

use std::sync::Arc;

use axum::response::{IntoResponse, Redirect};
use duemq_management::schedule_search::{self, MOST_TRACES, Trace};

use super::history;
use super::links::{exchange_name, flags};
use crate::failure::Result;
use crate::routes::Answer;
use crate::view::{Card, Column, Empty, Inline, Page, Search, Table, Tone, notice};
use crate::visit::{Visit, address};

pub fn field(visit: &Visit) -> Search {
    let (kept, value) = (visit.kept(&[]), visit.query.get("id").to_owned());
    Search { path: "/timeline/find", kept, name: "id", value, label: "Schedule id", submit: "Find" }
}

fn href(trace: &Trace, id: &str) -> String {
    let query = [("vhost", trace.vhost.as_str()), ("exchange", exchange_name(&trace.exchange)), ("id", id)];
    address("/schedule", query.into_iter().chain(trace.pending.as_ref().map(|it| ("key", it.routing_key.as_str()))))
}

fn row(trace: &Trace, id: &str) -> Vec<Inline> {
    let pending = trace.pending.as_ref();
    let pending =
        pending.map(|it| Inline::words(["due".into(), Inline::moment(it.due), flags([(it.paused, "paused")])]));
    vec![
        Inline::name(&trace.vhost),
        Inline::name(exchange_name(&trace.exchange)),
        pending.or(trace.last_event.as_ref().map(history::headline)).unwrap_or_default(),
        Inline::Button("Open", href(trace, id), Tone::Neutral),
    ]
}

pub async fn find(visit: Arc<Visit>) -> Result<Answer> {
    let mut id = visit.query.get("id");
    let mut traces = schedule_search::find(&visit.api, &visit.who, id).await?;
    // Space around a pasted id is most likely not a part of it.
    if traces.is_empty() && id != id.trim() {
        id = id.trim();
        traces = schedule_search::find(&visit.api, &visit.who, id).await?;
    }
    let page =
        Page::new("Find a schedule", Inline::words(["With the id".into(), Inline::code(id)])).tool(field(&visit));
    Ok(match traces.as_slice() {
        [] => {
            let text = "No exchange that you may read, in any of your virtual hosts, holds exactly this id or has it in its history.";
            page.with(notice(Tone::Warn, text)).into()
        }
        [only] if only.vhost == visit.vhost => Answer::Other(Redirect::to(&href(only, id)).into_response()),
        _ => {
            let columns =
                [Column::text("Virtual host"), Column::text("Exchange"), Column::text("State"), Column::ACTIONS];
            let table = Table::new(columns, traces.iter().map(|trace| row(trace, id)), Empty::default());
            page.with(Card::new(
                if traces.len() < MOST_TRACES { "Where it is" } else { "Some of the places where it is" },
                table,
            ))
            .into()
        }
    })
}
