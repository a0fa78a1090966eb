//! Reads all counters at a steady pace, for message rates and for an hour of history.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use duemq_broker::{Broker, Query};
use duemq_core::{ConnectionId, ExchangeId, Histogram, QueueId, VhostId};
use foldhash::HashMap;
use serde::Serialize;
use utoipa::ToSchema;

use crate::counters::{
    BrokerStatistics, ChannelCounts, Counters, DepthCounts, ExchangeCounts, MessageCounts, OctetCounts,
};
use crate::login::authorize;
use crate::samples::{KeptReadings, Series};
use crate::slices::{Copied, copy_rows};
use crate::{Depth, Identity, Management, Result, Role};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
const KEPT_SAMPLES: usize = 1800;

/// The whole broker at one moment. Rates are per second, since the sample before.
#[derive(Clone, Copy, Debug, Serialize, ToSchema)]
pub struct Sample {
    /// Epoch milliseconds.
    pub at: u64,
    pub publish_rate: f64,
    pub deliver_rate: f64,
    pub ack_rate: f64,
    pub expire_rate: f64,
    pub dead_letter_rate: f64,
    pub hold_rate: f64,
    pub release_rate: f64,
    pub messages_ready: u64,
    pub messages_unacknowledged: u64,
    pub messages_delayed: u64,
    /// Null if no deadline passed.
    pub lateness_mean_ms: Option<f64>,
    /// The upper end of the histogram's bucket, which is 30 s for anything later too.
    pub lateness_p99_ms: Option<f64>,
}

#[derive(Clone, Copy)]
enum Subject {
    Queue(QueueId),
    Exchange(ExchangeId),
    Connection(ConnectionId),
}

/// Counts that are not all zero.
enum Counted {
    Queue(VhostId, QueueId, MessageCounts, DepthCounts),
    Exchange { id: ExchangeId, counts: ExchangeCounts, held: u64 },
    Connection(ConnectionId, OctetCounts),
    Channel(ConnectionId, u16, ChannelCounts),
}

impl Copied for Counted {
    type Key = Subject;

    fn copy(broker: &Broker, subject: Subject, rows: &mut Vec<Self>) -> Option<()> {
        let core = broker.core();
        match subject {
            Subject::Queue(id) => {
                let queue = core.queue(id)?;
                let (traffic, depth) =
                    (MessageCounts::of(queue.traffic), DepthCounts::of(core.state().backlog(id).counts()));
                let has_any = traffic.if_any().is_some() || depth.messages > 0;
                rows.extend(has_any.then_some(Self::Queue(queue.definition.vhost, id, traffic, depth)));
            }
            Subject::Exchange(id) => {
                let (counts, held) = (ExchangeCounts::of(core.exchange(id)?.traffic), core.state().held_count(id));
                rows.extend((counts.if_any().is_some() || held > 0).then_some(Self::Exchange { id, counts, held }));
            }
            Subject::Connection(id) => {
                let session = broker.sessions().get(id)?;
                rows.push(Self::Connection(id, OctetCounts::of(&session.transport)));
                rows.extend(session.protocol.channels().filter_map(|(number, channel)| {
                    Some(Self::Channel(id, number, ChannelCounts::of(channel.traffic).if_any()?))
                }));
            }
        }
        Some(())
    }
}

/// All counters at about one moment. What has counted nothing may be missing.
#[derive(Default)]
pub(crate) struct Reading {
    /// Epoch milliseconds.
    pub at: u64,
    pub broker: BrokerStatistics,
    pub queues: HashMap<QueueId, MessageCounts>,
    /// The time of the first reading that had a queue's present traffic.
    queues_since: HashMap<QueueId, u64>,
    pub queue_depths: HashMap<QueueId, DepthCounts>,
    /// The sums over a vhost's queues, those that are deleted included.
    pub vhosts: HashMap<VhostId, MessageCounts>,
    pub vhost_depths: HashMap<VhostId, DepthCounts>,
    pub exchanges: HashMap<ExchangeId, ExchangeCounts>,
    pub connections: HashMap<ConnectionId, OctetCounts>,
    pub channels: HashMap<(ConnectionId, u16), ChannelCounts>,
    held: u64,
}

/// A reading with the broker's own counters, and the subjects that are still to be added.
struct BeginReading;

impl Query for BeginReading {
    type Answer = (Reading, Vec<Subject>);

    fn vhost(&self) -> Option<&str> {
        None
    }

    fn answer(self, broker: &Broker) -> Self::Answer {
        let (catalog, at) = (broker.core().catalog(), broker.core().clock().epoch_ms());
        let queues = catalog.queues().keys().copied().map(Subject::Queue);
        let exchanges = catalog.exchanges().keys().copied().map(Subject::Exchange);
        let connections = broker.sessions().iter().map(|session| Subject::Connection(session.transport.id));
        let vhosts = catalog.vhosts().keys().map(|id| (*id, MessageCounts::default())).collect();
        let reading = Reading { at, broker: BrokerStatistics::of(broker), vhosts, ..Reading::default() };
        (reading, queues.chain(exchanges).chain(connections).collect())
    }
}

impl Reading {
    /// A vhost's traffic goes on from the reading before, so that deleting a queue does not make it fall.
    async fn take(ops: &Management, before: &Self) -> Result<Self> {
        let (mut reading, subjects) = ops.handle.query(BeginReading).await?;
        reading.vhosts.iter_mut().for_each(|(id, sum)| *sum = before.vhosts.get(id).copied().unwrap_or_default());
        copy_rows(ops, None, subjects).await?.into_iter().for_each(|row| reading.add(row, before));
        Ok(reading)
    }

    /// How many objects it has counts of.
    pub fn len(&self) -> usize {
        self.queues.len() + self.vhosts.len() + self.exchanges.len() + self.connections.len() + self.channels.len()
    }

    fn add(&mut self, row: Counted, before: &Self) {
        match row {
            Counted::Queue(vhost, id, traffic, depth) => {
                let growth = traffic.combine(before.queues.get(&id).copied().unwrap_or_default(), u64::saturating_sub);
                self.vhosts.entry(vhost).and_modify(|sum| *sum = sum.plus(growth));
                self.vhost_depths.entry(vhost).and_modify(|sum| *sum = sum.plus(depth)).or_insert(depth);
                let since = before.queues_since.get(&id).filter(|_| growth.if_any().is_none());
                self.queues_since.insert(id, since.copied().unwrap_or(self.at));
                self.queues.insert(id, traffic);
                self.queue_depths.insert(id, depth);
            }
            Counted::Exchange { id, counts, held } => {
                self.exchanges.insert(id, counts);
                self.held += held;
            }
            Counted::Connection(id, counts) => _ = self.connections.insert(id, counts),
            Counted::Channel(id, number, counts) => _ = self.channels.insert((id, number), counts),
        }
    }
}

/// The last two readings, and those that a request wants samples of.
#[derive(Clone, Default)]
pub(crate) struct Rates {
    before: Arc<Reading>,
    after: Arc<Reading>,
    seconds: f64,
    of_lengths: Series,
    of_traffic: Series,
}

impl Rates {
    /// Puts rates beside the counts of this moment. What the later reading lacks was gone by then, and has no rate.
    pub fn of<C: Counters>(&self, now: C, pick: impl Fn(&Reading) -> Option<C>) -> C::View {
        self.view(now, pick, &self.of_traffic)
    }

    fn view<C: Counters>(&self, now: C, pick: impl Fn(&Reading) -> Option<C>, series: &Series) -> C::View {
        let before = pick(&self.before).unwrap_or_default();
        let past: Vec<_> = series.iter().map(|(at, reading)| (*at, pick(reading).unwrap_or_default())).collect();
        now.view(before, pick(&self.after).unwrap_or(before), self.seconds, &past)
    }

    /// Since when a queue's traffic has stood at these counts, in epoch milliseconds, if it has for a whole sample.
    pub fn still_since(&self, queue: QueueId, now: MessageCounts) -> Option<u64> {
        let is_still = self.before.queues.get(&queue).copied().unwrap_or_default() == now;
        is_still.then(|| self.before.queues_since.get(&queue).copied().filter(|_| now.if_any().is_some()).unwrap_or(0))
    }

    /// Only a depth falls, so one that a reading lacks was zero.
    pub fn of_depth(&self, now: DepthCounts, pick: impl Fn(&Reading) -> Option<DepthCounts>) -> Depth {
        self.view(now, |reading| pick(reading).or(Some(DepthCounts::default())), &self.of_lengths)
    }

    pub fn of_broker<C: Counters>(&self, now: &BrokerStatistics, pick: fn(&BrokerStatistics) -> C) -> C::View {
        self.of(pick(now), |reading| Some(pick(&reading.broker)))
    }

    fn sample(&self) -> Sample {
        let (before, after) = (&self.before.broker.core.lateness, &self.after.broker.core.lateness);
        let counts: Vec<u64> =
            after.counts.iter().zip(before.counts).map(|(after, before)| after.saturating_sub(before)).collect();
        let (total, mut so_far) = (counts.iter().sum::<u64>(), 0);
        let bucket = counts.iter().position(|count| {
            so_far += count;
            so_far * 100 >= total * 99
        });
        let (bounds, late_micros) = (Histogram::BOUNDS_MICROS, after.sum_micros.saturating_sub(before.sum_micros));
        let flow = self.of_broker(&self.after.broker, BrokerStatistics::messages);
        let own = self.of_broker(&self.after.broker, BrokerStatistics::own);
        let depth = self.after.vhost_depths.values().copied().fold(DepthCounts::default(), Counters::plus);
        Sample {
            at: self.after.at,
            publish_rate: flow.publish_details.rate,
            deliver_rate: flow.deliver_get_details.rate,
            ack_rate: flow.ack_details.rate,
            expire_rate: flow.expire_details.rate,
            dead_letter_rate: flow.dead_letter_details.rate,
            hold_rate: own.hold_details.rate,
            release_rate: own.release_details.rate,
            messages_ready: depth.messages_ready,
            messages_unacknowledged: depth.messages_unacknowledged,
            messages_delayed: self.after.held,
            lateness_mean_ms: (total > 0).then(|| late_micros as f64 / total as f64 / 1e3),
            lateness_p99_ms: bucket.filter(|_| total > 0).map(|at| bounds[at.min(bounds.len() - 1)] as f64 / 1e3),
        }
    }
}

#[derive(Default)]
pub(crate) struct Sampler(Mutex<(Rates, VecDeque<Sample>, KeptReadings)>);

impl Sampler {
    fn lock(&self) -> MutexGuard<'_, (Rates, VecDeque<Sample>, KeptReadings)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record(&self, rates: Rates) {
        let sample = rates.sample();
        let (latest, history, kept) = &mut *self.lock();
        kept.add(rates.after.clone());
        *latest = rates;
        if history.len() == KEPT_SAMPLES {
            history.pop_front();
        }
        history.push_back(sample);
    }
}

/// For an answer about so many objects.
pub(crate) fn latest(ops: &Management, objects: usize) -> Rates {
    let (rates, _, kept) = &*ops.sampler.lock();
    let [of_lengths, of_traffic] = kept.series(ops.sampling, objects);
    Rates { of_lengths, of_traffic, ..rates.clone() }
}

/// Returns once the broker has stopped. In a cluster there are samples only while this node leads.
pub(crate) async fn keep_sampling(ops: Management) {
    while sample_while_answered(&ops).await.is_err() && ops.settings.cluster.is_some() {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

async fn sample_while_answered(ops: &Management) -> Result<()> {
    // What fell due during an outage is handled before the first reading, and belongs in the first sample.
    let first = Reading::take(ops, &Reading::default()).await?;
    let mut before = Arc::new(Reading { broker: BrokerStatistics::default(), ..first });
    let mut last = Instant::now();
    loop {
        tokio::time::sleep(SAMPLE_INTERVAL).await;
        let after = Arc::new(Reading::take(ops, &before).await?);
        let seconds = std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64();
        let before = std::mem::replace(&mut before, after.clone());
        ops.sampler.record(Rates { before, after, seconds, ..Rates::default() });
    }
}

/// The samples of the last `age`, the oldest first. They cover all vhosts, so this needs `Role::Monitoring`.
pub async fn history(ops: &Management, who: &Identity, age: Duration) -> Result<Vec<Sample>> {
    authorize(ops, who, Role::Monitoring).await?;
    let wanted = (age.as_secs() / SAMPLE_INTERVAL.as_secs()) as usize;
    let history = &ops.sampler.lock().1;
    Ok(history.iter().skip(history.len().saturating_sub(wanted)).copied().collect())
}
