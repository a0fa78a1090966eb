//! The HTTP API: RabbitMQ's paths and status codes on top of [`duemq_management`]. Nothing is authorized here.

mod access;
mod administration;
mod answer;
mod body;
mod call;
mod cluster;
mod messages;
mod routes;
mod schedule_lines;
mod status;
mod topology;
mod vocabulary;

use axum::{Extension, Router};

pub use crate::access::{guard, is_from_operator};
pub use crate::answer::{Answer, Json, Shape};
pub use crate::body::{BODY_TIME, lack_of_room, rationed};
pub use crate::call::{Body, Call, Input, Parameters, PathValues};
pub use crate::routes::{Routes, Schemas};

/// All of this crate's endpoints. More can be added, and are then in the OpenAPI document too.
pub fn routes() -> Routes {
    let mut routes = Routes::default();
    status::add(&mut routes);
    routes.own(cluster::add);
    topology::add(&mut routes);
    messages::add(&mut routes);
    routes.own(schedule_lines::add);
    administration::add(&mut routes);
    routes
}

/// The same routes for a socket that only the broker's own user can open: every request is the operator's.
pub fn operator_router(router: Router) -> Router {
    router.layer(Extension(access::Trusted))
}
