//! Managing a broker from outside.
//!
//! - `operations` are the methods of [`Management`]. They hold all authorization and give plain views.
//! - `http` puts RabbitMQ's paths and status codes on them.

mod cluster_admin;
mod error;
pub mod http;
mod identity;
pub mod json;
mod listing;
mod management;
mod operations;
mod rates;

pub use cluster_admin::{ClusterAdmin, ClusterChange, ClusterStatus, NodeId, NodeRole, NodeStatus};
pub use error::{Error, Result};
pub use http::{guard, operator_router};
pub use identity::{Client, Identity, Role};
pub use listing::{ListQuery, Page};
pub use management::{Component, Listener, Management, Settings};
pub use operations::*;
pub use rates::*;
