//! Moves the messages of one queue, as far as DueMQ will keep them.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use duemq_shovel::{Entrance, Link, Move, Progress, Quota, Target, release};
use duemq_wire::Table;
use indicatif::ProgressBar;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::entry::Place;
use crate::management::{Management, PRESENT_COUNTS};
use crate::twin::Twin;

const PREFETCH: u16 = 1000;
/// A queue is given up when nothing has moved for this long.
const STALL_TIME: Duration = Duration::from_secs(15);
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// How long RabbitMQ gets to show that it has the last acknowledgements.
const SETTLE_TIME: Duration = Duration::from_secs(1);

pub struct Passage<'a> {
    pub place: &'a Place,
    /// How many messages are ready on RabbitMQ.
    pub waiting: u64,
    /// The queue on DueMQ before the move.
    pub before: Twin,
    pub progress: watch::Sender<Progress>,
}

/// What a passage keeps an eye on while it runs.
pub struct Surroundings<'a> {
    pub rabbitmq: &'a Management,
    pub duemq: &'a Management,
    pub bar: &'a ProgressBar,
    pub interrupted: &'a watch::Receiver<bool>,
}

impl Passage<'_> {
    /// Confirmed by DueMQ and acknowledged on RabbitMQ.
    pub fn moved(&self) -> u64 {
        self.progress.borrow().forwarded
    }

    pub async fn run(&self, links: &mut (Link, Link), around: &Surroundings<'_>) -> Result<()> {
        self.before.check_ttl()?;
        let room = self.before.room();
        if room > 0 {
            self.carry(self.waiting.min(room), links, around).await?;
        }
        ensure!(
            room >= self.waiting,
            "its max-length on DueMQ left room for {room} of {} messages; run again when consumers have made more",
            self.waiting
        );
        Ok(())
    }

    async fn carry(
        &self,
        count: u64,
        (source, destination): &mut (Link, Link),
        around: &Surroundings<'_>,
    ) -> Result<()> {
        let queue = self.place.1.as_bytes();
        let entrance = Entrance::to(queue);
        entrance.open(destination).await.context("on DueMQ")?;
        let exchange = Some(entrance.exchange.clone());
        let target = Target { exchange, mandatory: true, leaves_timed: true, ..Target::default() };
        let (care, prefetch) = self.before.care(self.waiting, PREFETCH);
        let order = Move {
            queue,
            consumer_arguments: Table::EMPTY,
            prefetch,
            quota: Quota::AtMost(count),
            waits_for_refused: false,
            care,
            target: &target,
        };
        let (mut watched, shown) = (Ok(()), around.bar.position());
        let ending =
            order.carry(source, destination, &self.progress, async { watched = self.watch(around).await }).await;
        around.bar.set_position(shown + self.moved());
        if ending.is_ok() && !self.before.is_quorum() {
            self.await_acknowledgements(source, around.rabbitmq).await;
        }
        let released = release(source, destination).await;
        let removed = entrance.remove(destination).await;
        ending.and(released)?;
        let Progress { set_aside, refusal, .. } = self.progress.borrow().clone();
        match refusal.filter(|_| set_aside > 0) {
            Some(why) => bail!(why),
            None => watched.and(removed),
        }
    }

    /// On the way to a classic queue on another node, the closing of a channel can overtake its acknowledgements, and
    /// the messages then come back although they have moved. If this fails, the final count tells.
    async fn await_acknowledgements(&self, source: &mut Link, rabbitmq: &Management) {
        let ((vhost, name), end) = (self.place, Instant::now() + SETTLE_TIME);
        let Progress { pending, set_aside, .. } = *self.progress.borrow();
        // The question sends them off.
        while source.count(name.as_bytes()).await.is_ok() && Instant::now() < end {
            let queue = rabbitmq.queue(vhost, name, PRESENT_COUNTS).unwrap_or_default();
            if queue["messages_unacknowledged"].as_u64().is_some_and(|count| count <= pending + set_aside) {
                return;
            }
            sleep(LOOK_INTERVAL / 10).await;
        }
    }

    /// Returns when the move is to stop: without an error if the user wants it to.
    async fn watch(&self, around: &Surroundings<'_>) -> Result<()> {
        let (shown, mut moved, mut since) = (around.bar.position(), 0, Instant::now());
        while !*around.interrupted.borrow() {
            sleep(LOOK_INTERVAL).await;
            let Progress { forwarded, pending, blocked, .. } = self.progress.borrow().clone();
            if std::mem::replace(&mut moved, forwarded) != forwarded {
                since = Instant::now();
                around.bar.set_position(shown + forwarded);
            } else if since.elapsed() >= STALL_TIME {
                bail!(blocked.unwrap_or_else(|| format!("nothing moved for {STALL_TIME:?}")));
            }
            if self.before.has_limit() {
                let now = Twin(around.duemq.queue(&self.place.0, &self.place.1, &[])?);
                ensure!(
                    !now.is_crowded(&self.before, forwarded + pending),
                    "others publish to it on DueMQ, and it is half full; run again when consumers have made room"
                );
            }
        }
        Ok(())
    }
}
