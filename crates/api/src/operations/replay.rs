//! Replaying and discarding ready messages, a slice at a time.

use duemq_core::{Broker, Caller, MessageRef, Replayed};
use serde::Serialize;
use utoipa::ToSchema;

use super::{own, position, queue_id};
use crate::{Identity, Management, Result, Role};

/// A slice ends after this many messages, or, where the sizes are known, this many bytes.
const SLICE_MESSAGES: usize = 128;
const SLICE_BYTES: usize = 1 << 20;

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

impl Management {
    /// Sends dead letters back to the queue that they last died in, and undeliverable messages on their way again.
    pub async fn replay(&self, who: &Identity, vhost: &str, queue: &str, which: Selection) -> Result<ReplayReport> {
        let (mut outcomes, mut left) = (ReplayReport::default(), self.ready_count(who, vhost, queue).await?);
        if let Selection::Positions(chosen) = which {
            for slice in positions(&chosen)?.chunks(SLICE_MESSAGES) {
                self.wait_for_room().await?;
                let done = self.each(who, vhost, queue, slice.to_vec(), Broker::replay).await?;
                done.into_iter().for_each(|outcome| outcomes.count(outcome));
            }
            return Ok(outcomes);
        }
        let mut after = None;
        while left > 0 {
            let slice = self.next_slice(who, vhost, queue, after, left.min(SLICE_MESSAGES as u64) as usize).await?;
            let Some(last) = slice.last() else { break };
            (after, left) = (Some(*last), left - slice.len() as u64);
            self.wait_for_room().await?;
            self.each(who, vhost, queue, slice, Broker::replay).await?.into_iter().for_each(|it| outcomes.count(it));
        }
        Ok(outcomes)
    }

    /// Gives the number of messages that it removed. They are not dead-lettered.
    pub async fn discard(&self, who: &Identity, vhost: &str, queue: &str, which: Selection) -> Result<u64> {
        self.ready_count(who, vhost, queue).await?;
        let Selection::Positions(chosen) = which else {
            own!(vhost, queue);
            let all = move |broker: &mut Broker, who: &Identity| {
                Ok(broker.discard_ready(&who.caller(broker, &vhost)?, queue.as_bytes())?)
            };
            return self.write(who, Role::Management, all).await;
        };
        let mut discarded = 0;
        for slice in positions(&chosen)?.chunks(SLICE_MESSAGES) {
            let done = self.each(who, vhost, queue, slice.to_vec(), Broker::discard).await?;
            discarded += done.into_iter().map(u64::from).sum::<u64>();
        }
        Ok(discarded)
    }

    async fn ready_count(&self, who: &Identity, vhost: &str, queue: &str) -> Result<u64> {
        own!(vhost, queue);
        self.read(who, Role::Management, move |broker, who| {
            let id = queue_id(broker, who, &vhost, &queue)?;
            broker.readable_queue(&who.caller(broker, &vhost)?, queue.as_bytes())?;
            Ok(broker.state().queues[&id].backlog.counts().ready.messages)
        })
        .await
    }

    async fn next_slice(
        &self,
        who: &Identity,
        vhost: &str,
        queue: &str,
        after: Option<MessageRef>,
        most: usize,
    ) -> Result<Vec<MessageRef>> {
        own!(vhost, queue);
        self.read(who, Role::Management, move |broker, who| {
            let (mut slice, mut bytes) = (Vec::new(), 0);
            broker.browse(&who.caller(broker, &vhost)?, queue.as_bytes(), after, |at, queued| {
                slice.push(at);
                bytes += queued.stored.len();
                slice.len() < most && bytes < SLICE_BYTES
            })?;
            Ok(slice)
        })
        .await
    }

    async fn each<T: Send + 'static>(
        &self,
        who: &Identity,
        vhost: &str,
        queue: &str,
        slice: Vec<MessageRef>,
        act: fn(&mut Broker, &Caller, &[u8], MessageRef) -> std::result::Result<T, duemq_core::Refusal>,
    ) -> Result<Vec<T>> {
        own!(vhost, queue);
        self.write(who, Role::Management, move |broker, who| {
            let caller = who.caller(broker, &vhost)?;
            slice.into_iter().map(|position| Ok(act(broker, &caller, queue.as_bytes(), position)?)).collect()
        })
        .await
    }
}
