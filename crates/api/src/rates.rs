//! Reads all counters at a steady pace, for message rates and for an hour of history.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use duemq_core::{
    Broker, ChannelId, ChannelTraffic, ConnectionId, Deliveries, ExchangeId, Histogram, QueueId, QueueTraffic,
    Statistics, VhostId,
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{Identity, Management, Result, Role};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
const KEPT_SAMPLES: usize = 1800;

/// Per second, between the last two samples.
#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
pub struct Rate {
    pub rate: f64,
}

/// A struct of counts, each with its rate in the field that RabbitMQ has for it.
macro_rules! counters {
    ($(#[$doc:meta])* $name:ident { $($count:ident $rate:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
        pub struct $name {
            $(pub $count: u64, pub $rate: Rate,)*
        }

        impl $name {
            /// In the order of the fields.
            pub(crate) fn new(pairs: impl IntoIterator<Item = (u64, f64)>) -> Self {
                let mut pairs = pairs.into_iter();
                $(let ($count, $rate) = pairs.next().unwrap_or_default();)*
                Self { $($count, $rate: Rate { rate: $rate },)* }
            }
        }
    };
}

counters! {
    /// `deliver_get` is the sum of `deliver`, `deliver_no_ack`, `get` and `get_no_ack`.
    MessageStats {
        publish publish_details, deliver_get deliver_get_details, ack ack_details,
        redeliver redeliver_details, expire expire_details, dead_letter dead_letter_details,
        deliver_no_ack deliver_no_ack_details, deliver deliver_details, get_no_ack get_no_ack_details, get get_details,
        get_empty get_empty_details,
    }
}
counters!(ChannelStats { publish publish_details, deliver deliver_details, deliver_get deliver_get_details, ack ack_details, });
counters!(ExchangeStats { publish_in publish_in_details, publish_out publish_out_details, });
counters!(Octets { recv_oct recv_oct_details, send_oct send_oct_details, });
counters! {
    /// What is counted only for the whole broker.
    BrokerStats {
        confirm confirm_details, return_unroutable return_unroutable_details, drop_unroutable drop_unroutable_details,
        hold hold_details, release release_details, undeliverable undeliverable_details,
    }
}
counters! {
    ChurnRates {
        connection_created connection_created_details, connection_closed connection_closed_details,
        channel_created channel_created_details, channel_closed channel_closed_details,
        queue_declared queue_declared_details, queue_created queue_created_details, queue_deleted queue_deleted_details,
    }
}
counters! {
    /// `messages` also includes those that wait for a retry.
    Depth {
        messages messages_details, messages_ready messages_ready_details,
        messages_unacknowledged messages_unacknowledged_details,
    }
}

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

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    Queue(VhostId, QueueId),
    QueueDepth(VhostId, QueueId),
    /// The sums over its queues.
    Vhost(VhostId),
    VhostDepth(VhostId),
    Exchange(ExchangeId),
    Channel(ChannelId),
    Connection(ConnectionId),
}

/// A subject's counts, in the order of the fields of its struct.
pub(crate) type Counts = [u64; 11];
/// Each count with its rate.
pub(crate) type Rated = [(u64, f64); 11];

pub(crate) fn padded<const N: usize>(counts: [u64; N]) -> Counts {
    std::array::from_fn(|at| counts.get(at).copied().unwrap_or(0))
}

#[inline]
pub(crate) fn add_counts(sums: &mut Counts, counts: Counts) {
    sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
}

pub(crate) fn sum_rated(all: impl Iterator<Item = Rated>) -> Rated {
    all.fold(Rated::default(), |sums, it| std::array::from_fn(|at| (sums[at].0 + it[at].0, sums[at].1 + it[at].1)))
}

pub(crate) fn queue_counts(it: QueueTraffic) -> Counts {
    let Deliveries { consumed: [no_ack, deliver], got: [get_no_ack, get], empty_gets } = it.delivered;
    let QueueTraffic { published, acknowledged: acks, redelivered: repeats, expired, dead_lettered: dead, .. } = it;
    [published, it.delivered.total(), acks, repeats, expired, dead, no_ack, deliver, get_no_ack, get, empty_gets]
}

pub(crate) fn broker_counts(it: &Statistics) -> Counts {
    let Statistics { published, delivered, redelivered, acknowledged, expired, .. } = *it;
    let dead_lettered = it.dead_lettered.iter().sum();
    queue_counts(QueueTraffic { published, delivered, redelivered, acknowledged, expired, dead_lettered })
}

pub(crate) fn depth_counts(it: duemq_core::Counts) -> Counts {
    let (ready, unacknowledged) = (it.ready.messages, it.unacknowledged.messages);
    padded([ready + unacknowledged + it.backing_off.messages, ready, unacknowledged])
}

pub(crate) fn channel_counts(it: ChannelTraffic) -> Counts {
    padded([it.published, it.delivered, it.delivered, it.acknowledged])
}

#[derive(Default)]
struct Reading {
    statistics: Statistics,
    /// Without those that are all zero.
    counts: foldhash::HashMap<Subject, Counts>,
}

impl Reading {
    fn of(&self, subject: Subject) -> Counts {
        self.counts.get(&subject).copied().unwrap_or_default()
    }

    /// A vhost's traffic goes on from the reading before, so that deleting a queue does not make it fall.
    fn add_vhosts(&mut self, before: &Self) {
        let mut sums = foldhash::HashMap::default();
        for (&subject, &counts) in &self.counts {
            match subject {
                Subject::Queue(vhost, _) => {
                    let (earlier, vhost) = (before.of(subject), Subject::Vhost(vhost));
                    let growth = std::array::from_fn(|at| counts[at].saturating_sub(earlier[at]));
                    add_counts(sums.entry(vhost).or_insert_with(|| before.of(vhost)), growth);
                }
                Subject::QueueDepth(vhost, _) => {
                    add_counts(sums.entry(Subject::VhostDepth(vhost)).or_default(), counts)
                }
                _ => {}
            }
        }
        self.counts.extend(sums);
    }
}

#[derive(Clone, Default)]
pub(crate) struct Rates {
    before: Arc<Reading>,
    after: Arc<Reading>,
    seconds: f64,
}

impl Rates {
    fn between(&self, before: u64, after: u64) -> f64 {
        if before == after { 0.0 } else { ((after as f64 - before as f64) / self.seconds * 10.0).round() / 10.0 }
    }

    /// Puts the subject's rates beside its counts of this moment.
    pub fn of(&self, subject: Subject, counts: Counts) -> Rated {
        // Only a depth falls. Anything else that the later reading lacks was gone by then.
        let is_depth = matches!(subject, Subject::QueueDepth(..) | Subject::VhostDepth(_));
        let before = self.before.of(subject);
        let after =
            self.after.counts.get(&subject).copied().unwrap_or(if is_depth { Counts::default() } else { before });
        std::array::from_fn(|at| (counts[at], self.between(before[at], after[at])))
    }

    /// `None` if nothing was ever counted.
    pub fn if_any(&self, subject: Subject, counts: Counts) -> Option<Rated> {
        (counts != Counts::default()).then(|| self.of(subject, counts))
    }

    pub fn of_broker<const N: usize>(&self, now: &Statistics, pick: fn(&Statistics) -> [u64; N]) -> [(u64, f64); N] {
        let [now, before, after] = [now, &self.before.statistics, &self.after.statistics].map(pick);
        std::array::from_fn(|at| (now[at], self.between(before[at], after[at])))
    }

    fn sample(&self, at: u64) -> Sample {
        let (before, after) = (&self.before.statistics.lateness, &self.after.statistics.lateness);
        let counts: Vec<u64> = after.counts.iter().zip(before.counts).map(|(after, before)| after - before).collect();
        let (total, mut so_far) = (counts.iter().sum::<u64>(), 0);
        let bucket = counts.iter().position(|count| {
            so_far += count;
            so_far * 100 >= total * 99
        });
        let bounds = Histogram::BOUNDS_MICROS;
        let rates = self.of_broker(&self.after.statistics, |it| {
            let dead_lettered = it.dead_lettered.iter().sum();
            [it.published, it.delivered.total(), it.acknowledged, it.expired, dead_lettered, it.held, it.released]
        });
        let [publish_rate, deliver_rate, ack_rate, expire_rate, dead_letter_rate, hold_rate, release_rate] =
            rates.map(|(_, rate)| rate);
        let (mut ready, mut unacknowledged, mut delayed) = (0, 0, 0);
        for (subject, counts) in &self.after.counts {
            match subject {
                Subject::VhostDepth(_) => (ready, unacknowledged) = (ready + counts[1], unacknowledged + counts[2]),
                Subject::Exchange(_) => delayed += counts[2],
                _ => {}
            }
        }
        Sample {
            at,
            publish_rate,
            deliver_rate,
            ack_rate,
            expire_rate,
            dead_letter_rate,
            hold_rate,
            release_rate,
            messages_ready: ready,
            messages_unacknowledged: unacknowledged,
            messages_delayed: delayed,
            lateness_mean_ms: (total > 0).then(|| (after.sum_micros - before.sum_micros) as f64 / total as f64 / 1e3),
            lateness_p99_ms: bucket.filter(|_| total > 0).map(|at| bounds[at.min(bounds.len() - 1)] as f64 / 1e3),
        }
    }
}

#[derive(Default)]
pub(crate) struct Sampler(Mutex<(Rates, VecDeque<Sample>)>);

impl Sampler {
    fn lock(&self) -> MutexGuard<'_, (Rates, VecDeque<Sample>)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn rates(&self) -> Rates {
        self.lock().0.clone()
    }
}

fn copy_counts(broker: &Broker, subject: Subject, rows: &mut Vec<(Subject, Counts)>) -> Option<()> {
    let mut keep = |subject, counts| rows.extend((counts != Counts::default()).then_some((subject, counts)));
    match subject {
        Subject::Queue(vhost, id) => {
            let queue = broker.state().queues.get(&id)?;
            keep(subject, queue_counts(queue.traffic));
            keep(Subject::QueueDepth(vhost, id), depth_counts(queue.backlog.counts()));
        }
        Subject::Exchange(id) => {
            let it = broker.state().exchanges.get(&id)?;
            keep(subject, padded([it.traffic.publish_in, it.traffic.publish_out, it.messages_delayed()]));
        }
        Subject::Connection(connection) => {
            let it = broker.connection(connection)?;
            keep(subject, padded([it.bytes_received, it.bytes_sent]));
            for (number, channel) in it.channels() {
                keep(Subject::Channel(ChannelId { connection, number }), channel_counts(channel.traffic));
            }
        }
        Subject::QueueDepth(..) | Subject::Vhost(_) | Subject::VhostDepth(_) | Subject::Channel(_) => {}
    }
    Some(())
}

impl Management {
    /// Returns once the broker has stopped.
    pub(crate) async fn keep_sampling(&self) -> Result<()> {
        let (_, mut before) = self.take_reading(&Reading::default()).await?;
        let mut last = Instant::now();
        loop {
            tokio::time::sleep(SAMPLE_INTERVAL).await;
            let (at, after) = self.take_reading(&before).await?;
            let seconds = std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64();
            let rates = Rates { before: std::mem::replace(&mut before, after.clone()), after, seconds };
            let sample = rates.sample(at);
            let (latest, history) = &mut *self.sampler.lock();
            *latest = rates;
            if history.len() == KEPT_SAMPLES {
                history.pop_front();
            }
            history.push_back(sample);
        }
    }

    async fn take_reading(&self, before: &Reading) -> Result<(u64, Arc<Reading>)> {
        let survey = |broker: &mut Broker| {
            let vhosts = broker.state().vhosts.iter();
            let queues = vhosts.flat_map(|(id, vhost)| vhost.queues.values().map(|queue| Subject::Queue(*id, *queue)));
            let exchanges = broker.state().exchanges.keys().copied().map(Subject::Exchange);
            let connections = broker.connections().map(|connection| Subject::Connection(connection.id));
            (broker.epoch_ms(), broker.statistics().clone(), queues.chain(exchanges).chain(connections).collect())
        };
        let (at, statistics, subjects) = self.handle.read(survey).await?;
        let counts = self.gather(subjects, copy_counts).await?.into_iter().collect();
        let mut reading = Reading { statistics, counts };
        reading.add_vhosts(before);
        Ok((at, Arc::new(reading)))
    }

    /// The samples of the last `age`, the oldest first. They cover all vhosts, so this needs `Role::Monitoring`.
    pub async fn history(&self, who: &Identity, age: Duration) -> Result<Vec<Sample>> {
        self.authorize(who, Role::Monitoring).await?;
        let wanted = (age.as_secs() / SAMPLE_INTERVAL.as_secs()) as usize;
        let history = &self.sampler.lock().1;
        Ok(history.iter().skip(history.len().saturating_sub(wanted)).copied().collect())
    }
}
