//! A request for a schedule, and the headers that say the same to the broker.

use duemq_calendar::{LocalTimeError, parse_local_time};
use duemq_core::Span;
use duemq_core::schedules::Progress;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use utoipa::ToSchema;

use crate::error::invalid;
use crate::exchanges::wire_name;
use crate::messages::NewMessage;
use crate::{Error, Result, json};

/// Either `delay` or `at`. Numbers may come as text.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
pub struct Due {
    /// Milliseconds from now.
    pub delay: Option<Value>,
    /// Epoch milliseconds, RFC 3339 text with an offset, or a local time such as `2030-01-31 09:00`.
    pub at: Option<Value>,
    /// The IANA zone of a local time, and of a cron expression.
    pub timezone: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
pub struct NewSchedule {
    #[serde(flatten)]
    pub message: NewMessage,
    #[serde(flatten)]
    pub due: Due,
    /// Repeat every so many milliseconds.
    pub every: Option<Value>,
    pub cron: Option<String>,
    #[serde(flatten)]
    pub options: ScheduleOptions,
    /// Whether it is refused if it would reach no queue now. True unless given.
    #[serde(default, deserialize_with = "json::optional_flag")]
    pub mandatory: Option<bool>,
    #[serde(flatten)]
    pub echo: Echo,
}

/// What a schedule may have beside its time. Numbers may come as text.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
pub struct ScheduleOptions {
    /// Text of up to 255 bytes, by which it is listed and cancelled with others.
    pub group: Option<Value>,
    /// `replace` unless given. `keep` drops it if the id is pending, and `once` also if that was released or cancelled.
    pub mode: Option<Value>,
    /// It is later by a random time of up to this many milliseconds.
    pub jitter: Option<Value>,
    /// A repeat ends after this many messages.
    pub count: Option<Value>,
    /// A repeat has no occurrence after this time: epoch milliseconds, or RFC 3339 text with an offset.
    pub until: Option<Value>,
    /// Whether it starts out paused.
    #[serde(default, deserialize_with = "optional_paused")]
    pub paused: Option<bool>,
    /// Which of a repeat's messages is the first, as a look-up has it. 1 unless given.
    pub occurrence: Option<Value>,
    /// The jitter that was drawn for a cron expression, as a look-up has it.
    pub jitter_offset: Option<Value>,
}

pub(crate) fn optional_paused<'de, D: Deserializer<'de>>(input: D) -> std::result::Result<Option<bool>, D::Error> {
    json::optional_flag(input).map_err(|error| serde::de::Error::custom(format!("invalid 'paused': {error}")))
}

impl ScheduleOptions {
    /// What no header says.
    pub(crate) fn progress(&self) -> Result<Progress> {
        let number = |name, value: &Option<Value>, least| {
            let read = |value: &Value| match value.as_u64().or_else(|| value.as_str()?.trim().parse().ok()) {
                Some(number) if number >= least => Ok(number),
                _ => Err(Error::Invalid(format!("invalid {name} {value}: expected a whole number of {least} or more"))),
            };
            value.as_ref().map(read).transpose()
        };
        Ok(Progress {
            is_paused: self.paused.unwrap_or(false),
            occurrence: number("occurrence", &self.occurrence, 1)?.and_then(|number| number.try_into().ok()),
            jitter_offset: number("jitter_offset", &self.jitter_offset, 0)?.map(Span),
        })
    }
}

/// The other fields of a look-up, so that one can be changed and sent back.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
pub struct Echo {
    /// It must be the one in the path.
    id: Option<Value>,
    /// It stands for `at`, unless that or `delay` is given.
    due: Option<Value>,
    exchange: Option<String>,
    payload_bytes: Option<u64>,
}

impl Due {
    /// `at` as epoch milliseconds, if it is a local time.
    fn local_time(&self) -> Result<Option<i64>> {
        let Some((at, zone)) = self.at.as_ref().and_then(Value::as_str).zip(self.timezone.as_deref()) else {
            return Ok(None);
        };
        match parse_local_time(at, zone) {
            Err(LocalTimeError::Invalid { .. }) => Ok(None),
            time => time.map(Some).map_err(|error| Error::Invalid(error.to_string())),
        }
    }

    /// For a request without a cron expression, where a zone can only be that of a local time.
    pub(crate) fn without_zone(self) -> Result<Self> {
        match (self.local_time()?, &self.timezone) {
            (Some(time), _) => Ok(Self { at: Some(time.into()), timezone: None, ..self }),
            (None, None) => Ok(self),
            (None, Some(_)) => invalid!(
                "a 'timezone' needs a 'cron', or a local time such as \"2030-01-31 09:00\" in 'at', which is {}",
                self.at.unwrap_or("missing".into())
            ),
        }
    }
}

/// The headers that ask for a schedule.
pub(crate) fn instructions(
    id: Option<Value>,
    due: Due,
    every: Option<Value>,
    cron: Option<String>,
    options: ScheduleOptions,
) -> Result<impl Iterator<Item = (&'static str, Value)>> {
    let is_once = options.mode.as_ref().is_some_and(|mode| mode == "once");
    match (&due.delay, &due.at, &every, &cron) {
        (None, None, None, None) if !is_once => invalid!("say when it is due, with 'delay', 'at', 'every' or 'cron'"),
        (Some(_), Some(_), ..) => invalid!("give 'delay' or 'at', not both"),
        _ => {}
    }
    let Due { delay, at, timezone } = match cron {
        Some(_) => Due { at: due.local_time()?.map(Value::from).or(due.at), ..due },
        None => due.without_zone()?,
    };
    let wanted = [
        ("x-schedule-id", id),
        ("x-opt-delivery-delay", delay),
        ("x-opt-delivery-time", at),
        ("x-schedule-every", every),
        ("x-schedule-cron", cron.map(Value::from)),
        ("x-schedule-timezone", timezone.map(Value::from)),
        ("x-schedule-group", options.group),
        ("x-schedule-mode", options.mode),
        ("x-opt-delivery-jitter", options.jitter),
        ("x-schedule-count", options.count),
        ("x-schedule-until", options.until),
    ];
    Ok(wanted.into_iter().filter_map(|(name, value)| Some((name, value?))))
}

/// Refuses what the schedule's message would not have: a name that is no property, or a header about its timing.
pub(crate) fn check_properties(properties: &Value) -> Result<()> {
    json::check_property_names(properties)?;
    let mut headers = properties["headers"].as_object().into_iter().flat_map(|headers| headers.keys());
    match headers.find(|name| duemq_core::is_instruction(name.as_bytes())) {
        Some(name) => invalid!(
            "header '{}' has no effect here; a schedule takes an id, 'delay', 'at', 'every', 'cron', 'timezone', \
             'group', 'mode', 'jitter', 'count' and 'until'",
            name.escape_debug()
        ),
        None => Ok(()),
    }
}

pub(crate) fn no_route(exchange: &[u8], routing_key: &[u8]) -> Error {
    let (exchange, key) = (json::text(exchange), json::text(routing_key));
    let cause = match exchange.as_str() {
        "" => format!("there is no queue '{}'", key.escape_debug()),
        name => format!("no queue is bound to '{}' for routing key '{}'", name.escape_debug(), key.escape_debug()),
    };
    Error::Invalid(format!("{cause}; if there will be one in time, set 'mandatory' to false"))
}

impl Echo {
    fn check(&self, exchange: &str, id: &str) -> Result<()> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        if let Some(other) = self.id.as_ref().filter(|given| text(given) != id) {
            invalid!("'id' is {other}, but the path says '{}'; leave it out", id.escape_debug());
        }
        // A look-up, which has the size, names the exchange that its message came through.
        match self.exchange.as_deref().filter(|given| wire_name(given) != wire_name(exchange)) {
            Some(other) if self.payload_bytes.is_none() => {
                invalid!("'exchange' is {other:?}, but the path says '{}'; leave it out", exchange.escape_debug())
            }
            _ => Ok(()),
        }
    }
}

impl NewSchedule {
    /// The message with the headers that ask for this schedule.
    pub(crate) fn into_message(self, exchange: &str, id: &str) -> Result<(NewMessage, Progress)> {
        let Self { mut message, mut due, every, cron, options, echo, .. } = self;
        echo.check(exchange, id)?;
        if due.delay.is_none() {
            due.at = due.at.or(echo.due);
        }
        let progress = options.progress()?;
        let wanted = instructions(Some(id.into()), due, every, cron, options)?;
        check_properties(&message.properties)?;
        json::to_properties(&message.properties)?;
        let mut properties = message.properties.as_object().cloned().unwrap_or_default();
        let mut headers = properties.get("headers").and_then(Value::as_object).cloned().unwrap_or_default();
        headers.extend(wanted.map(|(name, value)| (name.into(), value)));
        properties.insert("headers".into(), headers.into());
        message.properties = properties.into();
        Ok((message, progress))
    }
}
