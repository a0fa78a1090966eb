//! The fields that say when a schedule is due and how it repeats, and what they mean.

use std::iter::successors;
use std::sync::Arc;

use axum::http::StatusCode;
use duemq_calendar::{Cron, CronError, LocalTimeError, local_time, parse_local_time};
use duemq_management::schedules::ScheduleView;
use duemq_management::{Due, NewSchedule, ScheduleOptions};
use serde_json::Value;

use super::publishing;
use super::schedules::cron_times;
use crate::failure::Result;
use crate::input::{Input, Problem};
use crate::routes::{Answer, respond};
use crate::view::form::Field;
use crate::view::{Inline, Tone, format};
use crate::visit::Visit;

pub const ONCE: [(&str, &str); 2] = [("delay", "After a delay from now"), ("at", "At a date and time")];
const REPEATING: [(&str, &str); 2] =
    [("every", "Repeatedly, at an interval"), ("cron", "Repeatedly, on a cron expression")];

pub fn now() -> u64 {
    jiff::Timestamp::now().as_millisecond() as u64
}

/// A time of the `old` schedule, in the zone that its form starts with.
fn to_edit(old: &ScheduleView, epoch_ms: u64) -> String {
    let time = local_time(epoch_ms.next_multiple_of(1000), super::schedules::zone(old));
    time.map(|time| time.to_string()).unwrap_or_default()
}

/// Without a zone, the script fills in the viewer's.
pub fn once_fields(old: Option<&ScheduleView>) -> [Field; 3] {
    let zone = old.filter(|it| it.cron.is_some()).map(super::schedules::zone);
    [
        Field::text("delay", "Delay")
            .known_as(&["x-opt-delivery-delay", "delay"])
            .hint("From now, such as 30s, 15m, 2h or 7d.")
            .only_if("when", "delay"),
        Field::date_time("at", "Date and time")
            .known_as(&["x-opt-delivery-time", "at"])
            .initial(old.map(|it| to_edit(it, it.due)).unwrap_or_default())
            .only_if("when", "at"),
        Field::text("timezone", "Time zone")
            .initial(zone.unwrap_or_default())
            .hint("An IANA name such as Europe/Berlin. UTC if empty.")
            .only_if("when", "at every cron"),
    ]
}

/// All that says when it is due, and how it repeats.
pub fn timing_fields(old: Option<&ScheduleView>) -> Vec<Field> {
    let (every, cron) = (old.and_then(|it| it.every), old.and_then(|it| it.cron.as_deref()));
    let unchanged = old.filter(|_| every.is_none() && cron.is_none()).map(|_| ("same", "As it is due now"));
    let choices: Vec<_> = unchanged.into_iter().chain(ONCE).chain(REPEATING).collect();
    let chosen = cron.map(|_| "cron").or(every.map(|_| "every")).unwrap_or_default();
    let [delay, at, zone] = once_fields(old);
    vec![
        Field::select("when", "When", &choices).initial(chosen),
        delay,
        at,
        Field::text("every", "Interval")
            .known_as(&["x-schedule-every"])
            .initial(every.map(format::span_to_edit).unwrap_or_default())
            .hint("Such as 30s or 1h. With a new interval, it is first due after one of them.")
            .only_if("when", "every"),
        Field::text("cron", "Cron expression")
            .known_as(&["x-schedule-cron"])
            .initial(cron.unwrap_or_default())
            .hint("[second] minute hour day month weekday [year], such as 0 9 * * MON-FRI, or @daily.")
            .only_if("when", "cron")
            .preview("/schedules/preview", "timezone"),
        Field::text("count", "Most messages")
            .known_as(&["x-schedule-count", "count"])
            .initial(old.and_then(|it| it.count).map(|count| count.to_string()).unwrap_or_default())
            .hint("It ends after so many, counted from its first. No limit if empty.")
            .only_if("when", "every cron"),
        Field::date_time("until", "Nothing due after")
            .known_as(&["x-schedule-until", "until"])
            .initial(old.and_then(|it| Some(to_edit(it, it.until?))).unwrap_or_default())
            .hint("No end if empty.")
            .only_if("when", "every cron"),
        zone,
        Field::text("jitter", "Jitter")
            .known_as(&["x-opt-delivery-jitter", "jitter"])
            .hint("Makes it later by a random time of up to this, such as 30s. A repeat keeps what it draws."),
        Field::text("group", "Group")
            .known_as(&["x-schedule-group", "group"])
            .initial(old.and_then(|it| it.group.clone()).unwrap_or_default())
            .hint("Such as a customer's id. A group can be listed and cancelled as a whole."),
    ]
}

fn zone(input: &Input) -> &str {
    Some(input.get("timezone").trim()).filter(|zone| !zone.is_empty()).unwrap_or("UTC")
}

pub fn at(epoch_ms: u64) -> Due {
    Due { at: Some(epoch_ms.into()), ..Due::default() }
}

fn read_time(sent: &Input, name: &'static str) -> Result<u64> {
    let time = parse_local_time(sent.required(name, "a date and a time")?, zone(sent)).map_err(|error| {
        let field = if matches!(error, LocalTimeError::UnknownZone { .. }) { "timezone" } else { name };
        Problem::at(field, format!("{error}."))
    });
    let time = u64::try_from(time?).ok().filter(|time| *time > now());
    Ok(time.ok_or(Problem::at(name, "This time has passed in that time zone. Choose a later one."))?)
}

pub fn read_due(sent: &Input) -> Result<Due> {
    if sent.get("when") == "at" {
        return read_time(sent, "at").map(at);
    }
    let delay = sent.span("delay")?.filter(|delay| *delay > 0);
    let delay = delay.ok_or(Problem::at("delay", "Enter a delay above zero, such as 15m."))?;
    Ok(Due { delay: Some(delay.into()), ..Due::default() })
}

/// For a schedule that has a time already, where `+1h` reads as an hour later than that.
pub fn refuse_sign(sent: &Input) -> Result<()> {
    let text = "A delay counts from now, so leave out the sign. To add to the present time, move it “later”.";
    let is_signed = sent.get("when") == "delay" && sent.get("delay").starts_with(['+', '-']);
    if is_signed { Err(Problem::at("delay", text).into()) } else { Ok(()) }
}

fn read_cron(input: &Input) -> std::result::Result<Cron, Problem> {
    Cron::parse(input.required("cron", "a cron expression")?, Some(zone(input))).map_err(|error| {
        let field = if matches!(error, CronError::UnknownZone { .. }) { "timezone" } else { "cron" };
        Problem::at(field, format!("{error}."))
    })
}

/// What the form has no field for stays as the `old` schedule has it.
fn read_options(sent: &Input, old: Option<&ScheduleView>) -> Result<ScheduleOptions> {
    let mut options = ScheduleOptions {
        group: sent.given("group").map(Value::from),
        mode: sent.given("mode").map(Value::from),
        jitter: sent.span("jitter")?.map(Value::from),
        paused: old.map(|it| it.paused),
        ..ScheduleOptions::default()
    };
    if matches!(sent.get("when"), "every" | "cron") {
        let until = sent.given("until").map(|_| read_time(sent, "until")).transpose()?;
        // The field has whole seconds.
        let unchanged = old.and_then(|it| it.until).filter(|end| Some(end.next_multiple_of(1000)) == until);
        options.until = unchanged.or(until).map(Value::from);
        options.count = sent.number::<u64>("count")?.map(Value::from);
        options.occurrence = old.and_then(|it| it.occurrence).map(Value::from);
        let keeps_offset = sent.get("when") == "cron" && options.jitter.is_none();
        options.jitter_offset = old.and_then(|it| it.jitter_offset).filter(|_| keeps_offset).map(Value::from);
    }
    Ok(options)
}

/// A repeat that stays as the `old` one is keeps its next time.
pub fn read_schedule(sent: &Input, old: Option<&ScheduleView>) -> Result<NewSchedule> {
    let (message, mandatory) = (publishing::read_message(sent)?, Some(!sent.is_set("optional")));
    let mut schedule = NewSchedule { message, mandatory, options: read_options(sent, old)?, ..NewSchedule::default() };
    let due_if = |is_same: &dyn Fn(&ScheduleView) -> bool| old.filter(|it| is_same(it)).map(|it| at(it.due));
    match sent.get("when") {
        "every" => {
            let every = sent.span("every")?.ok_or(Problem::at("every", "Enter an interval."))?;
            (schedule.every, schedule.due) =
                (Some(every.into()), due_if(&|it| it.every == Some(every)).unwrap_or_default());
        }
        "cron" => {
            read_cron(sent)?;
            let (cron, zone) = (sent.get("cron"), zone(sent));
            let due = due_if(&|it| it.cron.as_deref() == Some(cron) && super::schedules::zone(it) == zone);
            (schedule.cron, schedule.due) =
                (Some(cron.into()), Due { timezone: Some(zone.into()), ..due.unwrap_or_default() });
        }
        when => schedule.due = due_if(&|_| when == "same").map_or_else(|| read_due(sent), Ok)?,
    }
    Ok(schedule)
}

pub async fn preview(visit: Arc<Visit>) -> Result<Answer> {
    let preview = match read_cron(&visit.query) {
        Ok(cron) => cron_times(zone(&visit.query), successors(cron.next_after(now()), |time| cron.next_after(*time))),
        Err(_) if !visit.query.is_set("cron") => Inline::default(),
        Err(problem) => Inline::badge(problem.text, Tone::Warn),
    };
    Ok(Answer::Other(respond(StatusCode::OK, preview.into())))
}
