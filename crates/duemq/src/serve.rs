//! `duemq serve`: opens the data folder and the listeners, and runs until a signal says stop.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use duemq_core::{Broker, Config, Endpoints, Pattern, Permission, VhostDefinition};
use duemq_store::DiskFolder;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::signal::unix::{SignalKind, signal};

use crate::http;
use duemq_engine::Handle;
use duemq_engine::passwords::{self, Passwords};

#[derive(clap::Args)]
pub struct Args {
    /// The folder for all data. It is created if it is missing
    #[arg(long, env = "DUEMQ_DATA_DIR", value_name = "DIR", default_value = "duemq-data")]
    data_dir: PathBuf,
    /// Where to serve AMQP
    #[arg(long, env = "DUEMQ_AMQP_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:5672")]
    amqp_listen: SocketAddr,
    /// Where to serve HTTP
    #[arg(long, env = "DUEMQ_HTTP_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:15672")]
    http_listen: SocketAddr,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let mut open_files = getrlimit(Resource::Nofile);
    open_files.current = open_files.maximum;
    if let Err(error) = setrlimit(Resource::Nofile, open_files) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    tokio::runtime::Runtime::new()?.block_on(serve(args))
}

async fn serve(args: Args) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let folder = Arc::new(DiskFolder::lock(&args.data_dir)?);
    let amqp = listen(args.amqp_listen, "AMQP", "--amqp-listen")?;
    let http = listen(args.http_listen, "HTTP", "--http-listen")?;
    let passwords = Arc::new(Passwords::new()?);
    let (handle, thread) = duemq_engine::start(folder, Config::default(), passwords)
        .with_context(|| format!("cannot open the data folder {}", args.data_dir.display()))?;
    handle.write(set_up_if_new).await??;

    println!("DueMQ is ready: amqp://{} http://{}", amqp.local_addr()?, http.local_addr()?);
    tokio::select! {
        () = accept_amqp(amqp, &handle) => {}
        served = axum::serve(http, http::router(handle.clone())) => served?,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping");
    handle.read(Broker::stop).await?;
    tokio::task::spawn_blocking(|| thread.join()).await?.map_err(|_| anyhow::anyhow!("the broker's thread failed"))
}

fn listen(address: SocketAddr, protocol: &str, flag: &str) -> anyhow::Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    bind().with_context(|| format!("cannot listen for {protocol} on {address} (choose another address with {flag})"))
}

/// A new folder gets the vhost `/`, and `guest` as its administrator.
fn set_up_if_new(broker: &mut Broker) -> anyhow::Result<()> {
    if broker.is_new() {
        let guest = passwords::user("guest", b"guest", vec!["administrator".into()])?;
        let all = Pattern::try_from(".*".to_owned())?;
        let description = "Default virtual host".into();
        let vhost = broker.set_vhost(VhostDefinition { name: "/".into(), description, ..VhostDefinition::default() });
        broker.set_user(guest);
        broker.set_permission(Permission {
            vhost,
            user: "guest".into(),
            configure: all.clone(),
            write: all.clone(),
            read: all,
        })?;
    }
    Ok(())
}

async fn accept_amqp(listener: TcpListener, handle: &Handle) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => match detach(stream, peer) {
                Ok((socket, endpoints)) => handle.attach(socket, endpoints),
                Err(error) => tracing::debug!(%peer, "lost a new connection: {error}"),
            },
            // Most likely there are no file descriptors left, which can pass.
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }
}

fn detach(stream: TcpStream, peer: SocketAddr) -> std::io::Result<(OwnedFd, Endpoints)> {
    stream.set_nodelay(true)?;
    let endpoints = Endpoints { peer, local: stream.local_addr()?, tls: false };
    Ok((stream.into_std()?.into(), endpoints))
}
