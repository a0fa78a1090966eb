//! `duemq serve`: opens the data folder and the listeners, and runs until a signal says stop.

mod amqp;
mod cluster_admin;
mod ending;
mod first_start;
mod forwarding;
mod http;
mod listener;
mod listeners;
mod local;
mod logging;
mod node;
mod peer_certificate;
mod proxy;
mod routes;
mod supervisor;
mod suspended;
mod tls;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use duemq_auth::Logins;
use duemq_shovel::Shovels;
use duemq_store::DiskFolder;
use tokio::task::JoinSet;

use self::amqp::AmqpListeners;
use self::ending::{Ending, Endings};
use self::forwarding::AmqpDispatcher;
use self::listeners::Listeners;
use self::local::LocalSocket;
use self::node::Node;
use self::tls::Tls;
use crate::settings::{Settings, rabbitmq};

pub fn run(settings: Settings) -> anyhow::Result<ExitCode> {
    if let Some(owner) = settings.run_as {
        owner.take_over(&settings.data_dir)?;
    }
    let log = logging::start(settings.log_level, settings.log_format);
    let (settings, runtime) = (Arc::new(settings), tokio::runtime::Runtime::new()?);
    let ending = match suspended::is_suspended() {
        true => runtime.block_on(suspended::wait(settings))?,
        false => runtime.block_on(serve(settings))?,
    };
    drop((runtime, log));
    match ending {
        Ending::Exit => Ok(ExitCode::SUCCESS),
        _ => match suspended::start_anew(ending == Ending::Suspend)? {},
    }
}

async fn serve(settings: Arc<Settings>) -> anyhow::Result<Ending> {
    let mut endings = Endings::new()?;
    crate::settings::warn_of_misspelt_variables();
    settings.inherited.log();
    if settings.as_rabbitmq {
        tracing::info!("the data is in {}", settings.data_dir.display());
        rabbitmq::warn_of_unread_data(&settings.data_dir);
    }
    crate::open_files::raise_limit();
    let config = settings.core()?;
    let (limits, handshake_timeout) = (config.limits, Duration::from_millis(config.limits.handshake_timeout_ms));
    let tls = Tls::load(&settings.tls, handshake_timeout)?;
    let logins = Logins::new(settings.logins.tokens()?)?;
    let cluster = settings.cluster.read(&settings.data_dir)?;

    let folder = Arc::new(DiskFolder::claim(&settings.data_dir)?);
    supervisor::write_pid_file(&settings);
    let bound = Listeners::bind(&settings, handshake_timeout)?;
    let ready = bound.ready_line();

    let mut node = Node::open(&settings, cluster, folder, config, logins.clone())
        .await
        .with_context(|| format!("cannot open the data folder {}", settings.data_dir.display()))?;
    let handle = node.handle();

    let described = bound.describe(tls.as_deref());
    let management = routes::management(handle.clone(), node.cluster(), logins, &settings, described);
    let local_routes = local::routes(handle.clone(), node.cluster(), management.settings(), &endings);
    let prepare = first_start::preparation(handle.clone(), node.cluster(), management.clone(), settings.clone());
    let shovels = management.component::<Shovels>(duemq_shovel::COMPONENT).cloned();
    let most_connections = settings.limits.max_http_connections.get();
    let site = http::Site { router: routes::router(management), header_timeout: handshake_timeout, most_connections };
    let mut failure = node.start(prepare, site.clone()).await?;
    let site = http::Site { router: forwarding::to_leader(site.router, node.cluster()), ..site };
    let dispatcher = AmqpDispatcher::new(handle.clone(), node.cluster(), limits.max_connections);
    let local_socket = LocalSocket::bind(&settings)?;
    let amqp = bound.amqp.into_iter().map(|it| (it, None)).chain(bound.amqps.into_iter().map(|it| (it, tls.clone())));
    let amqp = AmqpListeners::start(amqp.collect(), dispatcher, limits.max_connections);
    let mut listeners = JoinSet::new();
    let local_routes = local_routes.merge(local::listener_routes(amqp.clone()));
    let local_site = http::Site { router: duemq_api::operator_router(site.router.clone().merge(local_routes)), ..site };
    let metrics_site = http::Site { router: routes::metrics(site.router.clone(), settings.metrics_per_object), ..site };
    listeners.spawn(local_socket.serve(local_site));
    let site = http::Site { router: routes::also_below(settings.http_path_prefix.as_deref(), site.router), ..site };
    let sites = [(bound.http, &site, None), (bound.https, &site, tls.as_ref()), (bound.metrics, &metrics_site, None)];
    for (bound, site, tls) in sites {
        bound.into_iter().for_each(|listener| _ = listeners.spawn(site.clone().serve(listener, tls.cloned())));
    }

    supervisor::announce_ready(&ready);
    logging::stop_waiting();
    let ending = tokio::select! {
        error = &mut failure => return Err(error),
        ending = endings.next(|| tls.iter().for_each(|tls| tls.reload())) => ending,
    };
    if ending == Ending::Exit {
        supervisor::announce_stop();
    }
    listeners.shutdown().await;
    amqp.close().await;
    if let Some(shovels) = shovels {
        shovels.stop().await;
    }
    node.stop().await.map(|()| ending)
}
