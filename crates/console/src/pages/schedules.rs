//! One schedule: inspect, create, move, fire and cancel.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::Response;
use duemq_calendar::{Cron, CronError, LocalTimeError, parse_local_time};
use duemq_management::schedules::{self, ScheduleView};
use duemq_management::{Due, NewSchedule, exchanges};

use super::{contents, publishing};
use crate::failure::Result;
use crate::input::{Input, Problem};
use crate::routes::{Done, Routes, done, respond};
use crate::view::form::{Field, Form};
use crate::view::{Card, Facts, Inline, Page, Show, Tile, Tiles, Tone, Width, format};
use crate::visit::Visit;

const PREVIEWED_TIMES: usize = 5;

pub fn routes(routes: Routes) -> Routes {
    routes
        .page("/schedule", show)
        .form("/schedules/new", ask_new, create)
        .other("/schedules/preview", preview)
        .form("/schedules/purge", ask_purge, purge)
        .form("/schedule/move", ask_move, reschedule)
        .form("/schedule/fire", ask_fire, fire)
        .form("/schedule/cancel", ask_cancel, cancel)
}

/// The exchange and the id.
fn subject(visit: &Visit) -> (&str, &str) {
    (visit.query.get("exchange"), visit.query.get("id"))
}

fn href(visit: &Visit, path: &str, (exchange, id): (&str, &str)) -> String {
    visit.href(path, &[("exchange", exchange), ("id", id)])
}

async fn pending(visit: &Visit) -> Result<ScheduleView> {
    let (exchange, id) = subject(visit);
    Ok(schedules::get(&visit.api, &visit.who, &visit.vhost, exchange, id).await?.schedule)
}

/// A message without an id has a handle in its place, which means nothing to a reader.
pub fn label(id: &str) -> &str {
    let is_handle = id.strip_prefix('~').is_some_and(|rest| rest.split('-').all(|part| part.parse::<u64>().is_ok()));
    if is_handle { "Message without an id" } else { id }
}

pub fn repeat(schedule: &ScheduleView) -> Option<Inline> {
    let zone = Inline::muted(Inline::name(schedule.timezone.as_deref().unwrap_or("UTC")));
    let cron = schedule.cron.as_ref().map(|cron| Inline::words([Inline::code(cron), zone]));
    cron.or(schedule.every.map(|period| format!("every {}", format::span(period)).into()))
}

fn times_after(cron: &Cron, epoch_ms: u64) -> Inline {
    let times = std::iter::successors(cron.next_after(epoch_ms), |time| cron.next_after(*time));
    Inline::lines(times.take(PREVIEWED_TIMES).map(Inline::moment))
}

async fn show(visit: Arc<Visit>) -> Result<Page> {
    let (exchange, id) = subject(&visit);
    page(&visit, exchange, id).await
}

pub async fn page(visit: &Visit, exchange: &str, id: &str) -> Result<Page> {
    let detail = schedules::get(&visit.api, &visit.who, &visit.vhost, exchange, id).await?;
    let (schedule, href) = (&detail.schedule, |path| href(visit, path, (exchange, id)));
    let mut facts = Facts::default()
        .with("Held by", visit.exchange_link(exchange))
        .with("Routing key", Inline::code(&schedule.routing_key))
        .with("Repeats", repeat(schedule).unwrap_or("No".into()));
    if let Some(cron) = schedule.cron.as_ref().and_then(|cron| Cron::stored(cron, schedule.timezone.as_deref()).ok()) {
        facts = facts.with("Then", times_after(&cron, schedule.due));
    }
    let due = Tile::new("Due", Inline::time(schedule.due, Show::Countdown), Inline::time(schedule.due, Show::Full));
    Ok(Page::new(label(id), "A schedule. It is routed when it is due, with the bindings of that moment.")
        .action("Fire now", href("/schedule/fire"), Tone::Neutral)
        .action("Move", href("/schedule/move"), Tone::Neutral)
        .action("Cancel schedule", href("/schedule/cancel"), Tone::Bad)
        .live([Tiles(vec![due])])
        .with(Card::new("Schedule", facts).width(Width::Half))
        .with(contents::properties(&detail.properties, false).width(Width::Half))
        .with(contents::payload(&detail.payload, detail.payload_encoding, schedule.payload_bytes)))
}

const ONCE: [(&str, &str); 2] = [("delay", "After a delay"), ("at", "At a date and time")];
const REPEATING: [(&str, &str); 2] =
    [("every", "Repeatedly, at an interval"), ("cron", "Repeatedly, on a cron expression")];

fn once_fields() -> [Field; 2] {
    [
        Field::text("delay", "Delay").hint("From now, such as 30s, 15m, 2h or 7d.").only_if("when", "delay"),
        Field::date_time("at", "Date and time").only_if("when", "at"),
    ]
}

fn zone_field() -> Field {
    Field::text("timezone", "Time zone")
        .hint("An IANA name such as Europe/Berlin. UTC if empty.")
        .only_if("when", "at cron")
}

fn zone(input: &Input) -> &str {
    Some(input.get("timezone").trim()).filter(|zone| !zone.is_empty()).unwrap_or("UTC")
}

fn read_time(sent: &Input) -> Result<i64> {
    let time = parse_local_time(sent.required("at", "a date and a time")?, zone(sent)).map_err(|error| {
        let field = if matches!(error, LocalTimeError::UnknownZone { .. }) { "timezone" } else { "at" };
        Problem::at(field, format!("{error}."))
    });
    match time? {
        time if time > jiff::Timestamp::now().as_millisecond() => Ok(time),
        _ => Err(Problem::at("at", "This time has passed in that time zone. Choose a later one.").into()),
    }
}

fn read_due(sent: &Input) -> Result<Due> {
    if sent.get("when") == "at" {
        return Ok(Due { at: Some(read_time(sent)?.into()), ..Due::default() });
    }
    let delay = sent.span("delay")?.filter(|delay| *delay > 0);
    Ok(Due {
        delay: Some(delay.ok_or(Problem::at("delay", "Enter a delay above zero, such as 15m."))?.into()),
        ..Due::default()
    })
}

fn read_cron(input: &Input) -> std::result::Result<Cron, Problem> {
    Cron::parse(input.required("cron", "a cron expression")?, Some(zone(input))).map_err(|error| {
        Problem::at(
            if matches!(error, CronError::UnknownZone { .. }) { "timezone" } else { "cron" },
            format!("{error}."),
        )
    })
}

async fn preview(visit: Arc<Visit>) -> Result<Response> {
    let preview = match read_cron(&visit.query) {
        Ok(cron) => Inline::lines([
            Inline::muted("Next times, in your zone:"),
            times_after(&cron, jiff::Timestamp::now().as_millisecond() as u64),
        ]),
        Err(_) if !visit.query.is_set("cron") => Inline::default(),
        Err(problem) => Inline::badge(problem.text, Tone::Warn),
    };
    Ok(respond(StatusCode::OK, preview.into()))
}

async fn ask_new(visit: Arc<Visit>) -> Result<Form> {
    let mut fields = vec![
        Field::text("id", "Id")
            .required()
            .hint("Such as order-42. A pending schedule with this id at this exchange is replaced."),
    ];
    fields.extend(publishing::address_fields(&visit));
    fields.push(Field::checkbox("optional", "Not mandatory: accept it even if it would reach no queue now", false));
    fields.push(Field::select("when", "When", &[ONCE, REPEATING].concat()));
    fields.extend(once_fields());
    fields.extend([
        Field::text("every", "Interval")
            .hint("Such as 30s or 1h. It is first due after one interval.")
            .only_if("when", "every"),
        Field::text("cron", "Cron expression")
            .hint("[second] minute hour day month weekday [year], such as 0 9 * * MON-FRI, or @daily.")
            .only_if("when", "cron")
            .preview("/schedules/preview", "timezone"),
        zone_field(),
    ]);
    fields.extend(publishing::content_fields());
    Ok(Form::new("New schedule", "Create schedule", fields).back(visit.href("/timeline", &[])))
}

async fn create(visit: Arc<Visit>) -> Result<Done> {
    let sent = &visit.sent;
    let (id, exchange) = (sent.required("id", "an id")?, publishing::read_exchange(sent));
    let (message, mandatory) = (publishing::read_message(sent)?, Some(!sent.is_set("optional")));
    let mut schedule = NewSchedule { message, mandatory, ..NewSchedule::default() };
    match sent.get("when") {
        "every" => schedule.every = Some(sent.span("every")?.ok_or(Problem::at("every", "Enter an interval."))?.into()),
        "cron" => {
            read_cron(sent)?;
            (schedule.cron, schedule.due.timezone) = (Some(sent.get("cron").trim().into()), Some(zone(sent).into()));
        }
        _ => schedule.due = read_due(sent)?,
    }
    let is_new = schedules::set(&visit.api, &visit.who, &visit.vhost, exchange, id, schedule).await?;
    // It may be due at once, or out of this user's sight.
    let is_visible = schedules::get(&visit.api, &visit.who, &visit.vhost, exchange, id).await.is_ok();
    let to = if is_visible { href(&visit, "/schedule", (exchange, id)) } else { visit.href("/timeline", &[]) };
    done(to, if is_new { "The schedule was created." } else { "The pending schedule with this id was replaced." })
}

async fn ask_move(visit: Arc<Visit>) -> Result<Form> {
    let schedule = pending(&visit).await?;
    let fields: Vec<_> =
        [Field::select("when", "When", &ONCE)].into_iter().chain(once_fields()).chain([zone_field()]).collect();
    let lead = Inline::words([Inline::code(&schedule.id), "is now due".into(), Inline::moment(schedule.due)]);
    Ok(Form::new("Move a schedule", "Move", fields).lead(lead).back(href(&visit, "/schedule", subject(&visit))))
}

async fn reschedule(visit: Arc<Visit>) -> Result<Done> {
    let (exchange, id) = subject(&visit);
    schedules::reschedule(&visit.api, &visit.who, &visit.vhost, exchange, id, read_due(&visit.sent)?).await?;
    done(href(&visit, "/schedule", (exchange, id)), "The schedule was moved.")
}

async fn ask_fire(visit: Arc<Visit>) -> Result<Form> {
    let schedule = pending(&visit).await?;
    let outcome =
        [Inline::code(&schedule.id), "is routed at once. Otherwise it is due".into(), Inline::moment(schedule.due)];
    Ok(Form::confirm("Fire this schedule now?", "Fire now", outcome).back(href(&visit, "/schedule", subject(&visit))))
}

async fn fire(visit: Arc<Visit>) -> Result<Done> {
    let (exchange, id) = subject(&visit);
    schedules::reschedule(
        &visit.api,
        &visit.who,
        &visit.vhost,
        exchange,
        id,
        Due { delay: Some(0.into()), ..Due::default() },
    )
    .await?;
    done(visit.href("/timeline", &[]), "The schedule was fired.")
}

async fn ask_cancel(visit: Arc<Visit>) -> Result<Form> {
    let outcome =
        [Inline::code(pending(&visit).await?.id), "is discarded, and never delivered. This cannot be undone.".into()];
    Ok(Form::confirm("Cancel this schedule?", "Cancel schedule", outcome).back(href(
        &visit,
        "/schedule",
        subject(&visit),
    )))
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
