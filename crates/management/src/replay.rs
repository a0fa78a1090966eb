//! Replaying and discarding ready messages, a slice at a time.

use std::collections::VecDeque;

use duemq_broker::Broker;
use duemq_core::browsing::MessageRef;
use duemq_core::replay::Replayed;
use serde::Serialize;
use utoipa::ToSchema;

use crate::browsing::{Excerpt, position};
use crate::messages::wait_for_room;
use crate::slices::Budget;
use crate::{Attempt, Identity, Management, Result, Scope, UserCommand, UserQuery};

/// A replay waits for room after this many messages, or, where the sizes are known, this many bytes.
const SLICE_MESSAGES: usize = 128;
const SLICE_BYTES: usize = 1 << 20;
/// About what it costs to find a message in the middle of its queue.
const STEPS_OF_A_PICK: u64 = 6;

#[derive(Clone, Debug)]
pub enum Selection {
    /// As many as are ready at the start, so that one that dies again is not replayed for ever.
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
struct CountReady {
    queue: String,
}

impl UserQuery for CountReady {
    type Answer = u64;

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<u64> {
        let core = broker.core();
        let queue = duemq_core::queues::readable(core, &scope.caller_at(core, &self.queue)?, self.queue.as_bytes())?;
        Ok(core.state().backlog(queue).counts().ready.messages)
    }
}

struct ReplayMessages {
    queue: String,
    left: VecDeque<MessageRef>,
    report: ReplayReport,
}

impl UserCommand for ReplayMessages {
    type Outcome = ReplayReport;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<ReplayReport> {
        let (caller, mut budget) = (scope.caller(broker.core())?, Budget::new(broker.core()));
        while let Some(&message) = self.left.front() {
            budget.spend_steps(broker.core(), STEPS_OF_A_PICK)?;
            self.report.count(duemq_core::replay::replay(broker.core_mut(), &caller, self.queue.as_bytes(), message)?);
            self.left.pop_front();
        }
        Ok(self.report)
    }
}

/// Sends dead letters back to the queue that they last died in, and undeliverable messages on their way again.
pub async fn replay(
    ops: &Management,
    who: &Identity,
    vhost: &str,
    queue: &str,
    which: Selection,
) -> Result<ReplayReport> {
    let mut left = ops.query(who, Some(vhost), CountReady { queue: queue.into() }).await?;
    let mut report = ReplayReport::default();
    let replay_slice = |slice: Vec<MessageRef>, report| async move {
        wait_for_room(ops).await?;
        ops.command(who, Some(vhost), ReplayMessages { queue: queue.into(), left: slice.into(), report }).await
    };
    if let Selection::Positions(chosen) = which {
        for slice in positions(&chosen)?.chunks(SLICE_MESSAGES) {
            report = replay_slice(slice.to_vec(), report).await?;
        }
        return Ok(report);
    }
    let mut after = None;
    while left > 0 {
        let excerpt = Excerpt::new(left.min(SLICE_MESSAGES as u64) as usize, SLICE_BYTES);
        let slice: Vec<_> =
            excerpt.read(ops, who, vhost, queue, after).await?.messages.iter().map(|(at, _)| *at).collect();
        let Some(last) = slice.last() else { break };
        (after, left) = (Some(*last), left - slice.len() as u64);
        report = replay_slice(slice, report).await?;
    }
    Ok(report)
}

struct DiscardAll {
    queue: String,
}

impl UserCommand for DiscardAll {
    type Outcome = u64;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<u64> {
        let caller = scope.caller(broker.core())?;
        Ok(duemq_core::browsing::discard_all(broker.core_mut(), &caller, self.queue.as_bytes())?)
    }
}

struct DiscardMessages {
    queue: String,
    left: VecDeque<MessageRef>,
    discarded: u64,
}

impl UserCommand for DiscardMessages {
    type Outcome = u64;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<u64> {
        let (caller, mut budget) = (scope.caller(broker.core())?, Budget::new(broker.core()));
        while let Some(&message) = self.left.front() {
            budget.spend_steps(broker.core(), STEPS_OF_A_PICK)?;
            self.discarded +=
                u64::from(duemq_core::browsing::discard(broker.core_mut(), &caller, self.queue.as_bytes(), message)?);
            self.left.pop_front();
        }
        Ok(self.discarded)
    }
}

/// Gives the number of messages that it removed. They are not dead-lettered.
pub async fn discard(ops: &Management, who: &Identity, vhost: &str, queue: &str, which: Selection) -> Result<u64> {
    let (vhost, queue) = (Some(vhost), queue.to_owned());
    ops.query(who, vhost, CountReady { queue: queue.clone() }).await?;
    match which {
        Selection::All => ops.command(who, vhost, DiscardAll { queue }).await,
        Selection::Positions(chosen) => {
            ops.command(who, vhost, DiscardMessages { queue, left: positions(&chosen)?.into(), discarded: 0 }).await
        }
    }
}
