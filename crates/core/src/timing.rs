//! Reads what a publisher says about time: expiration, delay headers and schedule headers.

use std::borrow::Cow;

use duemq_calendar::{Cron, parse_rfc3339};
use duemq_fields::{Table, Value};

use crate::arguments::MOST_TTL_MS;
use crate::error::{Refusal, Result, quoted, refusal, refuse, shown};
use duemq_state::Span;
use duemq_state::{Repeat, Schedule};

/// 100 years.
const MOST_DELAY_MS: i64 = 36_525 * Span::DAY.0 as i64;
/// An epoch number below this is 1973 in milliseconds, so it was meant as seconds.
const LEAST_EPOCH_MS: i64 = 100_000_000_000;

/// A delay within ten years of the present epoch milliseconds was meant as a time.
const MISTAKEN_TIME_MS: u64 = 3653 * Span::DAY.0;

pub(crate) const DELAY: &str = "x-delay";
const DELIVERY_DELAY: &str = "x-opt-delivery-delay";
const DELIVERY_TIME: &str = "x-opt-delivery-time";
const SCHEDULE_PREFIX: &[u8] = b"x-schedule-";

/// When a message is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Now,
    After(Span),
    /// Epoch milliseconds.
    At(u64),
}

impl When {
    /// Reads a delay in milliseconds. `name` is for the error.
    pub fn from_delay(name: &str, value: Value, epoch_ms: u64) -> Result<Self> {
        match milliseconds(value) {
            Some(..=0) => Ok(Self::Now),
            Some(delay @ LEAST_EPOCH_MS..) if epoch_ms.abs_diff(delay as u64) <= MISTAKEN_TIME_MS => {
                Err(invalid(name, value, "this looks like an epoch time; a delay counts milliseconds from now"))
            }
            Some(delay @ ..=MOST_DELAY_MS) => Ok(Self::After(Span(delay as u64))),
            Some(_) => Err(invalid(name, value, "a delay may be 100 years at most")),
            None if value == Value::Void => Ok(Self::Now),
            None => Err(invalid(name, value, "expected a number of milliseconds")),
        }
    }

    /// Reads epoch milliseconds, an AMQP timestamp or RFC 3339 text.
    pub fn from_time(name: &str, value: Value, epoch_ms: u64) -> Result<Self> {
        let time = match (value, milliseconds(value)) {
            (Value::Timestamp(seconds), _) => Some(i64::try_from(seconds).unwrap_or(i64::MAX).saturating_mul(1000)),
            (_, Some(1..LEAST_EPOCH_MS)) => {
                return Err(invalid(name, value, "this looks like seconds; send epoch milliseconds"));
            }
            (_, number) => number.or_else(|| parse_rfc3339(text(value)?.trim())),
        };
        match time.map(|time| time.saturating_sub(epoch_ms as i64)) {
            Some(..=0) => Ok(Self::Now),
            Some(ahead @ ..=MOST_DELAY_MS) => Ok(Self::At(epoch_ms + ahead as u64)),
            Some(_) => Err(invalid(name, value, "a time may be 100 years ahead at most")),
            None => {
                Err(invalid(name, value, "expected epoch milliseconds, a timestamp or RFC 3339 text with an offset"))
            }
        }
    }
}

#[cold]
fn invalid(name: &str, value: Value, problem: impl std::fmt::Display) -> Refusal {
    refusal!(Invalid, "invalid {name} {}: {problem}", quoted(value))
}

fn text(value: Value<'_>) -> Option<&str> {
    match value {
        Value::Text(bytes) | Value::Bytes(bytes) => str::from_utf8(bytes).ok(),
        _ => None,
    }
}

/// A number in any of its forms, rounded up so that nothing is early.
#[inline]
fn milliseconds(value: Value) -> Option<i64> {
    let rounded_up = |number: f64| number.is_finite().then(|| number.ceil() as i64);
    value.as_integer().or_else(|| match value {
        Value::F32(number) => rounded_up(number.into()),
        Value::F64(number) => rounded_up(number),
        Value::Decimal { scale, value } => rounded_up(f64::from(value) / 10f64.powi(scale.into())),
        _ => rounded_up(text(value)?.trim().parse().ok()?),
    })
}

#[inline]
pub(crate) fn expiration(property: Option<&[u8]>) -> Result<Option<Span>> {
    let Some(raw) = property else { return Ok(None) };
    match str::from_utf8(raw).ok().and_then(|digits| digits.parse().ok()) {
        Some(ttl @ 0..=MOST_TTL_MS) => Ok(Some(Span(ttl as u64))),
        _ => Err(invalid(
            "expiration",
            Value::Text(raw),
            format_args!("expected whole milliseconds from 0 to {MOST_TTL_MS}"),
        )),
    }
}

/// Whether a header is an instruction to the broker, which must not act a second time.
#[inline]
pub fn is_instruction(name: &[u8]) -> bool {
    name == DELIVERY_DELAY.as_bytes() || name == DELIVERY_TIME.as_bytes() || name.starts_with(SCHEDULE_PREFIX)
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ScheduleAction {
    #[default]
    Replace,
    Keep,
    Cancel,
}

/// What the headers of one publish ask for.
#[derive(Default)]
pub(crate) struct Timing<'a> {
    /// Binds the exchange that the message is published to.
    pub when: Option<When>,
    /// Unread, because it means something only to a delayed exchange. `None` if `when` overrides it.
    pub delay: Option<Value<'a>>,
    pub id: Option<Cow<'a, str>>,
    pub action: ScheduleAction,
    pub repeat: Option<Repeat<'a>>,
    /// The first occurrence of `repeat`.
    pub first: Option<When>,
    pub has_instructions: bool,
}

impl<'a> Timing<'a> {
    #[inline]
    pub fn read(headers: Table<'a>, epoch_ms: u64) -> Result<Self> {
        let mut timing = Self::default();
        for (name, value) in headers.iter().filter(|(name, _)| name.starts_with(b"x-")) {
            if name == DELAY.as_bytes() {
                timing.delay.get_or_insert(value);
            }
            timing.has_instructions |= is_instruction(name);
        }
        if timing.has_instructions {
            timing.read_instructions(headers, epoch_ms)?;
        }
        Ok(timing)
    }

    pub fn schedule(&self) -> Option<Schedule<'_>> {
        Some(Schedule { id: self.id.as_deref()?, repeat: self.repeat })
    }

    fn read_instructions(&mut self, headers: Table<'a>, epoch_ms: u64) -> Result<()> {
        let [mut time, mut delay, mut id, mut mode, mut cancel, mut every, mut cron, mut zone] = [None; 8];
        let mut misspelt = None;
        for (name, value) in headers.iter().filter(|(_, value)| *value != Value::Void) {
            let slot = match name.strip_prefix(SCHEDULE_PREFIX) {
                None if name == DELIVERY_TIME.as_bytes() => &mut time,
                None if name == DELIVERY_DELAY.as_bytes() => &mut delay,
                None => {
                    misspelt = misspelt.or(name.starts_with(b"x-opt-delivery").then_some(name));
                    continue;
                }
                Some(b"id") => &mut id,
                Some(b"mode") => &mut mode,
                Some(b"cancel") => &mut cancel,
                Some(b"every") => &mut every,
                Some(b"cron") => &mut cron,
                Some(b"timezone") => &mut zone,
                Some(_) => refuse!(
                    Invalid,
                    "unknown header '{}'; x-schedule- goes on with id, mode, cancel, every, cron or timezone",
                    shown(name)
                ),
            };
            slot.get_or_insert(value);
        }
        if let Some(cancel) = cancel {
            self.id = Some(schedule_id("x-schedule-cancel", cancel)?);
            self.action = ScheduleAction::Cancel;
            return Ok(());
        }
        // It would take the pending message's place, and be due at once.
        if let Some(name) = misspelt.filter(|_| id.is_some() && time.or(delay).is_none()) {
            refuse!(Invalid, "unknown header '{}'; there are {DELIVERY_DELAY} and {DELIVERY_TIME}", shown(name));
        }
        let delay = delay.map(|value| When::from_delay(DELIVERY_DELAY, value, epoch_ms)).transpose()?;
        self.when = time.map(|value| When::from_time(DELIVERY_TIME, value, epoch_ms)).transpose()?.or(delay);
        self.delay = self.delay.filter(|_| self.when.is_none());
        self.id = id.map(|value| schedule_id("x-schedule-id", value)).transpose()?;
        self.action = match mode.map(|value| (value, text(value))) {
            None | Some((_, Some("replace"))) => ScheduleAction::Replace,
            Some((_, Some("keep"))) => ScheduleAction::Keep,
            Some((value, _)) => return Err(invalid("x-schedule-mode", value, "expected replace or keep")),
        };
        (self.repeat, self.first) = read_repeat(every, cron, zone, epoch_ms)?.unzip();
        let needs_id =
            [("every", every), ("cron", cron), ("mode", mode.filter(|_| self.action == ScheduleAction::Keep))];
        match needs_id.into_iter().find_map(|(name, value)| Some((name, value?))).filter(|_| self.id.is_none()) {
            Some((name, value)) => Err(invalid(&format!("x-schedule-{name}"), value, "it needs an x-schedule-id")),
            None => Ok(()),
        }
    }
}

fn schedule_id<'a>(name: &str, value: Value<'a>) -> Result<Cow<'a, str>> {
    let digits = value.as_integer().map(|number| Cow::Owned(number.to_string()));
    let id = digits.or(text(value).filter(|id| (1..=255).contains(&id.len())).map(Cow::Borrowed));
    id.ok_or_else(|| invalid(name, value, "expected an integer or UTF-8 text of 1 to 255 bytes"))
}

fn read_repeat<'a>(
    every: Option<Value<'a>>,
    cron: Option<Value<'a>>,
    zone: Option<Value<'a>>,
    epoch_ms: u64,
) -> Result<Option<(Repeat<'a>, When)>> {
    const EVERY: &str = "x-schedule-every";
    const CRON: &str = "x-schedule-cron";
    const ZONE: &str = "x-schedule-timezone";
    match (every, cron, zone) {
        (None, None, None) => Ok(None),
        (Some(every), Some(_), _) => Err(invalid(EVERY, every, "it cannot be combined with x-schedule-cron")),
        (_, None, Some(zone)) => Err(invalid(ZONE, zone, "it needs an x-schedule-cron")),
        (Some(every), None, None) => match When::from_delay(EVERY, every, epoch_ms)? {
            first @ When::After(period) => Ok(Some((Repeat::Every { period }, first))),
            _ => Err(invalid(EVERY, every, "expected 1 millisecond or more")),
        },
        (None, Some(cron), zone_value) => {
            let read = |name, value| text(value).ok_or_else(|| invalid(name, value, "expected text"));
            let (expression, zone) = (read(CRON, cron)?, zone_value.map(|zone| read(ZONE, zone)).transpose()?);
            let calendar = Cron::parse(expression, zone).map_err(|error| {
                let name = if Cron::parse(expression, None).is_ok() { ZONE } else { CRON };
                refusal!(Invalid, "invalid {name}: {error}")
            })?;
            let first = calendar.next_after(epoch_ms).ok_or_else(|| invalid(CRON, cron, "it never fires again"))?;
            Ok(Some((Repeat::Cron { expression, zone }, When::At(first))))
        }
    }
}
