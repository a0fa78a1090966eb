//! Replaying, expiring and discarding ready messages, a slice at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use duemq_broker::Broker;
use duemq_core::browsing::{Cutoff, MessageRef};
use duemq_core::replay::Replayed;
use duemq_core::{Caller, Core, Moment, Queued};
use serde::Serialize;
use utoipa::ToSchema;

use crate::browsing::{Excerpt, position};
use crate::deeds::LongDeed;
use crate::messages::wait_for_room;
use crate::slices::Budget;
use crate::{Attempt, Deed, Identity, Management, Result, Scope, UserCommand, UserQuery};

/// A replay waits for room after this many messages, or, where the sizes are known, this many bytes.
const SLICE_MESSAGES: usize = 128;
const SLICE_BYTES: usize = 1 << 20;
/// About what it costs to find a message in the middle of its queue.
const STEPS_OF_A_PICK: u64 = 6;

#[derive(Clone, Debug)]
pub enum Selection {
    /// Those that are there at the start, so that one that dies again is not replayed for ever.
    All,
    /// As browsing gives them.
    Positions(Vec<String>),
}

/// How many messages met each fate. All but the replayed ones are where they were.
#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
pub struct ReplayReport {
    pub replayed: u64,
    /// No longer ready in the queue.
    pub gone: u64,
    /// Neither dead letters nor undeliverable.
    pub no_origin: u64,
    /// The queue or exchange is missing, or has no route.
    pub no_target: u64,
    pub target_full: u64,
    /// The user may not write to the target.
    pub forbidden: u64,
}

impl ReplayReport {
    fn count(&mut self, outcome: Replayed) {
        *match outcome {
            Replayed::Moved => &mut self.replayed,
            Replayed::Gone => &mut self.gone,
            Replayed::NoOrigin => &mut self.no_origin,
            Replayed::NoTarget => &mut self.no_target,
            Replayed::TargetFull => &mut self.target_full,
            Replayed::Forbidden => &mut self.forbidden,
        } += 1;
    }
}

fn positions(texts: &[String]) -> Result<Vec<MessageRef>> {
    texts.iter().map(|text| position(text)).collect()
}

/// Also checks that the caller may read the queue.
struct ReadCutoff {
    queue: String,
}

impl UserQuery for ReadCutoff {
    type Answer = Cutoff;

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<Cutoff> {
        let core = broker.core();
        let queue = duemq_core::queues::readable(core, &scope.caller_at(core, &self.queue)?, self.queue.as_bytes())?;
        Ok(Cutoff::of(core.state().backlog(queue)))
    }
}

/// What is done to one chosen message. It keeps the count of those so far.
trait Treatment: Copy + Default + Send + 'static {
    /// For the log.
    const ACTION: &str;
    /// Whether it writes the message anew, and so has to wait for room as a publisher does.
    const TAKES_ROOM: bool = true;

    /// Whether a message that browsing shows is worth picking.
    fn concerns(_: &Queued) -> bool {
        true
    }

    /// Returns whether the message has left its queue.
    fn treat(&mut self, core: &mut Core, caller: &Caller, queue: &[u8], message: MessageRef) -> Attempt<bool>;
}

impl Treatment for ReplayReport {
    const ACTION: &str = "replayed messages";

    fn treat(&mut self, core: &mut Core, caller: &Caller, queue: &[u8], message: MessageRef) -> Attempt<bool> {
        let outcome = duemq_core::replay::replay(core, caller, queue, message)?;
        self.count(outcome);
        Ok(outcome == Replayed::Moved)
    }
}

#[derive(Clone, Copy, Default)]
struct Discard;

impl Treatment for Discard {
    const ACTION: &str = "discarded messages";
    const TAKES_ROOM: bool = false;

    fn treat(&mut self, core: &mut Core, caller: &Caller, queue: &[u8], message: MessageRef) -> Attempt<bool> {
        Ok(duemq_core::browsing::discard(core, caller, queue, message)?)
    }
}

#[derive(Clone, Copy, Default)]
struct Expire;

impl Treatment for Expire {
    const ACTION: &str = "expired messages";

    fn concerns(queued: &Queued) -> bool {
        queued.deadline != Moment::NEVER
    }

    fn treat(&mut self, core: &mut Core, caller: &Caller, queue: &[u8], message: MessageRef) -> Attempt<bool> {
        Ok(duemq_core::browsing::expire(core, caller, queue, message)?)
    }
}

struct TreatMessages<T> {
    queue: String,
    left: VecDeque<MessageRef>,
    treatment: T,
    deed: Arc<LongDeed>,
}

impl<T: Treatment> UserCommand for TreatMessages<T> {
    type Outcome = T;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<T> {
        let (caller, mut budget) = (scope.caller(broker.core())?, Budget::new(broker.core()));
        while let Some(&message) = self.left.front() {
            budget.spend_steps(broker.core(), STEPS_OF_A_PICK)?;
            self.deed.add(self.treatment.treat(broker.core_mut(), &caller, self.queue.as_bytes(), message)?.into());
            self.left.pop_front();
        }
        Ok(self.treatment)
    }
}

/// Also gives the number of messages that have left the queue.
async fn treat<T: Treatment>(
    ops: &Management,
    who: &Identity,
    vhost: &str,
    queue: &str,
    which: Selection,
) -> Result<(T, u64)> {
    let cutoff = ops.query(who, Some(vhost), ReadCutoff { queue: queue.into() }).await?;
    let (mut treatment, deed) = (T::default(), &LongDeed::begin(Deed::new(T::ACTION, queue), who, vhost));
    let treat_slice = |slice: Vec<MessageRef>, treatment| async move {
        if T::TAKES_ROOM {
            wait_for_room(ops).await?;
        }
        let command = TreatMessages { queue: queue.into(), left: slice.into(), treatment, deed: deed.clone() };
        ops.command(who, Some(vhost), command).await
    };
    if let Selection::Positions(chosen) = which {
        for slice in positions(&chosen)?.chunks(if T::TAKES_ROOM { SLICE_MESSAGES } else { usize::MAX }) {
            treatment = treat_slice(slice.to_vec(), treatment).await?;
        }
        return Ok((treatment, deed.count()));
    }
    let mut after = None;
    loop {
        let seen = Excerpt::new(SLICE_MESSAGES, SLICE_BYTES).read(ops, who, vhost, queue, after).await?.messages;
        let Some((last, _)) = seen.last() else { break };
        after = Some(cutoff.after(*last));
        let chosen = seen.into_iter().filter(|(at, queued)| cutoff.includes(*at) && T::concerns(queued));
        let slice: Vec<_> = chosen.map(|(at, _)| at).collect();
        if !slice.is_empty() {
            treatment = treat_slice(slice, treatment).await?;
        }
    }
    Ok((treatment, deed.count()))
}

/// Sends dead letters back to the queue that they last died in, and undeliverable messages on their way again.
pub async fn replay(
    ops: &Management,
    who: &Identity,
    vhost: &str,
    queue: &str,
    which: Selection,
) -> Result<ReplayReport> {
    Ok(treat(ops, who, vhost, queue, which).await?.0)
}

/// Ends the TTL of messages now, and gives their number. Those without one stay.
pub async fn expire(ops: &Management, who: &Identity, vhost: &str, queue: &str, which: Selection) -> Result<u64> {
    Ok(treat::<Expire>(ops, who, vhost, queue, which).await?.1)
}

struct DiscardAll {
    queue: String,
}

impl UserCommand for DiscardAll {
    type Outcome = u64;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<u64> {
        let caller = scope.caller_at(broker.core(), &self.queue)?;
        Ok(duemq_core::browsing::discard_all(broker.core_mut(), &caller, self.queue.as_bytes())?)
    }

    fn deed(&self, discarded: &u64, _: &Scope) -> Option<Deed> {
        Some(Deed::new(Discard::ACTION, &self.queue).counting(*discarded))
    }
}

/// Gives the number of messages that it removed. They are not dead-lettered.
pub async fn discard(ops: &Management, who: &Identity, vhost: &str, queue: &str, which: Selection) -> Result<u64> {
    match which {
        Selection::All => ops.command(who, Some(vhost), DiscardAll { queue: queue.into() }).await,
        chosen => Ok(treat::<Discard>(ops, who, vhost, queue, chosen).await?.1),
    }
}
