//! Finding a schedule by its id, in every vhost of the user.

use std::sync::Arc;

use axum::response::{IntoResponse, Redirect};
use duemq_management::{Error, schedules};

use super::agenda;
use super::links::exchange_name;
use crate::failure::Result;
use crate::routes::Answer;
use crate::view::{Card, Column, Empty, Inline, Page, Search, Table, Tone, notice};
use crate::visit::{Visit, address};

struct Hit {
    vhost: String,
    exchange: String,
    href: String,
    state: Inline,
}

pub fn field(visit: &Visit) -> Search {
    let (kept, value) = (visit.kept(&[]), visit.query.get("id").to_owned());
    Search { path: "/timeline/find", kept, name: "id", value, label: "Schedule id", submit: "Find" }
}

async fn look_at(visit: &Visit, vhost: &str, exchange: &str, id: &str) -> Result<Option<Hit>> {
    let schedule = match schedules::get(&visit.api, &visit.who, vhost, exchange, id).await {
        Err(Error::Missing(_) | Error::Forbidden(_) | Error::NotFound(_) | Error::NoVhost(_)) => return Ok(None),
        detail => detail?.schedule,
    };
    let query = [("vhost", vhost), ("exchange", exchange), ("id", id), ("key", &schedule.routing_key)];
    let state = Inline::words(["due".into(), Inline::moment(schedule.due)]);
    Ok(Some(Hit { vhost: vhost.into(), exchange: exchange.into(), href: address("/schedule", query), state }))
}

/// An id is unique only within an exchange, so there may be several.
pub async fn find(visit: Arc<Visit>) -> Result<Answer> {
    let (id, mut hits) = (visit.query.get("id"), Vec::new());
    // Space around a pasted id is most likely not a part of it.
    let ids = [Some(id), Some(id.trim()).filter(|trimmed| *trimmed != id)];
    for holder in agenda::holders(&visit, None).await? {
        for id in ids.into_iter().flatten() {
            hits.extend(look_at(&visit, &holder.vhost, exchange_name(&holder.name), id).await?);
        }
    }
    let page =
        Page::new("Find a schedule", Inline::words(["With the id".into(), Inline::code(id)])).tool(field(&visit));
    let row = |hit: &Hit| {
        let open = Inline::Button("Open", hit.href.clone(), Tone::Neutral);
        vec![Inline::name(&hit.vhost), Inline::name(&hit.exchange), hit.state.clone(), open]
    };
    Ok(match hits.as_slice() {
        [] => {
            let text = "No exchange that you may read, in any of your virtual hosts, knows exactly this id.";
            page.with(notice(Tone::Warn, text)).into()
        }
        [only] if only.vhost == visit.vhost => Answer::Other(Redirect::to(&only.href).into_response()),
        _ => {
            let columns =
                [Column::text("Virtual host"), Column::text("Exchange"), Column::text("State"), Column::ACTIONS];
            page.with(Card::new("Where it is", Table::new(columns, hits.iter().map(row), Empty::default()))).into()
        }
    })
}
