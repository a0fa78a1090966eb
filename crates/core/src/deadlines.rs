//! The slice of each turn that acts on deadlines, in due order across queues and exchanges.

use duemq_state::{ExchangeId, Moment, QueueId};
use duemq_store::{Cold, ReadId};

use crate::core::Core;
use crate::timers::{Sleeper, Until, until};
use crate::work::{Budget, TURN_STEPS, steps};
use crate::{expiry, release};

/// While behind, this many of the sleepers that fell due last still get a small slice in each turn.
const LATEST_SLEEPERS: usize = 16;
/// While one waits for the disk, this many of those behind it start their own reads in each turn.
const SLEEPERS_AHEAD: usize = 32;

pub(crate) fn act(core: &mut Core) {
    if !core.timers_may_run() {
        return;
    }
    let now = core.clock.now();
    wake_earliest(core, now);
    match core.timers.barrier(now) {
        Some(barrier) => {
            let behind = core.timers.queue.due(now).filter(|place| *place > barrier).take(SLEEPERS_AHEAD);
            for (_, sleeper) in behind.collect::<Vec<_>>() {
                wake(core, sleeper, (barrier.0, 0), &mut Budget(0));
            }
        }
        // This keeps a storm in one place from making all others late. What fell due before the start stays in order.
        None if (core.timers.started..=now).contains(&core.timers.queue.next()) => {
            for sleeper in core.timers.latest(now, LATEST_SLEEPERS) {
                wake(core, sleeper, (now, u64::MAX), &mut Budget(TURN_STEPS / LATEST_SLEEPERS as u32));
            }
        }
        None => {}
    }
    core.timers.renew_grace();
}

/// Each goes as far as the next one's time.
fn wake_earliest(core: &mut Core, now: Moment) {
    let mut budget = Budget(TURN_STEPS);
    while !budget.is_spent() {
        let (barrier, mut due) = (core.timers.barrier(now), core.timers.queue.due(now));
        let Some((_, sleeper)) = due.next().filter(|first| barrier.is_none_or(|barrier| *first <= barrier)) else {
            return;
        };
        let next = due.next().into_iter().chain(barrier.filter(|(moment, _)| *moment <= now)).min();
        drop(due);
        wake(core, sleeper, next.map_or((now, u64::MAX), until), &mut budget);
        budget.spend(0);
    }
}

fn wake(core: &mut Core, sleeper: Sleeper, until: Until, budget: &mut Budget) {
    match sleeper {
        Sleeper::Exchange(_, id) if core.exchange(id).is_some() => release::release_due(core, id, until, budget),
        Sleeper::Queue(id) if core.queue(id).is_some() => expiry::tend(core, id, until.0, budget),
        // Deleted earlier in this turn.
        _ => {}
    }
}

/// For a disk that has no room for timers: does what only frees some, which is expiry without dead letters and
/// the end of back-offs. Returns whether there is more.
pub(crate) fn sweep(core: &mut Core) -> bool {
    let (now, mut budget) = (core.clock.now(), Budget(TURN_STEPS));
    let queues =
        core.timers.queue.due(now).filter_map(|(_, it)| if let Sleeper::Queue(id) = it { Some(id) } else { None });
    for id in queues.collect::<Vec<_>>() {
        match core.queue(id).map(|queue| queue.settings.dead_lettering.is_some()) {
            Some(true) => expiry::end_back_offs(core, id, &mut budget),
            Some(false) => expiry::tend(core, id, now, &mut budget),
            None => {}
        }
    }
    budget.is_spent()
}

/// Pays for a step that has read so many bytes. Every copy counts, and so does routing, since one message may meet
/// thousands of bindings.
#[inline]
pub(crate) fn charged<T>(core: &mut Core, budget: &mut Budget, read: usize, step: impl FnOnce(&mut Core) -> T) -> T {
    let (bytes, work) = (core.state.store().lanes.unwritten_bytes(), core.work);
    let result = step(core);
    let bytes = read.max(core.state.store().lanes.unwritten_bytes() - bytes);
    budget.spend_steps(steps(bytes).max(((core.work - work) / 4) as u32));
    result
}

#[inline]
pub(crate) fn wake_queue_by(core: &mut Core, id: QueueId, moment: Moment) {
    core.timers.queue.no_later_than(Sleeper::Queue(id), &mut core.queues.get(id).wake, moment);
}

pub(crate) fn park_queue(core: &mut Core, id: QueueId, at: Moment, cold: Cold) {
    core.timers.queue.set(Sleeper::Queue(id), &mut core.queues.get(id).wake, Moment::NEVER);
    core.timers.park((at, Sleeper::Queue(id)), cold, core.clock.now());
}

#[inline]
pub(crate) fn wake_exchange_by(core: &mut Core, id: ExchangeId, moment: Moment) {
    if moment < core.router.get(id).wake.0 {
        set_exchange_wake(core, id, (moment, 0));
    }
}

pub(crate) fn set_exchange_wake(core: &mut Core, id: ExchangeId, to: Until) {
    let (moment, serial) = &mut core.router.get(id).wake;
    core.timers.queue.set(Sleeper::Exchange(*serial, id), moment, Moment::NEVER);
    *serial = to.1;
    core.timers.queue.set(Sleeper::Exchange(*serial, id), moment, to.0);
}

pub(crate) fn park_exchange(core: &mut Core, id: ExchangeId, (moment, serial): Until, cold: Cold) {
    set_exchange_wake(core, id, (Moment::NEVER, 0));
    core.timers.park((moment, Sleeper::Exchange(serial, id)), cold, core.clock.now());
}

pub(crate) fn finish_read(core: &mut Core, read: ReadId) {
    for (moment, sleeper) in core.timers.finish_read(read) {
        match sleeper {
            Sleeper::Exchange(_, id) if core.exchange(id).is_some() => wake_exchange_by(core, id, moment),
            Sleeper::Queue(id) if core.queue(id).is_some() => {
                core.upkeep.sweep_is_due = true;
                wake_queue_by(core, id, moment)
            }
            _ => {}
        }
    }
}

/// Has every exchange that holds messages find its next deadline.
pub(crate) fn wake_holders(core: &mut Core, moment: Moment) {
    core.state.holders().collect::<Vec<_>>().into_iter().for_each(|id| wake_exchange_by(core, id, moment));
}
