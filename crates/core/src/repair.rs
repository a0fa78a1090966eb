//! Makes a new data folder from what is left of another. Each message enters it by an ordinary record, so all
//! counts and indexes are exact.

use std::sync::Arc;
use std::time::Duration;

use duemq_state::{ExchangeId, Message, Moment, Record, Remains, Saved, Size, Source, Target, Timer};
use duemq_store::{Folder, Pressure, StoreError};
use smallvec::smallvec;

use crate::clock::{Clock, ClockReading};
use crate::config::Config;
use crate::core::{Core, Scratch};
use crate::release::{self, DueTime, stamp_schedule};
use crate::undeliverable::{self, Undeliverable};
use crate::{durability, storage, topology};

/// What becomes of a held message that may have been cancelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubtful {
    /// It stays scheduled, unless another message has its id. Then it is set aside.
    Keep,
    /// It goes to the undeliverable queue of its vhost.
    SetAside,
}

/// Fills an empty folder, and gives the number of messages that were set aside.
pub fn rebuild(
    remains: &Remains,
    folder: Arc<dyn Folder>,
    config: Config,
    random: [u8; 20],
    now: ClockReading,
    doubtful: Doubtful,
) -> Result<u64, StoreError> {
    let core = &mut Core::open(folder, config, random, || now)?;
    core.clock = Clock::resume(remains.clock(), now);
    storage::stamp(core);
    remains.secret().into_iter().for_each(|secret| core.append(Record::Secret { secret }));
    remains.catalog().definitions().into_iter().for_each(|definition| topology::define(core, definition, true));
    core.append(Record::SkipIds { last: remains.last_id() });
    for owner in remains.owners() {
        // Doubtful timers come last, so that they never take the id of one that is certain.
        let is_put_off = |saved: &Saved| saved.is_doubtful && matches!(saved.target, Target::Held { .. });
        let mut any_put_off = false;
        remains.visit(owner, &mut |saved| {
            any_put_off |= is_put_off(&saved);
            if is_put_off(&saved) { Ok(()) } else { take_over(core, saved, Doubtful::Keep) }
        })?;
        if any_put_off {
            remains.visit(owner, &mut |saved| {
                if is_put_off(&saved) { take_over(core, saved, doubtful) } else { Ok(()) }
            })?;
        }
    }
    remains.visit_history(&mut |record| {
        core.append(record);
        write_if_pressed(core)
    })?;
    core.request_checkpoint();
    write_everything(core)?;
    Ok(core.statistics.undeliverable)
}

fn take_over(core: &mut Core, saved: Saved, doubtful: Doubtful) -> Result<(), StoreError> {
    match saved.target {
        Target::Held { exchange, timer, .. } => {
            take_over_timer(core, exchange, timer, &Message::decode(&saved.message), doubtful)
        }
        _ => take_over_queued(core, saved),
    }
    write_if_pressed(core)
}

fn write_if_pressed(core: &mut Core) -> Result<(), StoreError> {
    if core.state.store().pressure() == Pressure::None { Ok(()) } else { write_everything(core) }
}

fn take_over_timer(core: &mut Core, exchange: ExchangeId, timer: Timer, held: &Message, doubtful: Doubtful) {
    let id = held.schedule.map(|schedule| schedule.id);
    if doubtful == Doubtful::Keep && !id.is_some_and(|id| is_pending(core, exchange, id)) {
        return release::start_timers(
            core,
            Source::Outside,
            &[(exchange, DueTime(timer.clock, timer.key.major))],
            held,
            timer.is_paused,
        );
    }
    core.with_scratch(|core, Scratch { editor, table, .. }| {
        let due = core.clock.epoch_ms_on(timer.clock, timer.key.major);
        let properties = stamp_schedule(editor, table, &held.parsed_properties(), held.schedule, due, |_| false);
        let message = Message { properties, schedule: None, ..*held };
        undeliverable::keep_at(core, Source::Outside, exchange, &message, Undeliverable::InDoubt);
    });
}

fn is_pending(core: &mut Core, exchange: ExchangeId, id: &str) -> bool {
    let hash = core.state.secret_hash(id.as_bytes());
    loop {
        match core.state.read_held(exchange).map_or(Ok(None), |mut held| held.pending(hash)) {
            Ok(pending) => return pending.is_some(),
            Err(_) => core.state.read_here(),
        }
    }
}

fn take_over_queued(core: &mut Core, Saved { target, message, state, may_have_been_delivered, .. }: Saved) {
    let size = Size::of(&message);
    core.append(Record::Move { from: Source::Outside, message: Some(message), to: smallvec![target] });
    let Target::Queue { queue, priority, deadline, .. } = target else { return };
    let level = *core.state.backlog(queue).counters(priority);
    let position = level.position(level.tail - 1);
    // Only the first fresh message can be taken. After a gap in the log, one may stand before this.
    if let Some((state, attempts)) = state.filter(|_| level.fresh == 1) {
        core.append(Record::Take { queue, position, size, deadline: deadline.unwrap_or(Moment::NEVER) });
        core.append(Record::SetState { queue, position, state, attempts });
    }
    if may_have_been_delivered {
        core.append(Record::Offer { queue, below: level.position(level.tail) });
    }
}

fn write_everything(core: &mut Core) -> Result<(), StoreError> {
    let log = core.log().expect("a single node has its own log");
    durability::sync_point(core);
    loop {
        if let Some(batch) = core.poll_batch() {
            log.write(&batch)?;
            core.committed(batch, Duration::ZERO);
            continue;
        }
        let Some(job) = core.poll_job() else { return Ok(()) };
        let done = job.run()?;
        let gave_up = done.gave_up();
        core.finish_job(done);
        if gave_up && !core.state.store().is_checkpointing() {
            return Ok(());
        }
    }
}
