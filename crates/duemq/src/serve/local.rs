//! The socket in the data folder. Whoever can open it could read the data anyway, so it asks for no password.
//! It alone can stop the broker, make it write a backup, and change settings while it runs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use bytesize::ByteSize;
use duemq_broker::{Broker, Command};
use duemq_cluster::Cluster;
use duemq_core::Wait;
use duemq_ctl::socket;
use duemq_engine::Handle;
use rustix::process::geteuid;
use serde_json::{Value, json};
use tokio::net::{UnixListener, UnixStream};

use super::amqp::AmqpListeners;
use super::ending::{Ending, Endings};
use super::http::Site;
use super::listener::pause_after;
use super::listeners::usual_http_address;
use super::logging;
use crate::backup;
use crate::settings::Settings;

pub struct LocalSocket {
    listener: UnixListener,
    path: PathBuf,
}

impl LocalSocket {
    /// The caller has locked the folder, so a socket that is there was left by a broker that was killed.
    pub fn bind(settings: &Settings) -> anyhow::Result<Self> {
        let data_dir = &settings.data_dir;
        let path = data_dir.join(socket::NAME);
        let _ = fs::remove_file(&path);
        let listener = socket::with_address(data_dir, |address| UnixListener::bind(address))
            .and_then(|listener| fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| listener))
            .with_context(|| format!("cannot listen on {}", path.display()))?;
        let is_usual =
            data_dir == socket::DEFAULT_DATA_DIR || settings.as_rabbitmq || usual_http_address(settings).is_some();
        if is_usual && let Err(error) = socket::put_up_signpost(data_dir) {
            tracing::info!("`duemq ctl` may need --data-dir, since the temporary folder cannot be used: {error}");
        }
        Ok(Self { listener, path })
    }

    pub async fn serve(self, site: Site) {
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) if is_trusted(&stream) => {
                    drop(tokio::spawn(site.clone().converse(stream, Default::default())))
                }
                Ok(_) => tracing::warn!("refused another user on {}", self.path.display()),
                Err(error) => pause_after(error).await,
            }
        }
    }
}

impl Drop for LocalSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// The socket has the umask's permissions for a moment, in which another user could connect.
fn is_trusted(stream: &UnixStream) -> bool {
    stream.peer_cred().is_ok_and(|peer| [0, geteuid().as_raw()].contains(&peer.uid()))
}

pub fn failure(status: StatusCode, reason: String) -> (StatusCode, Json<Value>) {
    let error = status.canonical_reason().unwrap_or_default().to_lowercase().replace(' ', "_");
    (status, Json(json!({"error": error, "reason": reason})))
}

pub fn outcome(result: anyhow::Result<Value>) -> (StatusCode, Json<Value>) {
    match result {
        Ok(report) => (StatusCode::OK, Json(report)),
        Err(error) => failure(StatusCode::BAD_REQUEST, format!("{error:#}")),
    }
}

pub fn routes(
    handle: Handle,
    cluster: Option<Cluster>,
    node: &duemq_management::Settings,
    endings: &Endings,
) -> Router {
    let (data_dir, is_single, broker) = (node.data_dir.clone(), cluster.is_none(), handle.clone());
    let back_up = async move |body: Bytes| {
        let checkpoint = async {
            match &cluster {
                Some(cluster) => cluster.backup().await,
                None => Ok(handle.backup().await?),
            }
        };
        let write = async {
            let request: backup::Request = duemq_management::json::parse(&body)?;
            anyhow::Ok(json!({"bytes": backup::write(checkpoint, &data_dir, &request).await?, "path": request.path}))
        };
        outcome(write.await)
    };
    let set_disk_free_limit = async move |size: String| {
        let set = async {
            ensure!(is_single, "in a cluster, change the setting disk_free_limit and restart");
            let ByteSize(bytes) = size.parse().map_err(|_| anyhow!("expected a size, such as 2GB, not {size:?}"))?;
            broker.command(SetDiskFreeLimit(bytes)).await?;
            Ok(Value::Null)
        };
        outcome(set.await)
    };
    let set_log_level = async |level: String| {
        outcome(level.parse().map(logging::set_level).map(|()| Value::Null).map_err(anyhow::Error::new))
    };
    let listeners = node.listeners.iter().map(|duemq_management::Listener { protocol, address, .. }| {
        json!({"node": node.node, "protocol": protocol, "ip_address": address.ip(), "port": address.port()})
    });
    let about = Json(json!({"node": node.node, "listeners": listeners.collect::<Vec<_>>()}));
    Router::new()
        .route("/api/local/node", get(async move || about))
        .route("/api/local/backup", post(back_up))
        .route("/api/local/set-disk-free-limit", post(set_disk_free_limit))
        .route("/api/local/set-log-level", post(set_log_level))
        .route("/api/local/stop", endings.route(Ending::Exit))
        .route("/api/local/stop-app", endings.route(Ending::Suspend))
}

pub fn listener_routes(amqp: Arc<AmqpListeners>) -> Router {
    let suspend = async |State(amqp): State<Arc<AmqpListeners>>| {
        amqp.close().await;
        tracing::warn!("no AMQP connections are accepted until resume_listeners");
        outcome(Ok(Value::Null))
    };
    let resume = async |State(amqp): State<Arc<AmqpListeners>>| outcome(amqp.reopen().await.map(|()| Value::Null));
    Router::new()
        .route("/api/local/suspend-listeners", post(suspend))
        .route("/api/local/resume-listeners", post(resume))
        .with_state(amqp)
}

struct SetDiskFreeLimit(u64);

impl Command for SetDiskFreeLimit {
    type Outcome = ();

    fn vhost(&self) -> Option<&str> {
        None
    }

    fn run(&mut self, broker: &mut Broker) -> Result<(), Wait> {
        broker.core_mut().set_disk_free_limit(self.0);
        Ok(())
    }
}
