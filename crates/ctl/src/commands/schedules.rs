//! Held messages: one at a time, by group or due time, and all of an exchange.

use hyper::Method;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Session, items};
use crate::Exit;
use crate::client::Request;

const COLUMNS: [&str; 12] = [
    "id",
    "due",
    "routing_key",
    "payload_bytes",
    "every",
    "cron",
    "timezone",
    "group",
    "occurrence",
    "count",
    "until",
    "paused",
];
const HISTORY_COLUMNS: [&str; 4] = ["event", "at", "due", "user"];

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum ScheduleCommand {
    /// List the messages that an exchange holds, in due order
    ListSchedules {
        #[command(flatten)]
        holder: Holder,
        #[command(flatten)]
        filter: Filter,
        /// No more than this many
        #[arg(long)]
        limit: Option<usize>,
    },
    /// Show a held message with its properties and payload
    ShowSchedule(Pending),
    /// Create or replace a held message
    SetSchedule(Box<NewSchedule>),
    /// Give a held message another due time. `--delay 0` releases it now
    #[command(mut_group("Due", |group| group.required(true)))]
    MoveSchedule {
        #[command(flatten)]
        pending: Pending,
        #[command(flatten)]
        due: Due,
        /// The IANA zone of a local time
        #[arg(long)]
        timezone: Option<String>,
    },
    /// Show what has become of an id, newest first
    ScheduleHistory(Pending),
    /// Keep a held message from being released
    PauseSchedule(Pending),
    /// Let it be released again, at once if it is overdue
    ResumeSchedule(Pending),
    /// Keep an exchange from releasing what it holds
    PauseExchange(Holder),
    /// Let it release again, and first what is overdue
    ResumeExchange(Holder),
    /// Discard a held message
    CancelSchedule(Pending),
    /// Discard a group, or what is due in a range, and print the number
    #[command(mut_group("Filter", |group| group.required(true)))]
    CancelSchedules {
        #[command(flatten)]
        holder: Holder,
        #[command(flatten)]
        filter: Filter,
    },
    /// Discard all that an exchange holds
    PurgeSchedules(Holder),
}

#[derive(clap::Args)]
pub struct Filter {
    /// Only the members of this group
    #[arg(long)]
    group: Option<String>,
    /// The earliest due time: RFC 3339 or epoch milliseconds
    #[arg(long, value_parser = time)]
    from: Option<i64>,
    /// The latest due time
    #[arg(long, value_parser = time)]
    to: Option<i64>,
}

impl Filter {
    fn request<'a>(&self, session: &'a Session, method: Method, holder: &Holder) -> Request<'a> {
        let request = session.client.request(method, &["schedules", session.vhost(), holder.name()]);
        request.query("group", self.group.as_deref()).query("from", self.from).query("to", self.to)
    }
}

#[derive(clap::Args)]
pub struct Holder {
    /// amq.default is the default exchange
    exchange: String,
}

impl Holder {
    pub(super) fn name(&self) -> &str {
        if self.exchange.is_empty() { "amq.default" } else { &self.exchange }
    }

    pub(super) fn describe(&self, session: &Session) -> String {
        format!("exchange '{}' in vhost '{}'", self.name(), session.vhost())
    }

    fn switch(&self, session: &Session, action: &str, verb: &str) -> anyhow::Result<()> {
        session.output.inform(format!("{action} {} ...", self.describe(session)))?;
        session.client.request(Method::PUT, &["exchanges", session.vhost(), self.name(), verb]).send().map(drop)
    }
}

#[derive(clap::Args)]
pub struct Pending {
    #[command(flatten)]
    holder: Holder,
    /// The schedule id, as list_schedules shows it
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: String,
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Due {
    /// From now: milliseconds, or a duration such as 90s, 15m or 2d
    #[arg(long, value_parser = duration)]
    delay: Option<u64>,
    /// RFC 3339, epoch milliseconds, or with --timezone a local time such as '2030-01-31 09:00'
    #[arg(long, value_parser = date)]
    at: Option<String>,
}

#[derive(clap::Args)]
pub struct RouteCheck {
    /// With false, accept a message that would reach no queue now
    #[arg(long, value_name = "BOOL")]
    pub(super) mandatory: Option<bool>,
}

#[derive(clap::Args)]
pub struct NewSchedule {
    #[command(flatten)]
    pending: Pending,
    routing_key: String,
    payload: String,
    #[command(flatten)]
    due: Due,
    /// Repeat with this period
    #[arg(long, value_parser = duration)]
    every: Option<u64>,
    /// Repeat on a cron expression
    #[arg(long)]
    cron: Option<String>,
    /// The IANA zone of a local time, and of the cron expression
    #[arg(long)]
    timezone: Option<String>,
    /// End the repeat after this many messages
    #[arg(long)]
    count: Option<u64>,
    /// End the repeat at this time: RFC 3339 or epoch milliseconds
    #[arg(long, value_parser = time)]
    until: Option<i64>,
    /// Make it later by a random time of up to this long
    #[arg(long, value_parser = duration)]
    jitter: Option<u64>,
    /// The group that it is listed and cancelled with
    #[arg(long)]
    group: Option<String>,
    /// keep drops it if the id is pending, and once also if that was released or cancelled
    #[arg(long, value_parser = ["replace", "keep", "once"])]
    mode: Option<String>,
    /// A JSON object, such as '{"content_type": "text/plain", "headers": {"a": 1}}'
    #[arg(long, value_parser = |text: &str| serde_json::from_str::<Value>(text))]
    properties: Option<Value>,
    /// The payload is given in Base64
    #[arg(long)]
    base64: bool,
    #[command(flatten)]
    route: RouteCheck,
}

fn duration(text: &str) -> Result<u64, &'static str> {
    let spelled = || duemq_calendar::parse_milliseconds(text);
    text.parse().ok().or_else(spelled).ok_or("expected milliseconds, or a duration such as 90s, 15m or 2d")
}

fn time(text: &str) -> Result<i64, &'static str> {
    let spelled = || duemq_calendar::parse_rfc3339(text);
    text.parse().ok().or_else(spelled).ok_or("expected epoch milliseconds, or a time such as 2030-01-31T09:00:00Z")
}

/// The broker reads it, since it may need the zone.
fn date(text: &str) -> Result<String, &'static str> {
    duemq_calendar::parse_local_time(text, "UTC").or_else(|_| time(text)).map(|_| text.into())
}

/// JSON keeps the API's epoch milliseconds, and people get a date.
fn dated(session: &Session, mut schedule: Value) -> Value {
    for field in ["due", "until", "at"].into_iter().filter(|_| !session.output.is_json()) {
        if let Some(time) = schedule[field].as_i64().and_then(|time| Timestamp::from_millisecond(time).ok()) {
            schedule[field] = format!("{time:.3}").into();
        }
    }
    schedule
}

fn list(session: &Session, holder: &Holder, filter: &Filter, limit: Option<usize>) -> anyhow::Result<()> {
    session.output.inform(format!("Listing schedules of {} ...", holder.describe(session)))?;
    let fetch = |cursor: Option<&str>, page_size| {
        filter.request(session, Method::GET, holder).query("cursor", cursor).query("limit", Some(page_size)).send()
    };
    session.list_pages(&COLUMNS, limit, |schedule| dated(session, schedule), fetch)
}

impl Pending {
    /// Says what is being done, and does it.
    fn send(&self, session: &Session, action: &str, method: Method, body: Option<Value>) -> anyhow::Result<Value> {
        session.output.inform(format!("{action} schedule '{}' of {} ...", self.id, self.holder.describe(session)))?;
        let request =
            session.client.request(method.clone(), &["schedules", session.vhost(), self.holder.name(), &self.id]);
        let request = request.body(body.map(|body| body.to_string()).unwrap_or_default());
        match request.answer()? {
            answer if answer.status == 400 => Err(Exit::BadData.because(answer.reason())),
            answer if answer.status == 404 && method != Method::PUT => {
                Err(Exit::BadData.because(format!("'{}' is not pending at {}", self.id, self.holder.describe(session))))
            }
            answer => answer.json(),
        }
    }
}

impl ScheduleCommand {
    pub fn run(self, session: &Session) -> anyhow::Result<()> {
        match self {
            Self::ListSchedules { holder, filter, limit } => list(session, &holder, &filter, limit),
            Self::ShowSchedule(pending) => {
                let schedule = dated(session, pending.send(session, "Showing", Method::GET, None)?);
                session
                    .list(&json!([schedule]), &[&COLUMNS[..], &["properties", "payload_encoding", "payload"]].concat())
            }
            Self::SetSchedule(new) => {
                let body = json!({
                    "routing_key": new.routing_key,
                    "payload": new.payload,
                    "payload_encoding": if new.base64 { "base64" } else { "string" },
                    "properties": new.properties,
                    "delay": new.due.delay,
                    "at": new.due.at,
                    "every": new.every,
                    "cron": new.cron,
                    "timezone": new.timezone,
                    "count": new.count,
                    "until": new.until,
                    "jitter": new.jitter,
                    "group": new.group,
                    "mode": new.mode,
                    "mandatory": new.route.mandatory,
                });
                new.pending.send(session, "Setting", Method::PUT, Some(body)).map(drop)
            }
            Self::MoveSchedule { pending, due, timezone } => {
                let body = json!({"delay": due.delay, "at": due.at, "timezone": timezone});
                pending.send(session, "Moving", Method::PATCH, Some(body)).map(drop)
            }
            Self::CancelSchedule(pending) => pending.send(session, "Cancelling", Method::DELETE, None).map(drop),
            Self::ScheduleHistory(Pending { holder, id }) => {
                session.output.inform(format!("Listing the history of '{id}' at {} ...", holder.describe(session)))?;
                let history =
                    session.client.get(&["schedules", session.vhost(), holder.name(), &id, "history"]).send()?;
                let events = items(&history["items"]).map(|event| dated(session, event.clone()));
                session.list(&events.collect(), &HISTORY_COLUMNS)
            }
            Self::PauseSchedule(pending) => {
                pending.send(session, "Pausing", Method::PATCH, Some(json!({"paused": true}))).map(drop)
            }
            Self::ResumeSchedule(pending) => {
                pending.send(session, "Resuming", Method::PATCH, Some(json!({"paused": false}))).map(drop)
            }
            Self::PauseExchange(holder) => holder.switch(session, "Pausing", "pause"),
            Self::ResumeExchange(holder) => holder.switch(session, "Resuming", "resume"),
            Self::CancelSchedules { holder, filter } => {
                session.output.inform(format!("Cancelling schedules of {} ...", holder.describe(session)))?;
                session.list(&json!([filter.request(session, Method::DELETE, &holder).send()?]), &["cancelled"])
            }
            Self::PurgeSchedules(holder) => {
                session.output.inform(format!("Purging schedules of {} ...", holder.describe(session)))?;
                session.client.delete(&["schedules", session.vhost(), holder.name()]).send().map(drop)
            }
        }
    }
}
