//! When a message is due beyond what its delay says: its jitter, and a repeat's next occurrence.

use duemq_calendar::{Cron, next_period};
use duemq_state::{ExchangeId, Repeat, Schedule, Series, Source, Span, Timer, TimerClock};

use crate::core::Core;
use crate::release::{DueTime, Holders, due_time};
use crate::timing::When;

/// A time of up to `most` that no client can foresee. Each `lot` gives another.
pub(crate) fn draw_jitter(core: &Core, lot: u64, most: Span) -> Span {
    // No schedule id starts with this byte, since it is not UTF-8.
    let mut input = [0xfe; 9];
    input[1..].copy_from_slice(&lot.to_le_bytes());
    Span(core.state.secret_hash(&input).minor % (most.0 + 1))
}

/// Makes a message later by a random time, the same for all its holders, but not later than its repeat may be.
pub(crate) fn add_jitter(core: &Core, most: Span, holders: &mut Holders, schedule: Option<&mut Schedule>) {
    let until = schedule.as_ref().and_then(|schedule| schedule.series.until).map_or(u64::MAX, u64::from);
    let room = holders.iter().map(|(_, when)| until.saturating_sub(when.epoch_ms(core.clock.epoch_ms()))).min();
    let Span(offset) = draw_jitter(core, core.state.next_serial(), Span(most.0.min(room.unwrap_or(0))));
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

/// When the occurrence after the one that `last` was for is due. Those that were missed are skipped.
fn next_time(core: &mut Core, exchange: ExchangeId, last: Timer, schedule: Schedule) -> Option<DueTime> {
    let (due, epoch_ms) = (last.key.major, core.clock.epoch_ms());
    let date = match (schedule.repeat?, last.clock) {
        (Repeat::Every { period }, TimerClock::Steady) => {
            return Some(DueTime(TimerClock::Steady, next_period(due, period.0, core.clock.now().0)));
        }
        (Repeat::Every { period }, TimerClock::System) => next_period(due, period.0, epoch_ms),
        (Repeat::Cron { expression, zone }, _) => {
            let Span(offset) = schedule.series.offset;
            Cron::stored(expression, zone).ok()?.next_after(epoch_ms.saturating_sub(offset))? + offset
        }
    };
    Some(due_time(core, exchange, When::At(date)))
}

/// For a paused repeat that is resumed and fired. It keeps the times that its `timer` stands for.
fn after_pause(core: &mut Core, exchange: ExchangeId, timer: Timer, schedule: Schedule) -> Option<DueTime> {
    match (timer.clock, timer.key.major) {
        (TimerClock::Steady, due) if due > core.clock.now().0 => Some(DueTime(TimerClock::Steady, due)),
        (TimerClock::System, due) if due > core.clock.epoch_ms() => Some(due_time(core, exchange, When::At(due))),
        _ => next_time(core, exchange, timer, schedule),
    }
}

/// What follows the message that has left `from` for the timer `last`, unless the repeat has ended.
pub(crate) fn next_occurrence<'a>(
    core: &mut Core,
    exchange: ExchangeId,
    from: Source,
    last: Timer,
    schedule: Schedule<'a>,
) -> Option<(DueTime, Schedule<'a>)> {
    let series = Series { sent: schedule.occurrence()?, ..schedule.series };
    let next = match from {
        // Firing a repeat ahead of its time adds a message, and shifts nothing.
        Source::Held { timer, .. } if !timer.is_paused => DueTime(timer.clock, timer.key.major),
        Source::Held { timer, .. } => after_pause(core, exchange, timer, schedule)?,
        _ => next_time(core, exchange, last, schedule)?,
    };
    let has_ended = series.count.is_some_and(|count| series.sent >= count.get())
        || series.until.is_some_and(|until| core.clock.epoch_ms_on(next.0, next.1) > until.get());
    (!has_ended).then_some((next, Schedule { series, ..schedule }))
}
