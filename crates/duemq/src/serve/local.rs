//! The socket in the data folder. Whoever can open it could read the data anyway, so it asks for no password.
//! It alone can stop the broker and make it write a backup.

use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use duemq_cluster::Cluster;
use duemq_ctl::socket;
use duemq_engine::Handle;
use rustix::process::geteuid;
use serde_json::json;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Notify;

use super::http::Site;
use super::listener::pause_after;
use crate::backup;
use crate::settings::Settings;

const USUAL_HTTP_PORT: u16 = 15672;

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
        let is_usual = data_dir == socket::DEFAULT_DATA_DIR || settings.http_listen.port() == USUAL_HTTP_PORT;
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

pub fn routes(handle: Handle, cluster: Option<Cluster>, data_dir: PathBuf, stop: Arc<Notify>) -> Router {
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
        match write.await {
            Ok(report) => (StatusCode::OK, Json(report)),
            Err(error) => {
                (StatusCode::BAD_REQUEST, Json(json!({"error": "bad_request", "reason": format!("{error:#}")})))
            }
        }
    };
    // The answer's body never comes. The connection ends with the process, which tells the client when that is.
    let stop = async move || {
        stop.notify_one();
        (StatusCode::ACCEPTED, Body::from_stream(futures_util::stream::pending::<Result<Bytes, Infallible>>()))
    };
    Router::new().route("/api/local/backup", post(back_up)).route("/api/local/stop", post(stop))
}
