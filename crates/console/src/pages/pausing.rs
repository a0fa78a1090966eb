//! Pausing and resuming a queue, an exchange or a schedule, and the banner that shows while anything is paused.

use std::sync::Arc;

use duemq_management::pauses::{self, Halted, Pause};
use duemq_management::{exchanges, queues};

use super::links::exchange_name;
use super::schedules;
use crate::failure::Result;
use crate::routes::{Done, done};
use crate::view::form::Form;
use crate::view::{Inline, format};
use crate::visit::{Visit, address};

const MOST_NAMED: usize = 5;

/// About this vhost, and on the overview about all.
pub async fn banner(visit: &Visit) -> Option<Inline> {
    let vhost = (visit.path != "/").then_some(visit.vhost.as_str());
    let (first, count) = pauses::list(&visit.api, &visit.who, vhost, MOST_NAMED).await.ok()?;
    let line = |Pause { vhost, what, name }: &Pause| {
        let (text, path, parameter) = match what {
            Halted::Queue => ("Paused: the queue".into(), "/queue", "name"),
            Halted::Exchange => ("Paused: the exchange".into(), "/exchange", "name"),
            Halted::Schedules(count) => {
                (format!("Paused: {} at", format::counted(*count, "schedule")), "/timeline", "exchange")
            }
        };
        let name = exchange_name(name);
        let link = Inline::link(name, address(path, [("vhost", vhost.as_str()), (parameter, name)]));
        let place = (*vhost != visit.vhost).then(|| ["in the virtual host".into(), Inline::code(vhost)]);
        Inline::words([text.into(), link].into_iter().chain(place.into_iter().flatten()))
    };
    let more = (count > first.len()).then(|| format!("and {} more", format::count((count - first.len()) as u64)));
    (count > 0).then(|| Inline::lines(first.iter().map(line).chain(more.map(Inline::from))))
}

/// The text and the address of the button, given the address of the question whether to pause.
pub fn button(is_paused: bool, href: String) -> (&'static str, String) {
    if is_paused { ("Resume", href + "&resume=1") } else { ("Pause", href) }
}

/// The address says which of the two is meant, so that an old page never does the opposite.
fn pauses(visit: &Visit) -> bool {
    !visit.query.is_set("resume")
}

/// `outcomes` are those of pausing and of resuming.
fn question(visit: &Visit, noun: &str, name: &str, outcomes: [&str; 2]) -> Form {
    let (verb, outcome) = if pauses(visit) { ("Pause", outcomes[0]) } else { ("Resume", outcomes[1]) };
    Form::confirm(format!("{verb} this {noun}?"), verb, [Inline::code(name), outcome.into()]).harmless()
}

fn answer(visit: &Visit, noun: &str, to: String) -> Result<Done> {
    done(to, format!("The {noun} was {}.", if pauses(visit) { "paused" } else { "resumed" }))
}

pub async fn ask_queue(visit: Arc<Visit>) -> Result<Form> {
    let ready = visit.queue().await?.depth.messages_ready;
    let pausing = "still takes messages, and delivers none. TTLs and length limits go on removing them.";
    let resuming = format!("delivers again, and has {} to start with.", format::counted(ready, "ready message"));
    Ok(question(&visit, "queue", visit.name(), [pausing, &resuming]).back(visit.about("/queue", visit.name())))
}

pub async fn set_queue(visit: Arc<Visit>) -> Result<Done> {
    queues::set_paused(&visit.api, &visit.who, &visit.vhost, visit.name(), pauses(&visit)).await?;
    answer(&visit, "queue", visit.about("/queue", visit.name()))
}

pub async fn ask_exchange(visit: Arc<Visit>) -> Result<Form> {
    let held = exchanges::get(&visit.api, &visit.who, &visit.vhost, visit.name()).await?.messages_delayed;
    let pausing = "releases nothing. It still accepts, replaces and cancels, and messages without a delay pass.";
    let resuming = format!(
        "holds {}. Those that are overdue are released at once in due order, and a repeat once.",
        format::counted(held, "message")
    );
    Ok(question(&visit, "exchange", visit.name(), [pausing, &resuming]).back(visit.about("/exchange", visit.name())))
}

pub async fn set_exchange(visit: Arc<Visit>) -> Result<Done> {
    exchanges::set_paused(&visit.api, &visit.who, &visit.vhost, visit.name(), pauses(&visit)).await?;
    answer(&visit, "exchange", visit.about("/exchange", visit.name()))
}

pub async fn ask_schedule(visit: Arc<Visit>) -> Result<Form> {
    let schedule = schedules::pending(&visit).await?.schedule;
    let outcomes = ["is not released until it is resumed.", "is released at its time, or at once if that has passed."];
    Ok(question(&visit, "schedule", &schedule.id, outcomes).back(schedules::back(&visit, &schedule)))
}

pub async fn set_schedule(visit: Arc<Visit>) -> Result<Done> {
    let ((exchange, id), schedule) = (schedules::subject(&visit), schedules::pending(&visit).await?.schedule);
    duemq_management::schedules::set_paused(&visit.api, &visit.who, &visit.vhost, exchange, id, pauses(&visit)).await?;
    answer(&visit, "schedule", schedules::back(&visit, &schedule))
}
