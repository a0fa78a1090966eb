//! The named workloads, and the shape that each has unless flags change it.

use std::time::Duration;

use clap::ValueEnum;

use crate::shape::{Limit, Shape, Span, Timing, Wave};

const HOUR_MS: u64 = 3_600_000;
const SHORT_DELAYS: Span = Span { min_ms: 500, max_ms: 3_000 };
const LONG_DELAYS: Span = Span { min_ms: HOUR_MS, max_ms: 30 * 24 * HOUR_MS };
const WAVE: Wave = Wave { lead_ms: 60_000, per_second: 20_000 };
const STEADY_RATE: u64 = 5_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Workload {
    /// Publish and consume at full speed
    Flow,
    /// Flow with 16 KiB bodies, window and prefetch 200
    #[value(name = "flow-16k")]
    Flow16k,
    /// Flow through 64 queues, each with its publisher and consumer, window and prefetch 20
    #[value(name = "flow-64")]
    Flow64,
    /// Wait for each confirm
    OneByOne,
    /// Fill a queue with 2 million messages, then drain it
    Backlog,
    /// A queue TTL of 1 s into a dead-letter queue, at full speed
    QueueTtl,
    /// Message TTLs of 0.1 to 3 s into a dead-letter queue, 5,000 a second
    MixedTtl,
    /// An x-delay of 1 s, at full speed
    DelaySame,
    /// An x-delay of 0.5 to 3 s, at full speed
    DelayFlow,
    /// 200,000 delayed messages that fall due in the same millisecond
    Storm,
    /// Schedule 1 million messages 1 hour to 30 days ahead, then time short delays beside them
    Hold,
    /// Hold, with a random x-schedule-id on each message; then cancel 90%
    Keyed,
    /// Hold 1 million ids, then cancel scattered ones for 10 s
    Cancel,
    /// Hold 1 million ids, then replace scattered ones for 10 s
    Replace,
    /// Hold 1 million ids, then schedule new ones for 10 s
    NewIds,
    /// 400,000 delays that fall due after a minute, shuffled, at 20,000 a second
    DueDelays,
    /// The same as message TTLs with 2 KiB bodies, into a dead-letter queue
    DueTtls,
    /// Retry connecting, and report the time until a new delayed message arrives; start it with the broker
    FirstTrip,
    /// Fill a queue with 2 million messages, then purge it
    Purge,
    /// Publish-to-consume latency at 200 messages a second; run it beside other work
    Latency,
    /// Open and close connections, one after another
    ChurnConnections,
    /// Open and close channels, one after another
    ChurnChannels,
    /// Declare and delete durable queues, one after another
    ChurnQueues,
}

impl Workload {
    /// What `--all` runs. `hold` comes last, because some brokers keep its messages after their exchange is gone.
    pub fn standard() -> Vec<Self> {
        Self::value_variants().iter().copied().filter(|workload| *workload <= Self::Hold).collect()
    }

    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    pub fn shape(self) -> Shape {
        let base = Shape::default();
        let second = Span::exactly(1_000);
        // A wait begins when the broker reads the message, so a small window keeps the time in the socket short.
        let due = Shape { limit: Limit::count(400_000), window: 200, fresh_bodies: true, ..Shape::default() };
        let held = Shape { timing: Timing::Delay(LONG_DELAYS), fresh_bodies: true, ..Shape::default() };
        match self {
            Self::Flow | Self::ChurnConnections | Self::ChurnChannels | Self::ChurnQueues => base,
            Self::Flow16k => Shape { size: 16 * 1024, window: 200, prefetch: 200, ..base },
            Self::Flow64 => Shape { queues: 64, window: 20, prefetch: 20, ..base },
            Self::OneByOne => Shape { window: 1, ..base },
            Self::Backlog | Self::Purge => Shape { limit: Limit::count(2_000_000), ..base },
            Self::QueueTtl => Shape { timing: Timing::QueueTtl(second.min_ms), ..base },
            Self::MixedTtl => {
                Shape { timing: Timing::MessageTtl(Span { min_ms: 100, max_ms: 3_000 }), rate: STEADY_RATE, ..base }
            }
            Self::DelaySame => Shape { timing: Timing::Delay(second), ..base },
            Self::DelayFlow => Shape { timing: Timing::Delay(SHORT_DELAYS), ..base },
            Self::Storm => Shape { limit: Limit::count(200_000), timing: Timing::Storm(None), ..base },
            Self::Hold | Self::Keyed => {
                Shape { limit: Limit { count: Some(1_000_000), duration: Some(Duration::from_secs(120)) }, ..held }
            }
            Self::Cancel | Self::Replace | Self::NewIds => {
                Shape { limit: Limit { count: None, duration: Some(Duration::from_secs(10)) }, held: 1_000_000, ..held }
            }
            Self::DueDelays => Shape { timing: Timing::DueDelays(WAVE), ..due },
            Self::DueTtls => Shape { timing: Timing::DueTtls(WAVE), size: 2 * 1024, ..due },
            Self::FirstTrip => Shape {
                limit: Limit::count(1),
                timing: Timing::Delay(Span::exactly(1)),
                timeout: Duration::from_secs(300),
                ..base
            },
            Self::Latency => Shape { rate: 200, ..base },
        }
    }
}

/// The short delays that `hold` times beside the messages that it has scheduled with the shape `held`.
pub fn beside(held: &Shape) -> Shape {
    Shape { limit: Shape::default().limit, timing: Timing::Delay(SHORT_DELAYS), rate: STEADY_RATE, ..held.clone() }
}

/// Publishes `count` messages of the shape `measured` at full speed, to prepare or to check a measurement.
pub fn unmeasured(measured: &Shape, count: u64) -> Shape {
    let Shape { rate, window, transaction, redeclare, .. } = Shape::default();
    Shape { limit: Limit::count(count), rate, window, transaction, redeclare, mode: None, ..measured.clone() }
}

/// The bystander of work with the shape `measured`. Its window is so wide that a stalled broker does not slow it down.
pub fn bystander(measured: &Shape) -> Shape {
    Shape {
        limit: Limit { count: None, duration: None },
        timing: Timing::Delay(Span { min_ms: 100, max_ms: 500 }),
        rate: 200,
        window: 1_000_000,
        timeout: measured.timeout,
        ..Shape::default()
    }
}
