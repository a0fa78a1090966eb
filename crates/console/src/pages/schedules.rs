//! The page of one schedule, and firing and cancelling it.

use std::sync::Arc;

use duemq_calendar::{Cron, local_time};
use duemq_core::Right;
use duemq_management::schedules::{self, ScheduleDetail, ScheduleView};
use duemq_management::{Due, Error, exchanges, routing};

use super::{contents, links};
use crate::failure::Result;
use crate::routes::{Done, Routes, done};
use crate::view::form::Form;
use crate::view::{Card, Facts, Html, Inline, Page, Show, Tile, Tiles, Tone, Width, format, notice};
use crate::visit::Visit;

const PREVIEWED_TIMES: usize = 5;

pub fn routes(routes: Routes) -> Routes {
    routes
        .page("/schedule", show)
        .form("/schedules/purge", ask_purge, purge)
        .form("/schedule/fire", ask_fire, fire)
        .form("/schedule/cancel", ask_cancel, cancel)
}

/// The exchange and the id.
pub fn subject(visit: &Visit) -> (&str, &str) {
    (visit.query.get("exchange"), visit.query.get("id"))
}

/// The routing key is in the address so that the page can still say where the message went once it has gone.
pub fn href(visit: &Visit, path: &str, exchange: &str, schedule: &ScheduleView) -> String {
    visit.href(path, &[("exchange", exchange), ("id", &schedule.id), ("key", &schedule.routing_key)])
}

/// From a form to the page of its schedule.
pub fn back(visit: &Visit, schedule: &ScheduleView) -> String {
    href(visit, "/schedule", subject(visit).0, schedule)
}

pub async fn pending(visit: &Visit) -> Result<ScheduleDetail> {
    let (exchange, id) = subject(visit);
    Ok(schedules::get(&visit.api, &visit.who, &visit.vhost, exchange, id).await?)
}

/// A message without an id has a handle in its place, which means nothing to a reader.
pub fn label(id: &str) -> &str {
    let is_handle = id.strip_prefix('~').is_some_and(|rest| rest.split('-').all(|part| part.parse::<u64>().is_ok()));
    if is_handle { "Message without an id" } else { id }
}

pub fn zone(schedule: &ScheduleView) -> &str {
    schedule.timezone.as_deref().unwrap_or("UTC")
}

pub fn repeat(schedule: &ScheduleView) -> Option<Inline> {
    let zone = Inline::muted(Inline::name(zone(schedule)));
    let cron = schedule.cron.as_ref().map(|cron| Inline::words([Inline::code(cron), zone]));
    cron.or(schedule.every.map(|period| format!("every {}", format::span(period)).into()))
}

/// Each as the clocks of the cron's own zone show it, and as the viewer's do.
pub fn cron_times(cron: &Cron, zone: &str, first: Option<u64>) -> Inline {
    let line = |time: u64| {
        let own = local_time(time, zone).map(|local| format!("{} {zone}", local.strftime("%a %F %T")));
        let viewers = Inline::words(["· yours:".into(), Inline::time(time, Show::Weekday)]);
        Inline::words([own.unwrap_or_default().into(), Inline::muted(viewers)])
    };
    Inline::lines(std::iter::successors(first, |time| cron.next_after(*time)).take(PREVIEWED_TIMES).map(line))
}

/// The queues that a key leads to with today's bindings, unless that depends on headers.
async fn destinations(visit: &Visit, exchange: &str, key: &str) -> Result<Option<Inline>> {
    let exchange = if exchange == duemq_core::DEFAULT_EXCHANGE { "" } else { exchange };
    let routes = routing::routes(&visit.api, &visit.who, &visit.vhost, vec![(exchange.into(), key.into())]).await?;
    Ok(routes.into_iter().next().flatten().map(|queues| match queues.is_empty() {
        true => Inline::badge("no queue", Tone::Warn),
        false => Inline::words(links::some_of(queues.iter().map(String::as_str), |name| visit.queue_link(name))),
    }))
}

async fn show(visit: Arc<Visit>) -> Result<Page> {
    let (exchange, id) = subject(&visit);
    let detail = match schedules::get(&visit.api, &visit.who, &visit.vhost, exchange, id).await {
        Err(Error::Missing(_)) => return gone(&visit).await,
        detail => detail?,
    };
    let (schedule, href) = (&detail.schedule, |path| href(&visit, path, exchange, &detail.schedule));
    let mut facts = Facts::default()
        .with("Held by", visit.exchange_link(exchange))
        .with("Routing key", Inline::code(&schedule.routing_key))
        .with_some("Leads to", destinations(&visit, exchange, &schedule.routing_key).await?)
        .with("Repeats", repeat(schedule).unwrap_or("No".into()));
    if let Some(cron) = schedule.cron.as_ref().and_then(|cron| Cron::stored(cron, schedule.timezone.as_deref()).ok()) {
        facts = facts.with("Next times", cron_times(&cron, zone(schedule), Some(schedule.due)));
    }
    let due = Tile::new("Due", Inline::time(schedule.due, Show::Countdown), Inline::time(schedule.due, Show::Weekday));
    let may = visit.may_use_exchange(Right::Write, exchange);
    Ok(Page::new(label(id), "A schedule. It is routed when it is due, with the bindings of that moment.")
        .action_if(may, "Fire now", href("/schedule/fire"), Tone::Neutral)
        .action_if(may, "Move", href("/schedule/move"), Tone::Neutral)
        .action_if(may, "Edit", href("/schedule/edit"), Tone::Neutral)
        .action_if(may, "Cancel schedule", href("/schedule/cancel"), Tone::Bad)
        .live::<Html>([Tiles(vec![due]).into(), Card::new("Schedule", facts).into()])
        .with(contents::properties(&detail.properties, false).width(Width::Half))
        .with(contents::payload(&detail.payload, detail.payload_encoding, schedule.payload_bytes).width(Width::Half)))
}

async fn gone(visit: &Visit) -> Result<Page> {
    let (exchange, id) = subject(visit);
    let mut facts = Facts::default().with("Exchange", visit.exchange_link(exchange));
    if let Some(key) = visit.query.find("key") {
        let queues = destinations(visit, exchange, key).await?;
        facts = facts.with("Routing key", Inline::code(key)).with_some("Leads to", queues);
    }
    let page = Page::new(label(id), "A schedule that is not pending");
    let text = "It has fired or was cancelled. If it has fired, its message went where its routing key leads.";
    Ok(page.live::<Html>([notice(Tone::Neutral, text), Card::new("Schedule", facts).into()]))
}

async fn ask_fire(visit: Arc<Visit>) -> Result<Form> {
    let schedule = pending(&visit).await?.schedule;
    let text = match repeat(&schedule) {
        Some(_) => "sends one more message at once. The next one stays due",
        None => "is routed at once, and then not again. Otherwise it is due",
    };
    let outcome = [Inline::code(&schedule.id), text.into(), Inline::moment(schedule.due)];
    Ok(Form::confirm("Fire this schedule now?", "Fire now", outcome).back(back(&visit, &schedule)))
}

async fn fire(visit: Arc<Visit>) -> Result<Done> {
    let ((exchange, id), schedule) = (subject(&visit), pending(&visit).await?.schedule);
    let now = Due { delay: Some(0.into()), ..Due::default() };
    schedules::reschedule(&visit.api, &visit.who, &visit.vhost, exchange, id, now).await?;
    done(back(&visit, &schedule), "The schedule was fired.")
}

async fn ask_cancel(visit: Arc<Visit>) -> Result<Form> {
    let schedule = pending(&visit).await?.schedule;
    let text = match repeat(&schedule) {
        Some(_) => "is discarded with all its later occurrences. This cannot be undone.",
        None => "is discarded, and never delivered. This cannot be undone.",
    };
    let form = Form::confirm("Cancel this schedule?", "Cancel schedule", [Inline::code(&schedule.id), text.into()]);
    Ok(form.back(back(&visit, &schedule)))
}

async fn cancel(visit: Arc<Visit>) -> Result<Done> {
    let (exchange, id) = subject(&visit);
    schedules::cancel(&visit.api, &visit.who, &visit.vhost, exchange, id).await?;
    done(visit.href("/timeline", &[]), "The schedule was cancelled.")
}

async fn ask_purge(visit: Arc<Visit>) -> Result<Form> {
    let held = exchanges::get(&visit.api, &visit.who, &visit.vhost, visit.name()).await?.messages_delayed;
    let count =
        format!("holds {}. None of them will be delivered. This cannot be undone.", format::counted(held, "message"));
    let form = Form::confirm(
        "Cancel all schedules of this exchange?",
        "Cancel all",
        [Inline::code(visit.name()), count.into()],
    );
    Ok(form.back(visit.about("/exchange", visit.name())))
}

async fn purge(visit: Arc<Visit>) -> Result<Done> {
    let count = schedules::purge(&visit.api, &visit.who, &visit.vhost, visit.name()).await?;
    done(visit.about("/exchange", visit.name()), format!("Cancelled {}.", format::counted(count, "schedule")))
}
