//! Creating, editing and moving a schedule.

use std::sync::Arc;

use duemq_management::NewSchedule;
use duemq_management::messages::NewMessage;
use duemq_management::schedules::{self, ScheduleDetail, ScheduleView};

use super::publishing;
use super::schedules::{back, href, pending, subject};
use super::timing::{ONCE, at, now, once_fields, preview, read_due, read_schedule, refuse_sign, timing_fields};
use crate::failure::{Failure, Result};
use crate::input::Problem;
use crate::routes::{Done, Routes, done};
use crate::view::form::{Field, Form};
use crate::view::{Inline, Show, Tone, notice};
use crate::visit::Visit;

const MODES: [(&str, &str); 3] = [
    ("", "Replace the pending schedule"),
    ("keep", "Keep the pending schedule"),
    ("once", "Keep it, and add none if the id has fired or was cancelled"),
];
const SHIFTS: [(&str, &str); 2] = [("later", "Later than it is due now"), ("earlier", "Earlier than it is due now")];
const OPTIONAL: &str = "Not mandatory: accept it even if it would reach no queue now";

pub fn routes(routes: Routes) -> Routes {
    routes
        .form("/schedules/new", ask_new, create)
        .other("/schedules/preview", preview)
        .form("/schedule/edit", ask_edit, edit)
        .form("/schedule/move", ask_move, reschedule)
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
    fields.push(Field::select("mode", "If the id is known", &MODES).known_as(&["x-schedule-mode"]));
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
    let mode = visit.sent.get("mode");
    if let Some(old) = old.as_ref().filter(|_| mode.is_empty()) {
        let words = [
            "This replaces the pending schedule with this id, its payload and headers too. That one is due".into(),
            Inline::moment(old.due),
            Inline::link("Edit it instead", href(&visit, "/schedule/edit", exchange, old)),
        ];
        visit.review(notice(Tone::Bad, Inline::words(words)))?;
    }
    let to = save(&visit, exchange, id, schedule).await?;
    let is_pending = schedules::get(&visit.api, &visit.who, &visit.vhost, exchange, id).await.is_ok();
    let text = match (old, mode) {
        (Some(_), "") => "The pending schedule with this id was replaced.",
        (Some(_), _) => "A schedule with this id is pending, and was kept as it is.",
        (None, "once") if !is_pending => "The schedule was accepted, but is not pending: see the history of its id.",
        (None, _) => "The schedule was created.",
    };
    done(to, text)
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
    let text = "Saving stores the message as it is shown here: in AMQP 0-9-1, with the types of JSON and without a BCC \
                header. To change only its time, move it.";
    let form = Form::new("Edit a schedule", "Save schedule", fields).with_all([notice(Tone::Neutral, text)]);
    Ok(form.lead(due_now(&schedule)).back(back(&visit, &schedule)))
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
