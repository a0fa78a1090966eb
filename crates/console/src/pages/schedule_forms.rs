//! Creating, editing and moving a schedule.

use std::sync::Arc;

use axum::http::StatusCode;
use duemq_calendar::{Cron, CronError, LocalTimeError, local_time, parse_local_time};
use duemq_management::messages::NewMessage;
use duemq_management::schedules::{self, ScheduleDetail, ScheduleView};
use duemq_management::{Due, NewSchedule};

use super::publishing;
use super::schedules::{back, cron_times, href, pending, subject};
use crate::failure::{Failure, Result};
use crate::input::{Input, Problem};
use crate::routes::{Answer, Done, Routes, done, respond};
use crate::view::form::{Field, Form};
use crate::view::{Inline, Show, Tone, format, notice};
use crate::visit::Visit;

const ONCE: [(&str, &str); 2] = [("delay", "After a delay from now"), ("at", "At a date and time")];
const REPEATING: [(&str, &str); 2] =
    [("every", "Repeatedly, at an interval"), ("cron", "Repeatedly, on a cron expression")];
const SHIFTS: [(&str, &str); 2] = [("later", "Later than it is due now"), ("earlier", "Earlier than it is due now")];
const OPTIONAL: &str = "Not mandatory: accept it even if it would reach no queue now";

pub fn routes(routes: Routes) -> Routes {
    routes
        .form("/schedules/new", ask_new, create)
        .other("/schedules/preview", preview)
        .form("/schedule/edit", ask_edit, edit)
        .form("/schedule/move", ask_move, reschedule)
}

fn now() -> u64 {
    jiff::Timestamp::now().as_millisecond() as u64
}

/// Without a zone, the script fills in the viewer's.
fn once_fields(old: Option<&ScheduleView>) -> [Field; 3] {
    let zone = old.filter(|it| it.cron.is_some()).map(super::schedules::zone);
    let due = old.and_then(|it| local_time(it.due.next_multiple_of(1000), zone.unwrap_or("UTC")));
    [
        Field::text("delay", "Delay")
            .known_as(&["x-opt-delivery-delay", "delay"])
            .hint("From now, such as 30s, 15m, 2h or 7d.")
            .only_if("when", "delay"),
        Field::date_time("at", "Date and time")
            .known_as(&["x-opt-delivery-time", "at"])
            .initial(due.map(|due| due.to_string()).unwrap_or_default())
            .only_if("when", "at"),
        Field::text("timezone", "Time zone")
            .initial(zone.unwrap_or_default())
            .hint("An IANA name such as Europe/Berlin. UTC if empty.")
            .only_if("when", "at cron"),
    ]
}

/// All that says when it is due, and how it repeats.
fn timing_fields(old: Option<&ScheduleView>) -> Vec<Field> {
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
        zone,
    ]
}

fn zone(input: &Input) -> &str {
    Some(input.get("timezone").trim()).filter(|zone| !zone.is_empty()).unwrap_or("UTC")
}

fn at(epoch_ms: u64) -> Due {
    Due { at: Some(epoch_ms.into()), ..Due::default() }
}

fn read_time(sent: &Input) -> Result<u64> {
    let time = parse_local_time(sent.required("at", "a date and a time")?, zone(sent)).map_err(|error| {
        let field = if matches!(error, LocalTimeError::UnknownZone { .. }) { "timezone" } else { "at" };
        Problem::at(field, format!("{error}."))
    });
    let time = u64::try_from(time?).ok().filter(|time| *time > now());
    Ok(time.ok_or(Problem::at("at", "This time has passed in that time zone. Choose a later one."))?)
}

fn read_due(sent: &Input) -> Result<Due> {
    if sent.get("when") == "at" {
        return read_time(sent).map(at);
    }
    let delay = sent.span("delay")?.filter(|delay| *delay > 0);
    let delay = delay.ok_or(Problem::at("delay", "Enter a delay above zero, such as 15m."))?;
    Ok(Due { delay: Some(delay.into()), ..Due::default() })
}

/// For a schedule that has a time already, where `+1h` reads as an hour later than that.
fn refuse_sign(sent: &Input) -> Result<()> {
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

/// A repeat that stays as the `old` one is keeps its next time.
fn read_schedule(sent: &Input, old: Option<&ScheduleView>) -> Result<NewSchedule> {
    let (message, mandatory) = (publishing::read_message(sent)?, Some(!sent.is_set("optional")));
    let mut schedule = NewSchedule { message, mandatory, ..NewSchedule::default() };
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

async fn preview(visit: Arc<Visit>) -> Result<Answer> {
    let preview = match read_cron(&visit.query) {
        Ok(cron) => cron_times(&cron, zone(&visit.query), cron.next_after(now())),
        Err(_) if !visit.query.is_set("cron") => Inline::default(),
        Err(problem) => Inline::badge(problem.text, Tone::Warn),
    };
    Ok(Answer::Other(respond(StatusCode::OK, preview.into())))
}

/// Gives the address to go on to. The schedule may be due at once, or out of this user's sight.
async fn save(visit: &Visit, exchange: &str, id: &str, schedule: NewSchedule) -> Result<String> {
    schedules::set(&visit.api, &visit.who, &visit.vhost, exchange, id, schedule).await.map_err(|error| {
        let mut failure = Failure::from(error);
        if let Some((cause, _)) = failure.problem.text.split_once("set 'mandatory' to false") {
            failure.problem = Problem::at("key", format!("{cause}tick “Not mandatory”."));
        }
        failure
    })?;
    Ok(match schedules::get(&visit.api, &visit.who, &visit.vhost, exchange, id).await {
        Ok(detail) => href(visit, "/schedule", exchange, &detail.schedule),
        Err(_) => visit.href("/timeline", &[]),
    })
}

async fn ask_new(visit: Arc<Visit>) -> Result<Form> {
    let mut fields = vec![Field::text("id", "Id").required().known_as(&["x-schedule-id"]).hint("Such as order-42.")];
    fields.extend(publishing::address_fields(&visit));
    fields.push(Field::checkbox("optional", OPTIONAL, false));
    fields.extend(timing_fields(None));
    fields.extend(publishing::content_fields(NewMessage::default()));
    Ok(Form::new("New schedule", "Create schedule", fields).back(visit.href("/timeline", &[])))
}

async fn create(visit: Arc<Visit>) -> Result<Done> {
    let (id, exchange) = (visit.sent.required("id", "an id")?, publishing::read_exchange(&visit.sent));
    let schedule = read_schedule(&visit.sent, None)?;
    let old = schedules::get(&visit.api, &visit.who, &visit.vhost, exchange, id).await.ok().map(|it| it.schedule);
    if let Some(old) = &old {
        let words = [
            "This replaces the pending schedule with this id, its payload and headers too. That one is due".into(),
            Inline::moment(old.due),
            Inline::link("Edit it instead", href(&visit, "/schedule/edit", exchange, old)),
        ];
        visit.review(notice(Tone::Bad, Inline::words(words)))?;
    }
    let text =
        if old.is_none() { "The schedule was created." } else { "The pending schedule with this id was replaced." };
    done(save(&visit, exchange, id, schedule).await?, text)
}

async fn ask_edit(visit: Arc<Visit>) -> Result<Form> {
    let ScheduleDetail { schedule, properties, payload, payload_encoding, .. } = pending(&visit).await?;
    let mut fields = vec![
        Field::text("key", "Routing key").initial(&schedule.routing_key),
        Field::checkbox("optional", OPTIONAL, false),
    ];
    fields.extend(timing_fields(Some(&schedule)));
    let message = NewMessage { payload, payload_encoding, properties, ..NewMessage::default() };
    fields.extend(publishing::content_fields(message));
    Ok(Form::new("Edit a schedule", "Save schedule", fields).lead(due_now(&schedule)).back(back(&visit, &schedule)))
}

async fn edit(visit: Arc<Visit>) -> Result<Done> {
    refuse_sign(&visit.sent)?;
    let ((exchange, id), old) = (subject(&visit), pending(&visit).await?.schedule);
    done(save(&visit, exchange, id, read_schedule(&visit.sent, Some(&old))?).await?, "The schedule was saved.")
}

fn due_now(schedule: &ScheduleView) -> Inline {
    Inline::words([Inline::code(&schedule.id), "is now due".into(), Inline::moment(schedule.due)])
}

async fn ask_move(visit: Arc<Visit>) -> Result<Form> {
    let schedule = pending(&visit).await?.schedule;
    let mut fields = vec![
        Field::select("when", "When", &[SHIFTS, ONCE].concat()),
        Field::text("by", "By").known_as(&["at"]).hint("Such as 30s, 15m, 2h or 7d.").only_if("when", "later earlier"),
    ];
    fields.extend(once_fields(Some(&schedule)));
    let cron = schedule.cron.as_ref().map(|_| {
        "Only this one occurrence moves, and any that it passes are skipped. After it, the cron expression goes on."
    });
    let every = schedule.every.map(|_| "The later occurrences move too, since each comes one interval after the last.");
    let form = Form::new("Move a schedule", "Move", fields).warnings(cron.or(every).map(Inline::from));
    Ok(form.lead(due_now(&schedule)).back(back(&visit, &schedule)))
}

async fn reschedule(visit: Arc<Visit>) -> Result<Done> {
    let ((exchange, id), old, sent) = (subject(&visit), pending(&visit).await?.schedule, &visit.sent);
    refuse_sign(sent)?;
    let due = match sent.get("when") {
        when @ ("later" | "earlier") => {
            let by = sent.span("by")?.ok_or(Problem::at("by", "Enter by how much, such as 1h."))?;
            let time = if when == "later" { old.due.saturating_add(by) } else { old.due.saturating_sub(by) };
            at(Some(time).filter(|time| *time > now()).ok_or(Problem::at("by", "That would be in the past."))?)
        }
        _ => read_due(sent)?,
    };
    schedules::reschedule(&visit.api, &visit.who, &visit.vhost, exchange, id, due).await?;
    let text = ["The schedule was moved. Before, it was due".into(), Inline::time(old.due, Show::Weekday)];
    done(back(&visit, &old), Inline::words(text))
}
