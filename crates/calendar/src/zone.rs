//! From the wall clock of a time zone to instants.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone, TimeZoneDatabase};

use crate::{rounded_up, shortened};

/// Why a local time was refused. Long values are cut short.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LocalTimeError {
    #[error("{text:?} is not a local time: write it as 2030-01-31 09:00, without an offset")]
    Invalid { text: String },
    #[error("unknown time zone {zone:?}: use an IANA name such as Europe/Berlin")]
    UnknownZone { zone: String },
}

/// Epoch milliseconds of a text such as `2030-01-31 09:00` in an IANA zone, rounded up so that nothing acts early.
///
/// A time that a clock change skips stands for the end of the gap, and one that it repeats for its first pass.
pub fn parse_local_time(text: &str, zone: &str) -> Result<i64, LocalTimeError> {
    let zone = find(zone).ok_or_else(|| LocalTimeError::UnknownZone { zone: shortened(zone) })?;
    // Read as a wall-clock time, a text would lose its own offset or zone, and digits alone would be a date.
    let is_local = crate::parse_rfc3339(text).is_none() && !text.contains('[') && text.contains('-');
    let time = text.trim().parse().ok().filter(|_| is_local);
    let instant = time.and_then(|time| first_reached(&zone, time)).and_then(rounded_up);
    instant.ok_or_else(|| LocalTimeError::Invalid { text: shortened(text) })
}

/// What the wall clock of a zone shows at an instant.
pub fn local_time(epoch_ms: u64, zone: &str) -> Option<DateTime> {
    Some(find(zone)?.to_datetime(Timestamp::from_millisecond(epoch_ms.try_into().ok()?).ok()?))
}

pub(crate) fn find(name: &str) -> Option<TimeZone> {
    TimeZoneDatabase::bundled().get(name.trim()).ok().filter(|zone| !zone.is_unknown())
}

/// The first instant at which the wall clock shows `time` or has jumped over it.
pub(crate) fn first_reached(zone: &TimeZone, time: DateTime) -> Option<Timestamp> {
    let candidates = zone.to_ambiguous_timestamp(time);
    let skipped = matches!(candidates.offset(), AmbiguousOffset::Gap { .. });
    let earlier = candidates.earlier().ok()?;
    if skipped { zone.following(earlier).next().map(|change| change.timestamp()) } else { Some(earlier) }
}
