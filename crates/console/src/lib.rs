//! The web console. Pages are rendered on the server from what the operations of [`Management`] give, so a user
//! may do here exactly what they may do through the API.
//!
//! - `pages` has a module for each section of the menu. To add one, write it and list it in `pages::SECTIONS`.
//! - `view` has the parts that pages are made of.
//! - `routes` checks the session before a handler runs, and puts the `frame` around its page.
//! - `submission` makes a form act once, and show its input again if it did not.

mod assets;
mod failure;
mod frame;
mod input;
mod kept;
mod listing;
mod pages;
mod protection;
mod routes;
mod sessions;
mod sign_in;
mod submission;
mod view;
mod visit;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::middleware::{from_fn_with_state, map_response};
use duemq_management::Management;

use crate::kept::Shelf;
use crate::sessions::Sessions;

/// For the forms of a user who is signed in. The largest is a definitions file.
const MOST_FORM_BYTES: usize = 32 << 20;

#[derive(Clone)]
struct Console {
    api: Management,
    sessions: Arc<Mutex<Sessions>>,
    shelf: Arc<Shelf>,
}

impl Console {
    fn sessions(&self) -> MutexGuard<'_, Sessions> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Every page, and a fallback for addresses that have none. Requests need a `ConnectInfo<SocketAddr>`.
pub fn router(api: Management) -> Router {
    routes::router()
        .merge(sign_in::router())
        .merge(assets::router())
        .layer(DefaultBodyLimit::max(MOST_FORM_BYTES))
        .layer(from_fn_with_state(api.clone(), duemq_api::guard))
        .layer(map_response(protection::add_headers))
        .with_state(Console { api, sessions: Arc::default(), shelf: Arc::default() })
}
