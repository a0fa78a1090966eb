//! Reads what a publisher says about time: expiration, delay headers and schedule headers.

use std::borrow::Cow;
use std::num::NonZeroU64;

use duemq_calendar::{Cron, parse_rfc3339};
use duemq_fields::{Table, Value};

use crate::arguments::MOST_TTL_MS;
use crate::error::{Refusal, Result, quoted, refusal, refuse, shown};
use duemq_state::Span;
use duemq_state::{Repeat, Schedule, Series};

/// 100 years.
const MOST_DELAY_MS: i64 = 36_525 * Span::DAY.0 as i64;
/// An epoch number below this is 1973 in milliseconds, so it was meant as seconds.
const LEAST_EPOCH_MS: i64 = 100_000_000_000;

/// A delay within ten years of the present epoch milliseconds was meant as a time.
const MISTAKEN_TIME_MS: u64 = 3653 * Span::DAY.0;

pub(crate) const DELAY: &str = "x-delay";
const DELIVERY_DELAY: &str = "x-opt-delivery-delay";
const DELIVERY_TIME: &str = "x-opt-delivery-time";
const DELIVERY_JITTER: &str = "x-opt-delivery-jitter";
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
        let time = epoch_time(name, value, epoch_ms)?;
        Ok(if time > epoch_ms { Self::At(time) } else { Self::Now })
    }

    /// In epoch milliseconds, given those of the present.
    pub(crate) fn epoch_ms(self, now: u64) -> u64 {
        match self {
            Self::Now => now,
            Self::After(delay) => now + delay.0,
            Self::At(date) => date,
        }
    }
}

fn epoch_time(name: &str, value: Value, epoch_ms: u64) -> Result<u64> {
    let time = match (value, milliseconds(value)) {
        (Value::Timestamp(seconds), _) => Some(i64::try_from(seconds).unwrap_or(i64::MAX).saturating_mul(1000)),
        (_, Some(1..LEAST_EPOCH_MS)) => {
            return Err(invalid(name, value, "this looks like seconds; send epoch milliseconds"));
        }
        (_, number) => number.or_else(|| parse_rfc3339(text(value)?.trim())),
    };
    match time {
        Some(time) if time.saturating_sub(epoch_ms as i64) <= MOST_DELAY_MS => Ok(time.max(0) as u64),
        Some(_) => Err(invalid(name, value, "a time may be 100 years ahead at most")),
        None => Err(invalid(name, value, "expected epoch milliseconds, a timestamp or RFC 3339 text with an offset")),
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

/// A number in any form but that of an integer.
fn real_number(value: Value) -> Option<f64> {
    let number = match value {
        Value::F32(number) => number.into(),
        Value::F64(number) => number,
        Value::Decimal { scale, value } => f64::from(value) / 10f64.powi(scale.into()),
        _ => text(value)?.trim().parse().ok()?,
    };
    number.is_finite().then_some(number)
}

/// A number in any of its forms, rounded up so that nothing is early.
#[inline]
fn milliseconds(value: Value) -> Option<i64> {
    value.as_integer().or_else(|| Some(real_number(value)?.ceil() as i64))
}

fn whole_number(value: Value) -> Option<u64> {
    value.as_integer().or_else(|| Some(real_number(value).filter(|it| it.fract() == 0.0)? as i64))?.try_into().ok()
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
    [DELIVERY_DELAY, DELIVERY_TIME, DELIVERY_JITTER].iter().any(|own| name == own.as_bytes())
        || name.starts_with(SCHEDULE_PREFIX)
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum ScheduleAction {
    #[default]
    Replace,
    Keep,
    Once,
    Cancel,
    CancelGroup,
}

impl ScheduleAction {
    /// Whether a pending message with the id stays, and the new one is dropped.
    #[inline]
    pub fn keeps(self) -> bool {
        matches!(self, Self::Keep | Self::Once)
    }

    #[inline]
    pub fn cancels(self) -> bool {
        matches!(self, Self::Cancel | Self::CancelGroup)
    }
}

/// What a schedule brings along when it was looked up or exported before. No header says it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub is_paused: bool,
    /// Which of a repeat's messages is the next.
    pub occurrence: Option<NonZeroU64>,
    /// The jitter that was drawn for a cron expression.
    pub jitter_offset: Option<Span>,
}

/// The headers that are instructions, unread. Of several with one name, the first counts.
#[derive(Default)]
struct Instructions<'a> {
    time: Option<Value<'a>>,
    delay: Option<Value<'a>>,
    jitter: Option<Value<'a>>,
    id: Option<Value<'a>>,
    mode: Option<Value<'a>>,
    group: Option<Value<'a>>,
    cancel: Option<Value<'a>>,
    cancel_group: Option<Value<'a>>,
    every: Option<Value<'a>>,
    cron: Option<Value<'a>>,
    zone: Option<Value<'a>>,
    count: Option<Value<'a>>,
    until: Option<Value<'a>>,
    /// The name of one that looks like a delay.
    misspelt: Option<&'a [u8]>,
}

impl<'a> Instructions<'a> {
    #[inline]
    fn gather(&mut self, headers: Table<'a>) -> Result<()> {
        for (name, value) in headers.iter().filter(|(_, value)| *value != Value::Void) {
            let slot = match name.strip_prefix(SCHEDULE_PREFIX) {
                None if name == DELIVERY_TIME.as_bytes() => &mut self.time,
                None if name == DELIVERY_DELAY.as_bytes() => &mut self.delay,
                None if name == DELIVERY_JITTER.as_bytes() => &mut self.jitter,
                None => {
                    self.misspelt = self.misspelt.or(name.starts_with(b"x-opt-delivery").then_some(name));
                    continue;
                }
                Some(b"id") => &mut self.id,
                Some(b"mode") => &mut self.mode,
                Some(b"group") => &mut self.group,
                Some(b"cancel") => &mut self.cancel,
                Some(b"cancel-group") => &mut self.cancel_group,
                Some(b"every") => &mut self.every,
                Some(b"cron") => &mut self.cron,
                Some(b"timezone") => &mut self.zone,
                Some(b"count") => &mut self.count,
                Some(b"until") => &mut self.until,
                Some(_) => refuse!(
                    Invalid,
                    "unknown header '{}'; x-schedule- goes on with id, mode, group, cancel, cancel-group, every, cron, \
                     timezone, count or until",
                    shown(name)
                ),
            };
            slot.get_or_insert(value);
        }
        Ok(())
    }

    /// Where a repeat ends. `first` is when it begins.
    fn read_series(&self, first: Option<When>, epoch_ms: u64) -> Result<Series> {
        const COUNT: &str = "x-schedule-count";
        const UNTIL: &str = "x-schedule-until";
        let Some((name, value)) = self.count.map(|it| (COUNT, it)).or(self.until.map(|it| (UNTIL, it))) else {
            return Ok(Series::default());
        };
        let first = first.ok_or_else(|| invalid(name, value, "it needs an x-schedule-every or an x-schedule-cron"))?;
        let count = self.count.map(|value| {
            let count = whole_number(value).and_then(NonZeroU64::new);
            count.ok_or_else(|| invalid(COUNT, value, "expected a whole number of 1 or more"))
        });
        let until = self.until.map(|value| {
            // A first occurrence that is overdue is released, however late that is.
            let first = self.time.map_or(Ok(first.epoch_ms(epoch_ms)), |it| epoch_time(DELIVERY_TIME, it, epoch_ms))?;
            let until = NonZeroU64::new(epoch_time(UNTIL, value, epoch_ms)?).filter(|until| until.get() >= first);
            until.ok_or_else(|| invalid(UNTIL, value, "it is before the first occurrence"))
        });
        Ok(Series { count: count.transpose()?, until: until.transpose()?, ..Series::default() })
    }
}

/// What the headers of one publish ask for.
#[derive(Default)]
pub(crate) struct Timing<'a> {
    /// Binds the exchange that the message is published to.
    pub when: Option<When>,
    /// Unread, because it means something only to a delayed exchange. `None` if `when` overrides it.
    pub delay: Option<Value<'a>>,
    pub id: Option<Cow<'a, str>>,
    /// The one that it joins, or cancels.
    pub group: Option<Cow<'a, str>>,
    pub action: ScheduleAction,
    pub repeat: Option<Repeat<'a>>,
    /// The first occurrence of `repeat`.
    pub first: Option<When>,
    pub series: Series,
    pub jitter: Span,
    pub is_paused: bool,
    pub has_instructions: bool,
}

impl<'a> Timing<'a> {
    /// `is_delayed` says whether they come to an exchange that reads `x-delay`.
    #[inline]
    pub fn read(headers: Table<'a>, epoch_ms: u64, is_delayed: bool) -> Result<Self> {
        let mut timing = Self::default();
        for (name, value) in headers.iter().filter(|(name, _)| name.starts_with(b"x-")) {
            if name == DELAY.as_bytes() {
                timing.delay.get_or_insert(value);
            }
            timing.has_instructions |= is_instruction(name);
        }
        if timing.has_instructions {
            timing.read_instructions(headers, epoch_ms, is_delayed)?;
        }
        Ok(timing)
    }

    pub fn schedule(&self) -> Option<Schedule<'_>> {
        let (group, series) = (self.group.as_deref(), self.series);
        Some(Schedule { id: self.id.as_deref()?, repeat: self.repeat, group, series })
    }

    pub fn take_up(&mut self, Progress { is_paused, occurrence, jitter_offset }: Progress) -> Result<()> {
        if is_paused && self.id.is_none() {
            refuse!(Invalid, "invalid paused 'true': it needs an id");
        }
        if let Some(it) =
            occurrence.filter(|it| self.repeat.is_none() || self.series.count.is_some_and(|count| *it > count))
        {
            refuse!(Invalid, "invalid occurrence '{it}': it needs a repeat, and cannot be above its count");
        }
        let is_cron = matches!(self.repeat, Some(Repeat::Cron { .. }));
        if let Some(Span(it)) =
            jitter_offset.filter(|it| !is_cron || self.jitter != Span::ZERO || it.0 > MOST_DELAY_MS as u64)
        {
            refuse!(
                Invalid,
                "invalid jitter_offset '{it}': it needs a cron expression and no jitter, and may be 100 years at most"
            );
        }
        self.is_paused = is_paused;
        self.series.sent = occurrence.map_or(0, |occurrence| occurrence.get() - 1);
        self.series.offset = jitter_offset.unwrap_or_default();
        if let Some(When::At(first)) = &mut self.first {
            *first = (*first + self.series.offset.0).min(self.series.until.map_or(u64::MAX, u64::from));
        }
        Ok(())
    }

    /// Makes a delivery time that has passed mean that time, and not now, so that the message is held.
    pub fn hold_if_overdue(&mut self, headers: Table, epoch_ms: u64) {
        let time = headers.get(DELIVERY_TIME).and_then(|value| epoch_time(DELIVERY_TIME, value, epoch_ms).ok());
        if let (Some(When::Now), Some(time @ 1..)) = (self.when, time) {
            self.when = Some(When::At(time));
        }
    }

    fn read_instructions(&mut self, headers: Table<'a>, epoch_ms: u64, is_delayed: bool) -> Result<()> {
        let mut given = Instructions::default();
        given.gather(headers)?;
        if given.cancel.or(given.cancel_group).is_some() {
            return self.read_cancel(&given);
        }
        // It would take the pending message's place, and be due at once.
        if let Some(name) = given.misspelt.filter(|_| given.id.is_some() && given.time.or(given.delay).is_none()) {
            refuse!(Invalid, "unknown header '{}'; there are {DELIVERY_DELAY} and {DELIVERY_TIME}", shown(name));
        }
        let delay = given.delay.map(|value| When::from_delay(DELIVERY_DELAY, value, epoch_ms)).transpose()?;
        self.when = given.time.map(|value| When::from_time(DELIVERY_TIME, value, epoch_ms)).transpose()?.or(delay);
        self.delay = self.delay.filter(|_| self.when.is_none());
        self.jitter = given.jitter.map(|value| read_jitter(value, epoch_ms)).transpose()?.unwrap_or_default();
        self.id = given.id.map(|value| schedule_name("x-schedule-id", value)).transpose()?;
        self.group = given.group.map(|value| schedule_name("x-schedule-group", value)).transpose()?;
        self.action = match given.mode.map(|value| (value, text(value))) {
            None | Some((_, Some("replace"))) => ScheduleAction::Replace,
            Some((_, Some("keep"))) => ScheduleAction::Keep,
            Some((_, Some("once"))) => ScheduleAction::Once,
            Some((value, _)) => return Err(invalid("x-schedule-mode", value, "expected replace, keep or once")),
        };
        (self.repeat, self.first) = read_repeat(given.every, given.cron, given.zone, epoch_ms)?.unzip();
        let delay = self.delay.filter(|_| is_delayed && given.until.is_some());
        let asked = delay.map(|value| When::from_delay(DELAY, value, epoch_ms)).transpose()?.or(self.when);
        self.series = given.read_series(self.first.map(|first| asked.unwrap_or(first)), epoch_ms)?;
        if self.id.is_some() {
            return Ok(());
        }
        let mode = given.mode.filter(|_| self.action.keeps());
        let needs_id = [("every", given.every), ("cron", given.cron), ("mode", mode), ("group", given.group)];
        match needs_id.into_iter().find_map(|(name, value)| Some((name, value?))) {
            Some((name, value)) => Err(invalid(&format!("x-schedule-{name}"), value, "it needs an x-schedule-id")),
            None => Ok(()),
        }
    }

    fn read_cancel(&mut self, given: &Instructions<'a>) -> Result<()> {
        const GROUP: &str = "x-schedule-cancel-group";
        if let Some(group) = given.cancel.and(given.cancel_group) {
            return Err(invalid(GROUP, group, "it cannot be combined with x-schedule-cancel"));
        }
        self.id = given.cancel.map(|value| schedule_name("x-schedule-cancel", value)).transpose()?;
        self.group = given.cancel_group.map(|value| schedule_name(GROUP, value)).transpose()?;
        self.action = if self.id.is_some() { ScheduleAction::Cancel } else { ScheduleAction::CancelGroup };
        Ok(())
    }
}

/// An id or a group.
pub(crate) fn schedule_name<'a>(name: &str, value: Value<'a>) -> Result<Cow<'a, str>> {
    let digits = value.as_integer().map(|number| Cow::Owned(number.to_string()));
    let id = digits.or(text(value).filter(|id| (1..=255).contains(&id.len())).map(Cow::Borrowed));
    id.ok_or_else(|| invalid(name, value, "expected an integer or UTF-8 text of 1 to 255 bytes"))
}

fn read_jitter(value: Value, epoch_ms: u64) -> Result<Span> {
    match When::from_delay(DELIVERY_JITTER, value, epoch_ms)? {
        When::After(most) => Ok(most),
        _ if milliseconds(value) == Some(0) => Ok(Span::ZERO),
        _ => Err(invalid(DELIVERY_JITTER, value, "expected 0 milliseconds or more")),
    }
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
