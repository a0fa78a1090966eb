//! The page of one schedule, and firing and cancelling it.

use std::iter::successors;
use std::sync::Arc;

use duemq_calendar::{Cron, local_time};
use duemq_core::Right;
use duemq_management::schedules::{self, ScheduleDetail, ScheduleView, SchedulesFilter, SchedulesQuery};
use duemq_management::{Due, Error, exchanges, routing};

use super::{contents, history, links, pausing};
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
        .form("/schedule/pause", pausing::ask_schedule, pausing::set_schedule)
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

/// To its members at this exchange.
pub fn group_link(visit: &Visit, exchange: &str, schedule: &ScheduleView) -> Option<Inline> {
    let group = schedule.group.as_deref()?;
    Some(Inline::link(group, visit.href("/timeline", &[("exchange", exchange), ("group", group)])))
}

/// How far a repeat has come, and when it ends.
fn progress(schedule: &ScheduleView) -> Option<Inline> {
    let of = schedule.count.map(|count| format!(" of {}", format::count(count))).unwrap_or_default();
    let next = format!("The next is message {}{of}.", format::count(schedule.occurrence?));
    let end =
        schedule.until.into_iter().flat_map(|time| ["None is due after".into(), Inline::time(time, Show::Weekday)]);
    Some(Inline::words([next.into()].into_iter().chain(end)))
}

/// Each as the clocks of the cron's own zone show it, and as the viewer's do.
pub fn cron_times(zone: &str, times: impl Iterator<Item = u64>) -> Inline {
    let line = |time: u64| {
        let own = local_time(time, zone).map(|local| format!("{} {zone}", local.strftime("%a %F %T")));
        let viewers = Inline::words(["· yours:".into(), Inline::time(time, Show::Weekday)]);
        Inline::words([own.unwrap_or_default().into(), Inline::muted(viewers)])
    };
    Inline::lines(times.take(PREVIEWED_TIMES).map(line))
}

/// Those of a cron expression, with its jitter and up to its end.
fn next_times(schedule: &ScheduleView) -> Option<Inline> {
    let cron = Cron::stored(schedule.cron.as_ref()?, schedule.timezone.as_deref()).ok()?;
    let offset = schedule.jitter_offset.unwrap_or(0);
    let times = successors(Some(schedule.due), |time| Some(cron.next_after(time.saturating_sub(offset))? + offset));
    let numbered = times.zip(schedule.occurrence.unwrap_or(1)..=schedule.count.unwrap_or(u64::MAX));
    let times = numbered.map(|(time, _)| time).take_while(|time| schedule.until.is_none_or(|end| *time <= end));
    Some(cron_times(zone(schedule), times))
}

/// The queues that a key leads to with today's bindings, unless that depends on headers.
async fn destinations(visit: &Visit, exchange: &str, key: &str) -> Result<Option<Inline>> {
    let exchange = links::wire_name(exchange);
    let routes = routing::routes(&visit.api, &visit.who, &visit.vhost, vec![(exchange.into(), key.into())]).await?;
    Ok(routes.into_iter().next().flatten().map(|queues| match queues.is_empty() {
        true => Inline::badge("no queue", Tone::Warn),
        false => links::some_in_a_row(queues.iter().map(String::as_str), |name| visit.queue_link(name)),
    }))
}

async fn show(visit: Arc<Visit>) -> Result<Page> {
    let (exchange, id) = subject(&visit);
    let detail = match schedules::get(&visit.api, &visit.who, &visit.vhost, exchange, id).await {
        Err(Error::Missing(_)) => return gone(&visit).await,
        detail => detail?,
    };
    let (schedule, href) = (&detail.schedule, |path| href(&visit, path, exchange, &detail.schedule));
    let facts = Facts::default()
        .with("Held by", visit.exchange_link(exchange))
        .with("Routing key", Inline::code(&schedule.routing_key))
        .with_some("Leads to", destinations(&visit, exchange, &schedule.routing_key).await?)
        .with_some("Group", group_link(&visit, exchange, schedule))
        .with("Repeats", repeat(schedule).unwrap_or("No".into()))
        .with_some("Progress", progress(schedule))
        .with_some("Jitter", schedule.jitter_offset.map(|ms| format!("Each time is {} later", format::span(ms))))
        .with_some("Next times", next_times(schedule));
    let due = Tile::new("Due", Inline::time(schedule.due, Show::Countdown), Inline::time(schedule.due, Show::Weekday));
    let mut tiles = vec![due];
    let is_held_back = schedule.paused || exchanges::get(&visit.api, &visit.who, &visit.vhost, exchange).await?.paused;
    if is_held_back {
        let until = if schedule.paused { "until it is resumed" } else { "until its exchange is resumed" };
        tiles.push(Tile::new("Held back", "Paused", until).warn_if(true));
    }
    let history = history::card(&visit, exchange, id).await?.map(Html::from);
    let (may, (pause, pause_href)) =
        (visit.may_use_exchange(Right::Write, exchange), pausing::button(schedule.paused, href("/schedule/pause")));
    Ok(Page::new(label(id), "A schedule. It is routed when it is due, with the bindings of that moment.")
        .action_if(may && !is_held_back, "Fire now", href("/schedule/fire"), Tone::Neutral)
        .action_if(may, "Move", href("/schedule/move"), Tone::Neutral)
        .action_if(may, "Edit", href("/schedule/edit"), Tone::Neutral)
        .action_if(may, pause, pause_href, Tone::Neutral)
        .action_if(may, "Cancel schedule", href("/schedule/cancel"), Tone::Bad)
        .live([Tiles(tiles).into(), Card::new("Schedule", facts).into()].into_iter().chain(history))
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
    let unknown = "It has no history: it has no id, was never scheduled, or ended longer ago than history is kept.";
    let history = history::card(visit, exchange, id).await?.map_or_else(|| notice(Tone::Neutral, unknown), Html::from);
    Ok(page.live([history, Card::new("Schedule", facts).into()]))
}

async fn ask_fire(visit: Arc<Visit>) -> Result<Form> {
    let schedule = pending(&visit).await?.schedule;
    let text = match repeat(&schedule) {
        Some(_) if schedule.count == schedule.occurrence => "sends its last message at once. Otherwise that is due",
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

/// As the timeline's address has it.
fn filter(visit: &Visit) -> Result<Option<SchedulesFilter>> {
    let (group, from, to) = (visit.query.given("group"), visit.query.number("from")?, visit.query.number("to")?);
    Ok((group.is_some() || from.or(to).is_some()).then(|| SchedulesFilter { group: group.map(Into::into), from, to }))
}

async fn ask_purge(visit: Arc<Visit>) -> Result<Form> {
    const MOST_COUNTED: usize = 1000;
    let (mut outcome, name) = (vec![Inline::code(visit.name())], visit.name());
    let title = match filter(&visit)? {
        None => {
            let held = exchanges::get(&visit.api, &visit.who, &visit.vhost, name).await?.messages_delayed;
            outcome.push(format!("holds {}", format::counted(held, "message")).into());
            "Cancel all schedules of this exchange?"
        }
        Some(SchedulesFilter { group, from, to }) => {
            let query = SchedulesQuery { group: group.clone(), from, to, limit: Some(MOST_COUNTED), cursor: None };
            let page = schedules::list(&visit.api, &visit.who, &visit.vhost, name, query).await?;
            let least = if page.next.is_some() { "at least " } else { "" };
            outcome.push(format!("holds {least}{}", format::counted(page.items.len() as u64, "message")).into());
            outcome.extend(group.into_iter().flat_map(|group| ["in the group".into(), Inline::code(group)]));
            for (word, time) in [("due from", from), ("up to", to)] {
                outcome.extend(time.into_iter().flat_map(|time| [word.into(), Inline::time(time, Show::Full)]));
            }
            "Cancel these schedules?"
        }
    };
    outcome.push("· None of them will be delivered. This cannot be undone.".into());
    Ok(Form::confirm(title, "Cancel all", outcome).back(visit.about("/exchange", name)))
}

async fn purge(visit: Arc<Visit>) -> Result<Done> {
    let filter = filter(&visit)?.unwrap_or_default();
    let count = schedules::cancel_all(&visit.api, &visit.who, &visit.vhost, visit.name(), filter).await?;
    done(visit.about("/exchange", visit.name()), format!("Cancelled {}.", format::counted(count, "schedule")))
}
