//! The schedules of several exchanges as one list in due order. Equal times go by the exchange's name.

use duemq_management::exchanges::{self, ExchangeView};
use duemq_management::schedules::{self, ScheduleView, SchedulesQuery};
use duemq_management::{Error, ListQuery, Result};

use super::links::exchange_name;
use crate::listing::PAGE_SIZE;
use crate::visit::Visit;

/// An exchange may answer with a short page, when it has passed over many cancelled or hidden messages.
const MOST_ROUNDS: usize = 10;

#[derive(Default)]
pub struct Agenda {
    /// Each with the exchange that holds it.
    pub items: Vec<(String, ScheduleView)>,
    pub next: Option<String>,
    /// Exchanges that were not searched far enough.
    pub unfinished: Vec<String>,
}

/// The exchanges that hold anything, the fullest first.
pub async fn holders(visit: &Visit) -> Result<Vec<ExchangeView>> {
    let query = ListQuery { sort: Some("messages_delayed".into()), sort_reverse: true, ..ListQuery::default() };
    let mut all = exchanges::list(&visit.api, &visit.who, Some(&visit.vhost), &query).await?.items;
    all.retain(|exchange| exchange.messages_delayed > 0);
    Ok(all)
}

/// Where a page ended: at this time and exchange, and at that exchange's own cursor if it has more at that time.
struct Mark<'a> {
    due: u64,
    cursor: &'a str,
    exchange: &'a str,
}

impl<'a> Mark<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (due, rest) = text.split_once(':')?;
        let (cursor, exchange) = rest.split_once(':')?;
        Some(Self { due: due.parse().ok()?, cursor, exchange })
    }
}

fn rest_of(exchange: &str, mark: Option<&Mark>, range: &SchedulesQuery) -> SchedulesQuery {
    let from = mark.map(|mark| mark.due.saturating_add((exchange <= mark.exchange).into())).or(range.from);
    let cursor =
        mark.filter(|mark| mark.exchange == exchange && !mark.cursor.is_empty()).map(|mark| mark.cursor.into());
    SchedulesQuery { group: range.group.clone(), from, to: range.to, cursor, limit: None }
}

/// Up to `wanted` schedules, and the cursor for those after them.
async fn take(
    visit: &Visit,
    exchange: &str,
    mut query: SchedulesQuery,
    wanted: usize,
) -> Result<(Vec<ScheduleView>, Option<String>)> {
    let mut items = Vec::new();
    for _ in 0..MOST_ROUNDS {
        query.limit = Some(wanted - items.len());
        let page = schedules::list(&visit.api, &visit.who, &visit.vhost, exchange, query.clone()).await?;
        items.extend(page.items);
        query.cursor = page.next;
        if query.cursor.is_none() || items.len() == wanted {
            break;
        }
    }
    Ok((items, query.cursor))
}

pub async fn of_one(visit: &Visit, exchange: &str, range: SchedulesQuery) -> Result<Agenda> {
    let (items, next) = take(visit, exchange, range, PAGE_SIZE).await?;
    Ok(Agenda {
        items: items.into_iter().map(|item| (exchange.to_owned(), item)).collect(),
        next,
        unfinished: Vec::new(),
    })
}

/// Passes over the exchanges that the user may not read.
pub async fn of_all(visit: &Visit, holders: &[ExchangeView], range: SchedulesQuery) -> Result<Agenda> {
    let (mark, mut agenda) = (range.cursor.as_deref().and_then(Mark::parse), Agenda::default());
    for exchange in holders.iter().map(|holder| exchange_name(&holder.name)) {
        // One more than a page shows whether there is another. What is due after that one cannot matter.
        let to = agenda.items.get(PAGE_SIZE).map(|(_, item)| item.due).or(range.to);
        let query = SchedulesQuery { to, ..rest_of(exchange, mark.as_ref(), &range) };
        let (items, next) = match take(visit, exchange, query, PAGE_SIZE + 1).await {
            Err(Error::Forbidden(_) | Error::NotFound(_)) => continue,
            taken => taken?,
        };
        agenda.unfinished.extend(next.filter(|_| items.len() <= PAGE_SIZE).map(|_| exchange.to_owned()));
        agenda.items.extend(items.into_iter().map(|item| (exchange.to_owned(), item)));
        agenda.items.sort_by(|a, b| (a.1.due, &a.0).cmp(&(b.1.due, &b.0)));
        agenda.items.truncate(PAGE_SIZE + 1);
    }
    if agenda.items.len() > PAGE_SIZE {
        agenda.items.pop();
        let (exchange, last) = &agenda.items[PAGE_SIZE - 1];
        let shown = agenda.items.iter().filter(|(own, _)| own == exchange).count();
        let again = SchedulesQuery { to: Some(last.due), ..rest_of(exchange, mark.as_ref(), &range) };
        let (_, cursor) = take(visit, exchange, again, shown).await?;
        agenda.next = Some(format!("{}:{}:{exchange}", last.due, cursor.unwrap_or_default()));
    }
    Ok(agenda)
}
