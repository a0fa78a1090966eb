//! Cron expressions in a time zone.
//!
//! `croner` finds the next matching wall-clock time. Turning that into an instant is done here, because `croner`
//! drops a skipped time when the gap ends on a day that the expression does not match.

use croner::parser::{CronParser, Seconds, Year};
use jiff::civil::{self, DateTime};
use jiff::tz::{AmbiguousOffset, TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp};

/// Enough to list every second, minute, hour, day, month and weekday one by one.
const MAX_EXPRESSION_BYTES: usize = 1024;

/// How much of a refused value an error repeats, so that its reason still fits in an AMQP reply text.
const QUOTED_CHARS: usize = 64;

/// Where the search for proof that an expression fires begins. `croner` gives up at its last year, and the thirty
/// years before that hold every kind of year, so starting here is both complete and short.
const PROOF_START: DateTime = civil::datetime(croner::YEAR_UPPER_LIMIT as i16 - 30, 1, 1, 0, 0, 0, 0);

const SECOND: SignedDuration = SignedDuration::from_secs(1);

/// Why a cron schedule was refused. Long values are cut short.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CronError {
    #[error("invalid cron expression {expression:?}: {reason}")]
    Invalid { expression: String, reason: String },
    #[error("cron expression {expression:?} never fires: no date has that day, month and weekday")]
    NeverFires { expression: String },
    #[error("unknown time zone {zone:?}: use an IANA name such as Europe/Berlin")]
    UnknownZone { zone: String },
}

/// A cron expression that is known to fire, and the zone whose wall clock it follows.
#[derive(Clone, Debug)]
pub struct Cron {
    pattern: croner::Cron,
    zone: TimeZone,
}

impl Cron {
    /// Reads `[second] minute hour day month weekday` in an IANA zone, UTC if there is none.
    pub fn parse(expression: &str, zone: Option<&str>) -> Result<Cron, CronError> {
        let pattern = parse_pattern(expression)
            .map_err(|reason| CronError::Invalid { expression: shortened(expression), reason })?;
        if pattern.find_next_occurrence(&PROOF_START, true).is_err() {
            return Err(CronError::NeverFires { expression: shortened(expression) });
        }
        Ok(Cron { pattern, zone: zone.map_or(Ok(TimeZone::UTC), find_zone)? })
    }

    /// The first occurrence strictly after `epoch_ms`, or `None` past the year 5000.
    ///
    /// Times that a clock change skips fire once, together, at the end of the gap. A time that it repeats fires on
    /// its first pass only.
    pub fn next_after(&self, epoch_ms: u64) -> Option<u64> {
        let now = Timestamp::from_second((epoch_ms / 1000).try_into().ok()?).ok()?;
        let next = self.pattern.find_next_occurrence(&self.latest_reading(now)?, false).ok()?;
        self.first_reached(next)?.as_millisecond().try_into().ok()
    }

    /// The latest time that the wall clock has shown up to `now`. Just after it was set back, that is not its
    /// present reading.
    fn latest_reading(&self, now: Timestamp) -> Option<DateTime> {
        let reading = self.zone.to_datetime(now);
        let Some(change) = self.zone.preceding(now.checked_add(SECOND).ok()?).next() else { return Some(reading) };
        Some(reading.max(self.zone.to_datetime(change.timestamp().checked_sub(SECOND).ok()?)))
    }

    /// The first instant at which the wall clock shows `time` or has jumped over it.
    fn first_reached(&self, time: DateTime) -> Option<Timestamp> {
        let candidates = self.zone.to_ambiguous_timestamp(time);
        let skipped = matches!(candidates.offset(), AmbiguousOffset::Gap { .. });
        let earlier = candidates.earlier().ok()?;
        if skipped { self.zone.following(earlier).next().map(|change| change.timestamp()) } else { Some(earlier) }
    }
}

fn parse_pattern(expression: &str) -> Result<croner::Cron, String> {
    if expression.len() > MAX_EXPRESSION_BYTES {
        return Err(format!("it is longer than {MAX_EXPRESSION_BYTES} bytes"));
    }
    let fields = expression.split_whitespace().count();
    if !(5..=6).contains(&fields) {
        return Err(format!("give 5 or 6 fields ([second] minute hour day month weekday), not {fields}"));
    }
    // Sloppy ranges are steps such as `0/15`, which Spring and Quartz users write.
    let parser = CronParser::builder().seconds(Seconds::Optional).year(Year::Disallowed).sloppy_ranges(true).build();
    parser.parse(expression).map_err(|error| error.to_string())
}

fn find_zone(name: &str) -> Result<TimeZone, CronError> {
    let zone = TimeZoneDatabase::bundled().get(name.trim()).ok().filter(|zone| !zone.is_unknown());
    zone.ok_or_else(|| CronError::UnknownZone { zone: shortened(name) })
}

fn shortened(value: &str) -> String {
    match value.char_indices().nth(QUOTED_CHARS) {
        Some((end, _)) => format!("{}...", &value[..end]),
        None => value.to_owned(),
    }
}
