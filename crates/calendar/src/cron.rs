//! Cron expressions in a time zone.
//!
//! The expression gives the next matching wall-clock time. Turning that into an instant is done here, because `croner`
//! drops a skipped time when the gap ends on a day that the expression does not match.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::expression::{Expression, Fields};
use crate::{shortened, zone};

const SECOND: SignedDuration = SignedDuration::from_secs(1);
/// No clock was ever set back by more.
const LONGEST_REPEAT: SignedDuration = SignedDuration::from_hours(24);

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

/// A cron expression that some date matches, and the zone whose wall clock it follows.
#[derive(Clone, Debug)]
pub struct Cron {
    expression: Expression,
    zone: TimeZone,
}

impl Cron {
    /// Reads `[second] minute hour day month weekday [year]`, or a nickname such as `@daily`, in an IANA zone,
    /// UTC if there is none. A form on which Unix cron, Spring and Quartz disagree is refused.
    pub fn parse(expression: &str, zone: Option<&str>) -> Result<Cron, CronError> {
        let fields = Fields::split(expression).map_err(invalid(expression))?;
        fields.check_years().map_err(invalid(expression))?;
        let cron = Self::stored(expression, zone)?;
        fields.check_unambiguous().map_err(invalid(expression))?;
        fields.has_a_date().then_some(cron).ok_or_else(|| CronError::NeverFires { expression: shortened(expression) })
    }

    /// Reads the expression of a pending schedule, which goes on firing even if it would be refused as a new one.
    pub fn stored(expression: &str, zone: Option<&str>) -> Result<Cron, CronError> {
        let find = |name| zone::find(name).ok_or_else(|| CronError::UnknownZone { zone: shortened(name) });
        Ok(Cron {
            expression: Fields::split(expression)
                .and_then(|fields| fields.expression())
                .map_err(invalid(expression))?,
            zone: zone.map_or(Ok(TimeZone::UTC), find)?,
        })
    }

    /// The first occurrence strictly after `epoch_ms`, or `None` past the expression's last year or the year 5000.
    ///
    /// Times that a clock change skips fire once, together, at the end of the gap. A time that it repeats fires on
    /// its first pass only, unless the expression fires in every hour.
    pub fn next_after(&self, epoch_ms: u64) -> Option<u64> {
        let now = Timestamp::from_second((epoch_ms / 1000).try_into().ok()?).ok()?;
        let next = self.expression.next_after(self.latest_reading(now)?);
        let first_pass = next.and_then(|time| zone::first_reached(&self.zone, time));
        first_pass.into_iter().chain(self.after_nearby_change(now)).min()?.as_millisecond().try_into().ok()
    }

    /// For an expression that fires in every hour: the next match on the clock as a change near `now` sets it.
    fn after_nearby_change(&self, now: Timestamp) -> Option<Timestamp> {
        let change = self.zone.following(now.checked_sub(LONGEST_REPEAT).ok()?).next()?;
        if change.timestamp().duration_since(now) > LONGEST_REPEAT || !self.expression.has_every_hour() {
            return None;
        }
        let from = now.max(change.timestamp().checked_sub(SECOND).ok()?);
        let time = self.expression.next_after(change.offset().to_datetime(from))?;
        change.offset().to_timestamp(time).ok().filter(|instant| self.zone.to_datetime(*instant) == time)
    }

    /// The latest time that the wall clock has shown up to `now`. Just after it was set back, that is not its
    /// present reading.
    fn latest_reading(&self, now: Timestamp) -> Option<DateTime> {
        let reading = self.zone.to_datetime(now);
        let Some(change) = self.zone.preceding(now.checked_add(SECOND).ok()?).next() else { return Some(reading) };
        Some(reading.max(self.zone.to_datetime(change.timestamp().checked_sub(SECOND).ok()?)))
    }
}

fn invalid(expression: &str) -> impl Fn(String) -> CronError {
    |reason| CronError::Invalid { expression: shortened(expression), reason }
}
