//! What is counted, under RabbitMQ's names: as plain counts, and as views with a rate beside each count.

use duemq_amqp091::ChannelTraffic;
use duemq_broker::Broker;
use duemq_core::{Counts, Deliveries, ExchangeTraffic, QueueTraffic, Statistics};
use duemq_session::{SessionCounts, Transport};
use serde::Serialize;
use utoipa::ToSchema;

use crate::samples::Samples;

/// Per second, between the last two samples.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct Rate {
    pub rate: f64,
    /// Only if the request asks for them.
    #[serde(flatten)]
    pub samples: Option<Box<Samples>>,
}

impl Rate {
    fn between(before: u64, after: u64, seconds: f64, past: impl Iterator<Item = (u64, u64)>) -> Self {
        let rate = if before == after { 0.0 } else { ((after as f64 - before as f64) / seconds * 10.0).round() / 10.0 };
        Self { rate, samples: Samples::of(past).map(Box::new) }
    }
}

pub(crate) trait Counters: Copy + Default + PartialEq {
    type View;

    /// Field by field.
    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self;

    /// These counts, with the rates between two readings that lie `seconds` apart, and with those of the `past`.
    fn view(self, before: Self, after: Self, seconds: f64, past: &[(u64, Self)]) -> Self::View;

    fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    fn if_any(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }
}

macro_rules! counters {
    ($(#[$doc:meta])* $view:ident of $counts:ident { $($count:ident $rate:ident,)* }) => {
        #[derive(Clone, Copy, Default, PartialEq)]
        pub(crate) struct $counts {
            $(pub $count: u64,)*
        }

        $(#[$doc])*
        #[derive(Clone, Debug, Default, Serialize, ToSchema)]
        pub struct $view {
            $(pub $count: u64, pub $rate: Rate,)*
        }

        impl Counters for $counts {
            type View = $view;

            fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
                Self { $($count: with(self.$count, other.$count),)* }
            }

            fn view(self, before: Self, after: Self, seconds: f64, past: &[(u64, Self)]) -> $view {
                $(let $rate = Rate::between(before.$count, after.$count, seconds, past.iter().map(|(at, it)| (*at, it.$count)));)*
                $view { $($count: self.$count, $rate,)* }
            }
        }
    };
}

counters! {
    /// `deliver_get` is the sum of `deliver`, `deliver_no_ack`, `get` and `get_no_ack`.
    MessageStats of MessageCounts {
        publish publish_details, deliver_get deliver_get_details, ack ack_details,
        redeliver redeliver_details, expire expire_details, dead_letter dead_letter_details,
        deliver_no_ack deliver_no_ack_details, deliver deliver_details, get_no_ack get_no_ack_details, get get_details,
        get_empty get_empty_details,
    }
}
counters! {
    ChannelStats of ChannelCounts {
        publish publish_details, deliver deliver_details, deliver_get deliver_get_details, ack ack_details,
    }
}
counters!(ExchangeStats of ExchangeCounts { publish_in publish_in_details, publish_out publish_out_details, });
counters!(Octets of OctetCounts { recv_oct recv_oct_details, send_oct send_oct_details, });
counters! {
    /// What is counted only for the whole broker.
    BrokerStats of BrokerCounts {
        confirm confirm_details, return_unroutable return_unroutable_details, drop_unroutable drop_unroutable_details,
        hold hold_details, release release_details, undeliverable undeliverable_details,
    }
}
counters! {
    ChurnRates of ChurnCounts {
        connection_created connection_created_details, connection_closed connection_closed_details,
        channel_created channel_created_details, channel_closed channel_closed_details,
        queue_declared queue_declared_details, queue_created queue_created_details, queue_deleted queue_deleted_details,
    }
}
counters! {
    /// `messages` also includes those that wait for a retry.
    Depth of DepthCounts {
        messages messages_details, messages_ready messages_ready_details,
        messages_unacknowledged messages_unacknowledged_details,
    }
}

impl MessageCounts {
    pub fn of(traffic: QueueTraffic) -> Self {
        let Deliveries { consumed: [deliver_no_ack, deliver], got: [get_no_ack, get], empty_gets } = traffic.delivered;
        Self {
            publish: traffic.published,
            deliver_get: traffic.delivered.total(),
            ack: traffic.acknowledged,
            redeliver: traffic.redelivered,
            expire: traffic.expired,
            dead_letter: traffic.dead_lettered,
            deliver_no_ack,
            deliver,
            get_no_ack,
            get,
            get_empty: empty_gets,
        }
    }
}

impl DepthCounts {
    pub fn of(Counts { ready, unacknowledged, backing_off }: Counts) -> Self {
        Self {
            messages: ready.messages + unacknowledged.messages + backing_off.messages,
            messages_ready: ready.messages,
            messages_unacknowledged: unacknowledged.messages,
        }
    }
}

impl ChannelCounts {
    pub fn of(ChannelTraffic { published, delivered, acknowledged }: ChannelTraffic) -> Self {
        Self { publish: published, deliver: delivered, deliver_get: delivered, ack: acknowledged }
    }
}

impl ExchangeCounts {
    pub fn of(ExchangeTraffic { publish_in, publish_out, .. }: ExchangeTraffic) -> Self {
        Self { publish_in, publish_out }
    }
}

impl OctetCounts {
    pub fn of(transport: &Transport) -> Self {
        Self { recv_oct: transport.bytes_received, send_oct: transport.bytes_sent }
    }
}

/// All that the broker as a whole has counted since it started.
#[derive(Clone, Default)]
pub(crate) struct BrokerStatistics {
    pub core: Statistics,
    pub sessions: SessionCounts,
    /// How far back the history of schedules reaches, and what it takes on disk.
    pub history_seconds: u64,
    pub history_bytes: u64,
}

impl BrokerStatistics {
    pub fn of(broker: &Broker) -> Self {
        Self {
            core: broker.core().statistics().clone(),
            sessions: *broker.sessions().counts(),
            history_seconds: duemq_core::history::reach(broker.core()).0 / 1000,
            history_bytes: broker.core().state().period_bytes().sum(),
        }
    }

    pub fn messages(&self) -> MessageCounts {
        let Statistics { published, delivered, redelivered, acknowledged, expired, .. } = self.core;
        let dead_lettered = self.core.dead_lettered.iter().sum();
        MessageCounts::of(QueueTraffic { published, delivered, redelivered, acknowledged, expired, dead_lettered })
    }

    pub fn own(&self) -> BrokerCounts {
        BrokerCounts {
            confirm: self.sessions.confirmed,
            return_unroutable: self.core.unroutable_returned,
            drop_unroutable: self.core.unroutable_dropped,
            hold: self.core.held,
            release: self.core.released,
            undeliverable: self.core.undeliverable,
        }
    }

    pub fn churn(&self) -> ChurnCounts {
        ChurnCounts {
            connection_created: self.sessions.connections_opened,
            connection_closed: self.sessions.connections_closed,
            channel_created: self.sessions.channels_opened,
            channel_closed: self.sessions.channels_closed,
            queue_declared: self.core.queues_declared,
            queue_created: self.core.queues_created,
            queue_deleted: self.core.queues_deleted,
        }
    }
}
