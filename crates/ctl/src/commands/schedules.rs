//! Held messages, one at a time.

use hyper::Method;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::Session;
use crate::Exit;

const COLUMNS: [&str; 7] = ["id", "due", "routing_key", "payload_bytes", "every", "cron", "timezone"];

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// List the messages that an exchange holds, in due order
    ListSchedules {
        #[command(flatten)]
        holder: Holder,
        /// The earliest due time: RFC 3339 or epoch milliseconds
        #[arg(long, value_parser = time)]
        from: Option<i64>,
        /// The latest due time
        #[arg(long, value_parser = time)]
        to: Option<i64>,
        /// No more than this many
        #[arg(long)]
        limit: Option<usize>,
    },
    /// Show a held message with its properties and payload
    ShowSchedule(Pending),
    /// Create or replace a held message
    SetSchedule(NewSchedule),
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
    /// Discard a held message
    CancelSchedule(Pending),
    /// Discard all that an exchange holds
    PurgeSchedules(Holder),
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
    let due = schedule["due"].as_i64().and_then(|due| Timestamp::from_millisecond(due).ok());
    if let Some(due) = due.filter(|_| !session.output.is_json()) {
        schedule["due"] = format!("{due:.3}").into();
    }
    schedule
}

fn list(session: &Session, holder: &Holder, range: [Option<i64>; 2], limit: Option<usize>) -> anyhow::Result<()> {
    session.output.inform(format!("Listing schedules of {} ...", holder.describe(session)))?;
    let fetch = |cursor: Option<&str>, page_size| {
        let request = session.client.get(&["schedules", session.vhost(), holder.name()]).query("cursor", cursor);
        request.query("from", range[0]).query("to", range[1]).query("limit", Some(page_size)).send()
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

impl Command {
    pub fn run(self, session: &Session) -> anyhow::Result<()> {
        match self {
            Self::ListSchedules { holder, from, to, limit } => list(session, &holder, [from, to], limit),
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
                    "mandatory": new.route.mandatory,
                });
                new.pending.send(session, "Setting", Method::PUT, Some(body)).map(drop)
            }
            Self::MoveSchedule { pending, due, timezone } => {
                let body = json!({"delay": due.delay, "at": due.at, "timezone": timezone});
                pending.send(session, "Moving", Method::PATCH, Some(body)).map(drop)
            }
            Self::CancelSchedule(pending) => pending.send(session, "Cancelling", Method::DELETE, None).map(drop),
            Self::PurgeSchedules(holder) => {
                session.output.inform(format!("Purging schedules of {} ...", holder.describe(session)))?;
                session.client.delete(&["schedules", session.vhost(), holder.name()]).send().map(drop)
            }
        }
    }
}
