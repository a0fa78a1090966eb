//! Moves messages from one link to another. A message is acknowledged only once the destination has confirmed it.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use duemq_wire::{Method, ReplyCode, Table, Value};
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

use crate::ledger::Ledger;
use crate::link::{ChannelClosed, Link, inquiry, method_in};
use crate::target::{Delivery, Target};

const CONSUMER_TAG: &[u8] = b"duemq-shovel";
const CANCEL: Method = Method::BasicCancel { consumer_tag: CONSUMER_TAG, no_wait: false };
/// With this much unconfirmed, the source is not read.
const MOST_BYTES: usize = 32 << 20;
/// How often a full queue is tried again, and a quiet source is asked whether it is empty.
const TICK: Duration = Duration::from_millis(250);
const REFUSAL_RETRY: Duration = Duration::from_secs(60);
/// How long a stop waits for the confirms that are still out.
const DRAIN_TIME: Duration = Duration::from_secs(5);

pub struct Move<'a> {
    pub queue: &'a [u8],
    pub consumer_arguments: Table<'a>,
    pub prefetch: u16,
    pub quota: Quota,
    /// Whether the quota is met only once the destination has taken what it refused.
    pub waits_for_refused: bool,
    pub target: &'a Target,
}

/// When a move is finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quota {
    Endless,
    Exactly(u64),
    /// Or as soon as the queue is empty, since messages can expire or go to other consumers.
    AtMost(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Finished,
    Stopped,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    /// Confirmed by the destination and acknowledged at the source.
    pub forwarded: u64,
    pub pending: u64,
    /// Those that cannot be moved. They stay unacknowledged at the source.
    pub set_aside: u64,
    /// Why the last of them could not.
    pub refusal: Option<String>,
    /// Why the destination takes nothing for now.
    pub blocked: Option<String>,
}

struct Mover<'a> {
    order: Move<'a>,
    source: &'a mut Link,
    destination: &'a mut Link,
    ledger: Ledger,
    delivery: Delivery,
    /// How many more messages to take.
    wanted: u64,
    /// The tags of deliveries beyond that. They go back once the consumer is cancelled or its channel closes.
    surplus: Vec<u64>,
    /// Whether a message came since the last tick.
    is_flowing: bool,
    /// Whether publishing waits for the next tick.
    is_pausing: bool,
    /// Whether the destination has blocked the connection.
    is_blocked: bool,
    progress: &'a watch::Sender<Progress>,
}

impl<'a> Move<'a> {
    /// Runs until the quota is met or `stop` is ready, and leaves both links with a fresh channel.
    pub async fn run(
        self,
        source: &'a mut Link,
        destination: &'a mut Link,
        progress: &'a watch::Sender<Progress>,
        stop: impl Future<Output = ()>,
    ) -> Result<Ending> {
        let wanted = match self.quota {
            Quota::Endless => u64::MAX,
            Quota::Exactly(count) | Quota::AtMost(count) => count,
        };
        let mut mover = Mover {
            order: self,
            source,
            destination,
            ledger: Ledger::default(),
            delivery: Delivery::default(),
            wanted,
            surplus: Vec::new(),
            is_flowing: true,
            is_pausing: false,
            is_blocked: false,
            progress,
        };
        let ending = mover.run(stop).await;
        // Also after a failure: each acknowledgement that gets through is one copy less.
        mover.acknowledge();
        let (closed, _) =
            tokio::join!(timeout(DRAIN_TIME, mover.source.renew()), timeout(DRAIN_TIME, mover.destination.renew()));
        progress.send_modify(|it| (it.pending, it.blocked) = (0, None));
        let ending = ending?;
        closed
            .context("the source did not answer, and may deliver the last messages again")?
            .context("at the source")?;
        Ok(ending)
    }
}

impl Mover<'_> {
    async fn subscribe(&mut self) -> Result<()> {
        self.destination.call(Method::ConfirmSelect { no_wait: false }).await.context("at the destination")?;
        let prefetch_count = self.order.prefetch.min(self.wanted.try_into().unwrap_or(u16::MAX));
        if prefetch_count > 0 {
            self.source.send(Method::BasicQos { prefetch_size: 0, prefetch_count, global: false });
            let Move { queue, consumer_arguments: arguments, .. } = self.order;
            let (no_local, no_ack, exclusive, no_wait) = (false, false, false, false);
            self.source.send(Method::BasicConsume {
                queue,
                consumer_tag: CONSUMER_TAG,
                no_local,
                no_ack,
                exclusive,
                no_wait,
                arguments,
            });
        }
        Ok(())
    }

    async fn run(&mut self, stop: impl Future<Output = ()>) -> Result<Ending> {
        self.subscribe().await?;
        let (mut stop, mut ticks) = (pin!(stop), interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut stop_by, mut retry_at) = (None, Instant::now() + REFUSAL_RETRY);
        loop {
            match stop_by {
                Some(end) if !self.ledger.awaits_confirms() || Instant::now() >= end => return Ok(Ending::Stopped),
                None if self.is_finished() => return Ok(Ending::Finished),
                None if !self.is_pausing => self.ledger.publish(&mut self.destination.outbox),
                _ => {}
            }
            self.acknowledge();
            let may_read = self.ledger.bytes() < MOST_BYTES;
            tokio::select! {
                read = self.source.turn(may_read) => read.and_then(|()| self.take_deliveries()).context("at the source")?,
                read = self.destination.turn(true) => {
                    if let Err(error) = read.and_then(|()| self.take_confirms()) {
                        self.recover(error).await.context("at the destination")?;
                    }
                }
                now = ticks.tick() => {
                    self.tick();
                    if now >= retry_at {
                        self.ledger.retry_refused();
                        retry_at = now + REFUSAL_RETRY;
                    }
                }
                () = &mut stop, if stop_by.is_none() => stop_by = Some(Instant::now() + DRAIN_TIME),
            }
        }
    }

    fn is_finished(&self) -> bool {
        let awaited = if self.order.waits_for_refused { self.ledger.set_aside() } else { 0 };
        self.wanted == 0 && self.ledger.on_their_way() + awaited == 0
    }

    fn tick(&mut self) {
        self.is_pausing = false;
        let is_quiet = !std::mem::take(&mut self.is_flowing) && self.ledger.on_their_way() == 0;
        if self.wanted == 0 && !self.surplus.is_empty() {
            self.source.send(CANCEL);
        } else if is_quiet && self.wanted > 0 && matches!(self.order.quota, Quota::AtMost(_)) {
            self.source.send(inquiry(self.order.queue));
        }
    }

    fn acknowledge(&mut self) {
        let count =
            self.ledger.settle(|delivery_tag, multiple| self.source.send(Method::BasicAck { delivery_tag, multiple }));
        self.progress.send_modify(|progress| {
            progress.forwarded += count;
            (progress.pending, progress.set_aside) = (self.ledger.on_their_way(), self.ledger.set_aside());
        });
    }

    fn take_deliveries(&mut self) -> Result<()> {
        while let Some(frame) = self.source.next_frame()? {
            match method_in(frame)? {
                Some(Method::BasicDeliver { delivery_tag, exchange, routing_key, .. }) => {
                    self.is_flowing = true;
                    self.delivery.begin(delivery_tag, exchange, routing_key);
                }
                // The count can overtake deliveries that are on their way. The answer to a cancel comes after them.
                Some(Method::QueueDeclareOk { message_count: 0, .. }) if !self.is_flowing => self.source.send(CANCEL),
                Some(Method::BasicCancelOk { .. }) => {
                    self.wanted = 0;
                    for delivery_tag in self.surplus.drain(..) {
                        self.source.send(Method::BasicNack { delivery_tag, multiple: false, requeue: true });
                    }
                }
                Some(_) => {}
                None => match (self.delivery.add(frame)?, self.wanted) {
                    (false, _) => {}
                    (true, 0) => self.surplus.push(self.delivery.tag),
                    (true, _) => {
                        self.wanted -= 1;
                        self.take_message()?;
                    }
                },
            }
        }
        Ok(())
    }

    fn take_message(&mut self) -> Result<()> {
        match self.order.target.frames(&self.delivery, self.destination.frame_max)? {
            Some(frames) => self.ledger.take(self.delivery.tag, frames),
            None => {
                self.ledger.leave(self.delivery.tag);
                let why = "a delay or schedule header would act on DueMQ; move such messages with a shovel";
                self.progress.send_modify(|it| it.refusal = Some(why.into()));
            }
        }
        Ok(())
    }

    fn take_confirms(&mut self) -> Result<()> {
        let block = |why: Option<String>| self.progress.send_modify(|it| it.blocked = why);
        while let Some(frame) = self.destination.next_frame()? {
            match method_in(frame)? {
                Some(Method::BasicAck { delivery_tag, multiple }) => {
                    self.ledger.answered(delivery_tag, multiple, true);
                    if !self.is_pausing && !self.is_blocked && self.progress.borrow().blocked.is_some() {
                        block(None);
                    }
                }
                Some(Method::BasicNack { delivery_tag, multiple, .. }) => {
                    self.ledger.answered(delivery_tag, multiple, false);
                    self.is_pausing = true;
                    block(Some("the destination rejects messages; is its queue full?".into()));
                }
                // A return comes before its confirm, so the message is not acknowledged.
                Some(Method::BasicReturn { .. }) => bail!("a message reached no queue; was the queue deleted?"),
                Some(Method::ConnectionBlocked { reason }) => {
                    self.is_blocked = true;
                    block(Some(Value::Text(reason).to_string()));
                }
                Some(Method::ConnectionUnblocked) => {
                    self.is_blocked = false;
                    block(None);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// One bad message must not stop all the others. Any other failure is passed on.
    async fn recover(&mut self, error: anyhow::Error) -> Result<()> {
        let about_a_message = [ReplyCode::PreconditionFailed, ReplyCode::ContentTooLarge].map(ReplyCode::code);
        if !error.downcast_ref::<ChannelClosed>().is_some_and(|closed| about_a_message.contains(&closed.code)) {
            return Err(error);
        }
        self.ledger.refused();
        self.progress.send_modify(|it| it.refusal = Some(error.to_string()));
        self.destination.reopen().await?;
        self.destination.call(Method::ConfirmSelect { no_wait: false }).await
    }
}
