//! Tells whoever started the broker how it is: systemd, Testcontainers or a script.

use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use crate::settings::Settings;

/// A node of a cluster is ready once it listens, whether it has found a majority or not.
pub fn announce_ready(line: &str) {
    // Testcontainers waits for these words of RabbitMQ.
    tracing::info!("Server startup complete");
    notify_systemd("READY=1");
    // Whoever read the first such line may be gone by the start after a `stop_app`.
    let _ = writeln!(io::stdout(), "{line}");
}

pub fn announce_stop() {
    tracing::info!("stopping");
    notify_systemd("STOPPING=1");
}

pub fn write_pid_file(settings: &Settings) {
    if let Some(file) = std::env::var_os("RABBITMQ_PID_FILE").filter(|file| settings.as_rabbitmq && !file.is_empty())
        && let Err(error) = std::fs::write(&file, std::process::id().to_string())
    {
        tracing::warn!("cannot write RABBITMQ_PID_FILE, {file:?}: {error}");
    }
}

/// As sd_notify(3) describes it.
fn notify_systemd(state: &str) {
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&socket),
    };
    if let Err(error) = address.and_then(|address| UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address)) {
        tracing::warn!("cannot tell systemd {state}: {error}");
    }
}
