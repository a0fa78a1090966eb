//! When a message is due beyond what its delay says: its jitter, and a repeat's next occurrence.

use duemq_calendar::{Cron, next_period};
use duemq_state::{ExchangeId, Repeat, Schedule, Series, Span, Timer, TimerClock};

use crate::core::Core;
use crate::release::{DueTime, Holders, due_time};
use crate::timing::When;

/// Makes a message later by a random time, the same for all its holders, but not later than its repeat may be.
pub(crate) fn add_jitter(core: &Core, most: Span, holders: &mut Holders, schedule: Option<&mut Schedule>) {
    let until = schedule.as_ref().and_then(|schedule| schedule.series.until).map_or(u64::MAX, u64::from);
    let room = holders.iter().map(|(_, when)| until.saturating_sub(when.epoch_ms(core.clock.epoch_ms()))).min();
    // No schedule id starts with this byte, since it is not UTF-8.
    let mut input = [0xfe; 9];
    input[1..].copy_from_slice(&core.state.next_serial().to_le_bytes());
    let offset = core.state.secret_hash(&input).minor % (most.0.min(room.unwrap_or(0)) + 1);
    for (_, when) in holders {
        *when = match *when {
            When::Now => When::After(Span(offset)),
            When::After(delay) => When::After(Span(delay.0 + offset)),
            When::At(date) => When::At(date + offset),
        };
    }
    // A period counts from the last due time, and so keeps the offset by itself.
    if let Some(Schedule { repeat: Some(Repeat::Cron { .. }), series, .. }) = schedule {
        series.offset = Span(offset);
    }
}

/// What follows the occurrence that `last` was for, unless the repeat has ended. Those that were missed are skipped.
pub(crate) fn next_occurrence<'a>(
    core: &mut Core,
    exchange: ExchangeId,
    last: Timer,
    schedule: Schedule<'a>,
) -> Option<(DueTime, Schedule<'a>)> {
    let (repeat, series) = (schedule.repeat?, Series { sent: schedule.occurrence()?, ..schedule.series });
    let (due, epoch_ms) = (last.key.major, core.clock.epoch_ms());
    let date = match (repeat, last.clock) {
        (Repeat::Every { period }, TimerClock::Steady) => Err(next_period(due, period.0, core.clock.now().0)),
        (Repeat::Every { period }, TimerClock::System) => Ok(next_period(due, period.0, epoch_ms)),
        (Repeat::Cron { expression, zone }, _) => {
            let Span(offset) = series.offset;
            Ok(Cron::stored(expression, zone).ok()?.next_after(epoch_ms.saturating_sub(offset))? + offset)
        }
    };
    let next =
        date.map_or_else(|moment| DueTime(TimerClock::Steady, moment), |date| due_time(core, exchange, When::At(date)));
    let has_ended = series.count.is_some_and(|count| series.sent >= count.get())
        || series.until.is_some_and(|until| core.clock.epoch_ms_on(next.0, next.1) > until.get());
    (!has_ended).then_some((next, Schedule { series, ..schedule }))
}
