//! `duemq serve`: opens the data folder and the listeners, and runs until a signal says stop.

mod amqp;
mod cluster_admin;
mod first_start;
mod forwarding;
mod http;
mod listener;
mod local;
mod logging;
mod node;
mod peer_certificate;
mod proxy;
mod routes;
mod tls;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use duemq_auth::Logins;
use duemq_shovel::Shovels;
use duemq_store::DiskFolder;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use self::forwarding::AmqpDispatcher;
use self::listener::Listener;
use self::local::LocalSocket;
use self::node::Node;
use self::tls::Tls;
use crate::settings::Settings;

pub fn run(settings: Settings) -> anyhow::Result<ExitCode> {
    let _log = logging::start(settings.log_level, settings.log_format);
    crate::settings::warn_of_misspelt_variables();
    crate::open_files::raise_limit();
    tokio::runtime::Runtime::new()?.block_on(serve(Arc::new(settings)))?;
    Ok(ExitCode::SUCCESS)
}

async fn serve(settings: Arc<Settings>) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let config = settings.core()?;
    let (limits, handshake_timeout) = (config.limits, Duration::from_millis(config.limits.handshake_timeout_ms));
    let tls = Tls::load(&settings.tls, handshake_timeout)?;
    let logins = Logins::new(settings.logins.tokens()?)?;
    let cluster = settings.cluster.read(&settings.data_dir)?;

    let folder = Arc::new(DiskFolder::claim(&settings.data_dir)?);
    let bind =
        |scheme, address| Listener::bind(scheme, address).map(|it| it.behind_proxy(&settings, handshake_timeout));
    let amqp = bind("amqp", settings.amqp_listen)?;
    let http = bind("http", settings.http_listen)?;
    let amqps = settings.tls.amqps_listen.map(|address| bind("amqps", address)).transpose()?;
    let https = settings.tls.https_listen.map(|address| bind("https", address)).transpose()?;
    let ready = format!("DueMQ is ready: amqp://{} http://{}", amqp.address, http.address);

    let mut node = Node::open(&settings, cluster, folder, config, logins.clone())
        .await
        .with_context(|| format!("cannot open the data folder {}", settings.data_dir.display()))?;
    let handle = node.handle();

    let bound = [("amqp", Some(&amqp)), ("http", Some(&http)), ("amqp/ssl", amqps.as_ref()), ("https", https.as_ref())];
    let bound = bound.into_iter().filter_map(|(protocol, listener)| {
        let certificate_ends =
            tls.as_ref().filter(|_| !matches!(protocol, "amqp" | "http")).map(|tls| tls.ends.clone());
        Some(duemq_management::Listener { protocol, address: listener?.address, certificate_ends })
    });
    let management = routes::management(handle.clone(), node.cluster(), logins, &settings, bound.collect());
    let prepare = first_start::preparation(handle.clone(), node.cluster(), management.clone(), settings.clone());
    let shovels = management.component::<Shovels>(duemq_shovel::COMPONENT).cloned();
    let most_connections = settings.limits.max_http_connections.get();
    let site = http::Site { router: routes::router(management), header_timeout: handshake_timeout, most_connections };
    let mut failure = node.start(prepare, site.clone()).await?;
    let site = http::Site { router: forwarding::to_leader(site.router, node.cluster()), ..site };
    let dispatcher = AmqpDispatcher::new(handle.clone(), node.cluster(), limits.max_connections);
    let mut listeners = JoinSet::new();
    let stop = Arc::new(Notify::new());
    let router = site.router.clone().merge(local::routes(
        handle.clone(),
        node.cluster(),
        settings.data_dir.clone(),
        stop.clone(),
    ));
    let local_site = http::Site { router: duemq_api::operator_router(router), ..site };
    listeners.spawn(LocalSocket::bind(&settings)?.serve(local_site));
    listeners.spawn(amqp::serve(amqp, dispatcher.clone(), limits.max_connections));
    listeners.spawn(site.clone().serve(http, None));
    if let Some((amqps, tls)) = amqps.zip(tls.clone()) {
        listeners.spawn(amqp::serve_tls(amqps, tls, dispatcher, limits.max_connections));
    }
    if let Some(https) = https {
        listeners.spawn(site.serve(https, tls.clone()));
    }

    logging::stop_waiting();
    println!("{ready}");
    loop {
        tokio::select! {
            _ = hangup.recv() => tls.iter().for_each(|tls| tls.reload()),
            error = &mut failure => return Err(error),
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            () = stop.notified() => break,
        }
    }
    tracing::info!("stopping");
    listeners.shutdown().await;
    if let Some(shovels) = shovels {
        shovels.stop().await;
    }
    node.stop().await
}
