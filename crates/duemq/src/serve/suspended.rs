//! The process between `stop_app` and `start_app`. Only the local socket answers, and the data can be reset.
//!
//! The program starts anew on entering and on leaving this state, so that nothing of a broker outlives its stop.

use std::os::unix::process::CommandExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::http::StatusCode;
use axum::routing::{get, post};
use duemq_store::{DiskFolder, Folder};

use super::ending::{Ending, Endings};
use super::http::Site;
use super::local::{LocalSocket, failure, outcome};
use crate::settings::Settings;

const VARIABLE: &str = "DUEMQ_SUSPENDED_PROCESS";

pub fn is_suspended() -> bool {
    std::env::var(VARIABLE).is_ok_and(|id| id == std::process::id().to_string())
}

/// Returns only if it fails.
pub fn start_anew(is_suspended: bool) -> anyhow::Result<std::convert::Infallible> {
    let id = if is_suspended { std::process::id().to_string() } else { String::new() };
    Err(crate::owner::same_command()?.env(VARIABLE, id).exec()).context("cannot start the program anew")
}

pub async fn wait(settings: Arc<Settings>) -> anyhow::Result<Ending> {
    let mut endings = Endings::new()?;
    let (folder, data_dir) = (Arc::new(DiskFolder::claim(&settings.data_dir)?), settings.data_dir.clone());
    let reset = async move || {
        let reset = duemq_cluster::refuse_if_member(&data_dir).and_then(|()| clear(&folder));
        outcome(reset.context("cannot reset").map(|()| serde_json::json!({})))
    };
    let router = Router::new()
        .route("/api/local/suspended", get(async || ()))
        .route("/api/local/reset", post(reset))
        .route("/api/local/start-app", endings.route(Ending::Resume))
        .route("/api/local/stop", endings.route(Ending::Exit))
        .fallback(async || failure(StatusCode::SERVICE_UNAVAILABLE, "the broker is stopped; run start_app".into()));
    let site = Site { router, header_timeout: Duration::from_secs(10), most_connections: 0 };
    let socket = LocalSocket::bind(&settings)?;
    tracing::info!("stopped until start_app");
    tokio::select! {
        () = socket.serve(site) => Ok(Ending::Exit),
        ending = endings.next(|| ()) => Ok(ending),
    }
}

fn clear(folder: &DiskFolder) -> anyhow::Result<()> {
    folder.list()?.iter().filter(|name| duemq_store::owns(name)).try_for_each(|name| folder.remove(name))?;
    tracing::warn!("all data was removed by a reset");
    Ok(folder.sync()?)
}
