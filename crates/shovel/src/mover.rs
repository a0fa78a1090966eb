//! Moves messages from one link to another. A message is acknowledged only once the destination has confirmed it.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use duemq_wire::{Method, ReplyCode, Table, Value};
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

use crate::ledger::Ledger;
use crate::link::{ChannelClosed, Link, inquiry, method_in};
use crate::spares::Spares;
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
    pub care: Care,
    pub target: &'a Target,
}

/// What it takes not to lose messages to the settings of either queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct Care {
    pub intake: Intake,
    /// The move ends at the first message that would take its bodies past this.
    pub most_bytes: Option<u64>,
    /// How often the source lets a message come back.
    pub delivery_limit: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Intake {
    #[default]
    Consumer,
    /// Slower, but it takes no message ahead of need, and is no consumer whose leaving deletes an auto-delete queue.
    Get,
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
    /// Messages of AMQP 1.0 that had to be converted to AMQP 0-9-1.
    pub converted: u64,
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
    spares: Spares<'a>,
    delivery: Delivery,
    /// How many more messages to take.
    wanted: u64,
    /// The tags of deliveries beyond that. They go back once the consumer is cancelled or its channel closes.
    surplus: Vec<u64>,
    /// Whether a `basic.get` awaits its answer.
    is_getting: bool,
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
        let ending = self.carry(source, destination, progress, stop).await;
        let released = release(source, destination).await;
        progress.send_modify(|it| (it.pending, it.blocked) = (0, None));
        ending.and_then(|ending| released.map(|()| ending))
    }

    /// The same, but it is for the caller to [`release`] the links.
    pub async fn carry(
        self,
        source: &mut Link,
        destination: &mut Link,
        progress: &watch::Sender<Progress>,
        stop: impl Future<Output = ()>,
    ) -> Result<Ending> {
        let wanted = match self.quota {
            Quota::Endless => u64::MAX,
            Quota::Exactly(count) | Quota::AtMost(count) => count,
        };
        let mut mover = Mover {
            spares: Spares::new(self.queue, self.care.delivery_limit),
            order: self,
            source,
            destination,
            ledger: Ledger::default(),
            delivery: Delivery::default(),
            wanted,
            surplus: Vec::new(),
            is_getting: false,
            is_flowing: true,
            is_pausing: false,
            is_blocked: false,
            progress,
        };
        let ending = mover.run(stop).await;
        // Also after a failure: each acknowledgement that gets through is one copy less.
        mover.acknowledge();
        mover.replace_spent().await.and(ending)
    }
}

/// Gives both links a fresh channel, which returns to the source what was taken and not moved.
pub async fn release(source: &mut Link, destination: &mut Link) -> Result<()> {
    let (closed, _) = tokio::join!(timeout(DRAIN_TIME, source.renew()), timeout(DRAIN_TIME, destination.renew()));
    closed.context("the source did not answer, and may deliver the last messages again")?.context("at the source")
}

impl Mover<'_> {
    async fn subscribe(&mut self) -> Result<()> {
        self.destination.call(Method::ConfirmSelect { no_wait: false }).await.context("at the destination")?;
        let prefetch_count = self.order.prefetch.min(self.wanted.try_into().unwrap_or(u16::MAX));
        if prefetch_count > 0 && self.order.care.intake == Intake::Consumer {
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
                Some(end) if self.is_drained() || Instant::now() >= end => return Ok(Ending::Stopped),
                Some(_) => {}
                None if self.is_finished() => return Ok(Ending::Finished),
                None => self.get_next(),
            }
            if !self.is_pausing && (stop_by.is_none() || self.order.care.intake == Intake::Get) {
                self.ledger.publish(&mut self.destination.outbox);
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

    fn get_next(&mut self) {
        let has_room = self.ledger.on_their_way() < self.order.prefetch.into() && self.ledger.bytes() < MOST_BYTES;
        if self.order.care.intake == Intake::Get && self.wanted > 0 && has_room && !self.is_getting {
            self.source.send(Method::BasicGet { queue: self.order.queue, no_ack: false });
            self.is_getting = true;
        }
    }

    /// Whether a stop has nothing left to wait for.
    fn is_drained(&self) -> bool {
        match self.order.care.intake {
            Intake::Consumer => !self.ledger.awaits_confirms(),
            Intake::Get => !self.is_getting && self.ledger.on_their_way() == 0,
        }
    }

    /// Saves the unmoved messages that closing the channel would take past their delivery limit.
    async fn replace_spent(&mut self) -> Result<()> {
        let count = self.spares.count();
        if count == 0 {
            return Ok(());
        }
        let replaced = async {
            self.source.call(CANCEL).await?;
            self.spares.replace_originals(self.source).await
        };
        replaced.await.with_context(|| format!("the source may drop {count} messages at their delivery limit"))
    }

    fn is_finished(&self) -> bool {
        let awaited = if self.order.waits_for_refused { self.ledger.set_aside() } else { 0 };
        self.wanted == 0 && self.ledger.on_their_way() + awaited == 0
    }

    fn tick(&mut self) {
        self.is_pausing = false;
        let is_quiet = !std::mem::take(&mut self.is_flowing) && self.ledger.on_their_way() == 0;
        if self.order.care.intake == Intake::Get {
            return;
        }
        if self.wanted == 0 && !self.surplus.is_empty() {
            self.source.send(CANCEL);
        } else if is_quiet && self.wanted > 0 && matches!(self.order.quota, Quota::AtMost(_)) {
            self.source.send(inquiry(self.order.queue));
        }
    }

    fn acknowledge(&mut self) {
        let count =
            self.ledger.settle(|delivery_tag, multiple| self.source.send(Method::BasicAck { delivery_tag, multiple }));
        self.spares.retain(|tag| self.ledger.is_unconfirmed(tag));
        self.progress.send_modify(|progress| {
            progress.forwarded += count;
            (progress.pending, progress.set_aside) = (self.ledger.on_their_way(), self.ledger.set_aside());
        });
    }

    fn take_deliveries(&mut self) -> Result<()> {
        while let Some(frame) = self.source.next_frame()? {
            match method_in(frame)? {
                Some(
                    Method::BasicDeliver { delivery_tag, exchange, routing_key, .. }
                    | Method::BasicGetOk { delivery_tag, exchange, routing_key, .. },
                ) => {
                    self.is_flowing = true;
                    self.delivery.begin(delivery_tag, exchange, routing_key);
                }
                Some(Method::BasicGetEmpty) => (self.wanted, self.is_getting) = (0, false),
                // The count can overtake deliveries that are on their way. The answer to a cancel comes after them.
                Some(Method::QueueDeclareOk { message_count: 0, .. }) if !self.is_flowing => self.source.send(CANCEL),
                Some(Method::BasicCancelOk { .. }) => {
                    self.wanted = 0;
                    for delivery_tag in self.surplus.drain(..) {
                        self.source.send(Method::BasicNack { delivery_tag, multiple: false, requeue: true });
                    }
                }
                Some(_) => {}
                None => {
                    if self.delivery.add(frame)? {
                        self.take_message()?;
                    }
                }
            }
        }
        Ok(())
    }

    fn take_message(&mut self) -> Result<()> {
        self.is_getting = false;
        let (tag, size) = (self.delivery.tag, self.delivery.body_bytes());
        let has_spare = self.spares.consider(&self.delivery, self.source.frame_max);
        if self.wanted == 0 {
            if has_spare {
                self.ledger.leave(tag)
            } else {
                self.surplus.push(tag)
            }
            return Ok(());
        }
        self.wanted -= 1;
        let keeps_envelopes = self.destination.takes_envelopes && self.order.target.properties.is_none();
        if !keeps_envelopes && self.delivery.convert() {
            self.count_conversion();
        }
        match (self.order.target.frames(&self.delivery, self.destination.frame_max)?, self.order.care.most_bytes) {
            (Err(why), _) => self.leave(&why),
            (_, Some(room)) if size > room => {
                self.wanted = 0;
                self.leave(&format!(
                    "the next message has {size} bytes, and the destination's max-length-bytes leaves room for {room}; \
                     run again when consumers have made more"
                ));
            }
            (Ok(frames), room) => {
                self.order.care.most_bytes = room.map(|room| room - size);
                self.ledger.take(tag, frames);
            }
        }
        Ok(())
    }

    fn count_conversion(&self) {
        if self.progress.borrow().converted == 0 {
            tracing::warn!(
                queue = %duemq_core::shown(self.order.queue),
                "a shovel converts messages of AMQP 1.0 to AMQP 0-9-1, which drops their subject, footer and more; \
                 only a DueMQ takes them unchanged, and only without dest-publish-properties"
            );
        }
        self.progress.send_modify(|it| it.converted += 1);
    }

    fn leave(&mut self, why: &str) {
        self.ledger.leave(self.delivery.tag);
        self.progress.send_modify(|it| it.refusal = Some(why.into()));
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
