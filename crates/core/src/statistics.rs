//! What the core has done since it started.

/// The index of the first bound that is not below the value, or else the number of bounds.
#[inline]
fn bucket(bounds: &[u64], value: u64) -> usize {
    bounds.iter().take_while(|bound| **bound < value).count()
}

/// Counts durations in fixed buckets.
#[derive(Clone, Debug, Default)]
pub struct Histogram {
    /// One for each bound, and one for the rest.
    pub counts: [u64; Self::BOUNDS_MICROS.len() + 1],
    pub sum_micros: u64,
}

impl Histogram {
    /// The upper ends of the buckets.
    pub const BOUNDS_MICROS: [u64; 15] = [
        250, 500, 1_000, 2_000, 3_000, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 5_000_000,
        30_000_000,
    ];

    #[inline]
    pub fn record(&mut self, micros: u64) {
        self.counts[bucket(&Self::BOUNDS_MICROS, micros)] += 1;
        self.sum_micros = self.sum_micros.saturating_add(micros);
    }
}

/// Counts published bodies by size.
#[derive(Clone, Copy, Debug, Default)]
pub struct BodySizes {
    /// One for each bound, and one for the rest.
    pub counts: [u64; Self::BOUNDS.len() + 1],
    pub sum: u64,
}

impl BodySizes {
    /// The upper ends of the buckets, as RabbitMQ has them.
    pub const BOUNDS: [u64; 8] = [100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000];

    #[inline]
    pub fn record(&mut self, bytes: u64) {
        self.counts[bucket(&Self::BOUNDS, bytes)] += 1;
        self.sum += bytes;
    }
}

/// Deliveries by how they were asked for, repeats included. Each pair is without and with acknowledgement.
#[derive(Clone, Copy, Debug, Default)]
pub struct Deliveries {
    pub consumed: [u64; 2],
    pub got: [u64; 2],
    /// Each get that found nothing.
    pub empty_gets: u64,
}

impl Deliveries {
    #[inline]
    pub fn total(&self) -> u64 {
        self.consumed.iter().chain(&self.got).sum()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Statistics {
    pub published: u64,
    pub body_sizes: BodySizes,
    /// Copies that entered a queue.
    pub routed: u64,
    pub unroutable_dropped: u64,
    pub unroutable_returned: u64,
    pub delivered: Deliveries,
    pub redelivered: u64,
    pub acknowledged: u64,
    pub expired: u64,
    /// By [`DeathReason`](crate::DeathReason).
    pub dead_lettered: [u64; 4],
    pub held: u64,
    pub released: u64,
    /// Schedules that were cancelled or replaced.
    pub cancelled: u64,
    pub undeliverable: u64,
    /// Undeliverable messages that went because of their age or their queue's size.
    pub undeliverable_dropped: u64,
    /// Publishes with an `x-delay` that no delayed exchange saw.
    pub ignored_delays: u64,
    /// From a deadline to the moment when it was acted on.
    pub lateness: Histogram,
    /// Writing and syncing one batch.
    pub sync_time: Histogram,
    pub queues_declared: u64,
    pub queues_created: u64,
    pub queues_deleted: u64,
}
