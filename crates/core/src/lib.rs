//! Routing, queues, timers and access, as a state machine. It decides: a request and the time give records, which
//! [`duemq_state`] applies. It knows no wire protocol, opens no socket, starts no thread and asks no clock.
//!
//! [`Core`] only holds the parts, each a type with one job. The operations are functions on it, in the public module
//! of their subject, and every protocol and the management share them. One that needs cold data returns
//! [`Error::Wait`] before it has changed anything, and is simply called again.
//!
//! No operation calls back into a protocol. What consumers are to get waits in their connection's outbox, until the
//! protocol takes it through a [`Sink`].

pub mod admin;
pub mod bindings;
pub mod browsing;
pub mod connections;
pub mod consuming;
pub mod durability;
pub mod exchanges;
pub mod history;
pub mod limits;
pub mod modifying;
pub mod publishing;
pub mod queues;
pub mod repair;
pub mod replay;
pub mod schedules;

mod access;
mod arguments;
mod arrival;
mod cancelling;
mod clients;
mod clock;
mod config;
mod consumer_set;
mod core;
mod dead_letter;
mod deadlines;
mod death;
mod delivery;
mod error;
mod expiry;
mod forecast;
mod group_page;
mod lifecycle;
mod live_queues;
mod login_rules;
mod offers;
mod pacing;
mod policies;
mod policy_changes;
mod principal;
mod rate;
mod release;
mod retry;
mod returning;
mod routing;
mod schedule_census;
mod schedule_page;
mod search;
mod series;
mod settings;
mod statistics;
mod storage;
mod timers;
mod timing;
mod topology;
mod undeliverable;
mod upkeep;
mod work;

pub use access::{Access, Caller, Resource, Right, Rights};
pub use arguments::{Origin, check_policy, has_effect};
pub use clients::{ConnectionId, Consumer, ConsumerId, Delivery, Sink};
pub use clock::{Clock, ClockReading};
pub use config::{Config, Limits};
pub use consumer_set::ConsumerSet;
pub use duemq_pattern::{Pattern, PatternError};
pub use duemq_state::{
    ApplyTo, Binding, Catalog, Counts, DEFAULT_EXCHANGE, DELAYED_EXCHANGE_TYPE, DeathReason, Destination, Event,
    EventKind, Exchange, ExchangeDefinition, ExchangeId, ExchangeKind, Findings, Holding, IdMap, LimitValues, Message,
    Moment, Parameter, Permission, Policy, Position, Queue, QueueDefinition, QueueId, QueueKind, Queued, Remains,
    Repeat, Replication, Schedule, Selection, Span, State, Tally, TopicPermission, UNDELIVERABLE_QUEUE, User, Vhost,
    VhostDefinition, VhostId, Window,
};
pub use duemq_token::Token;
pub use error::{Error, Refusal, RefusalKind, Wait, shown};
pub use forecast::TtlCensus;
pub use live_queues::{LiveQueue, QueueTraffic};
pub use login_rules::{LoginRules, Mechanism};
pub use policies::{Obstacle, Policies, Subject};
pub use principal::Principal;
pub use rate::DeliveryRate;
pub use retry::BackOff;
pub use routing::{ExchangeTraffic, LiveExchange};
pub use settings::{DeadLettering, DeliveryLimit, Overflow, QueueSettings};
pub use statistics::{BodySizes, Deliveries, Histogram, Statistics};
pub use storage::PendingRead;
pub use timers::TimerQueue;
pub use timing::{When, is_instruction};
pub use upkeep::{DiskState, Role};
pub use work::Parked;

pub use self::core::Core;
