//! When a recurring or dated message falls due.
//!
//! Nothing here reads a clock or a file: instants come in as epoch milliseconds, and the time zone database is
//! compiled in, so every host gives the same answers.

mod cron;
mod expression;
mod zone;

use std::time::Duration;

pub use cron::{Cron, CronError};
pub use zone::{LocalTimeError, local_time, parse_local_time};

/// How much of a refused value an error repeats, so that its reason still fits in an AMQP reply text.
const QUOTED_CHARS: usize = 64;

/// The first of `due_ms`, `due_ms + every_ms`, `due_ms + 2 * every_ms`, ... that is strictly after `now_ms`.
///
/// Counting from the due time keeps lateness from adding up, and skips the periods that were missed. A period of 0
/// counts as 1, and the result saturates at `u64::MAX`.
pub fn next_period(due_ms: u64, every_ms: u64, now_ms: u64) -> u64 {
    let Some(late_ms) = now_ms.checked_sub(due_ms) else { return due_ms };
    let every_ms = every_ms.max(1);
    now_ms.saturating_add(every_ms - late_ms % every_ms)
}

/// Epoch milliseconds of a text such as `2030-01-01T09:00:00+01:00`, rounded up so that nothing acts early.
///
/// `None` if the text is not a date and time with `Z` or an offset. Space around it is ignored.
pub fn parse_rfc3339(text: &str) -> Option<i64> {
    rounded_up(text.trim().parse().ok()?)
}

fn rounded_up(instant: jiff::Timestamp) -> Option<i64> {
    const NANOS_PER_MS: i128 = 1_000_000;
    (instant.as_nanosecond() + NANOS_PER_MS - 1).div_euclid(NANOS_PER_MS).try_into().ok()
}

/// The length of a text such as `90s`, `0.5s`, `1h 30min` or `2d`.
///
/// `None` if it is negative, has no unit, or has months or years, whose length varies. Space around it is ignored.
/// A comma before a digit is refused too, since `1,500s` is a thousand times longer to some readers than to others.
pub fn parse_duration(text: &str) -> Option<Duration> {
    if text.split(',').skip(1).any(|rest| rest.starts_with(|it: char| it.is_ascii_digit())) {
        return None;
    }
    let span: jiff::Span = text.trim().parse().ok()?;
    span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

/// Like [`parse_duration`], in milliseconds, rounded up so that nothing acts early.
pub fn parse_milliseconds(text: &str) -> Option<u64> {
    parse_duration(text)?.as_nanos().div_ceil(1_000_000).try_into().ok()
}

fn shortened(value: &str) -> String {
    match value.char_indices().nth(QUOTED_CHARS) {
        Some((end, _)) => format!("{}...", &value[..end]),
        None => value.to_owned(),
    }
}
