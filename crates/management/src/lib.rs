//! Managing a broker from outside. The HTTP API and the console share these operations, which hold all authorization
//! and give plain views.
//!
//! An operation is a function in the public module of its subject. What it needs of the broker's thread is a
//! [`UserQuery`] or a [`UserCommand`], which [`Management`] carries there with the caller and the vhost. That part only
//! copies or changes, in slices if there is much. Input is checked, cold data read and views built on other threads.
//!
//! A `vhost` of `None` stands for all that the caller may see. A `bool` that a `declare` or a `set` gives says whether
//! the object is new.

pub mod bindings;
pub mod browsing;
pub mod channels;
pub mod cluster;
pub mod connections;
pub mod definitions;
pub mod exchanges;
pub mod features;
pub mod health;
pub mod json;
pub mod limits;
pub mod login;
pub mod messages;
pub mod metrics;
pub mod node;
pub mod overview;
pub mod parameters;
pub mod pauses;
pub mod permissions;
pub mod policies;
pub mod policy_effects;
pub mod queues;
pub mod rates;
pub mod replay;
pub mod routing;
pub mod schedule_history;
pub mod schedule_lines;
pub mod schedule_search;
pub mod schedules;
pub mod sessions;
pub mod timeline;
pub mod users;
pub mod vhosts;

mod cluster_admin;
mod counters;
mod deeds;
mod encryption;
mod error;
mod identity;
mod listing;
mod management;
mod new_schedule;
mod request;
mod samples;
mod settings;
mod slices;
mod totals;

pub use cluster_admin::{ClusterAdmin, ClusterChange, ClusterStatus, NodeId, NodeRole, NodeStatus};
pub use counters::{BrokerStats, ChannelStats, ChurnRates, Depth, ExchangeStats, MessageStats, Octets, Rate};
pub use deeds::Deed;
pub use error::{Error, Result, found};
pub use identity::{Identity, Role};
pub use listing::{ListQuery, Page, Row};
pub use management::Management;
pub use new_schedule::{Due, Echo, NewSchedule, ScheduleOptions};
pub use request::{Attempt, Halt, Scope, UserCommand, UserQuery};
pub use samples::Sampling;
pub use settings::{Component, Listener, Settings};
