//! What the HTTP listeners serve.

use std::sync::Arc;

use axum::Router;
use duemq_auth::Logins;
use duemq_cluster::Cluster;
use duemq_engine::Handle;
use duemq_management::{Listener, Management};
use duemq_shovel::Shovels;

use super::cluster_admin::AdministeredCluster;
use crate::settings::Settings;

pub fn management(
    handle: Handle,
    cluster: Option<Cluster>,
    logins: Arc<Logins>,
    settings: &Settings,
    listeners: Vec<Listener>,
) -> Management {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let allowed_hosts = settings.http_allowed_hosts.iter().chain([&host]).map(|name| name.trim().to_owned()).collect();
    let member = cluster.as_ref().map(|cluster| duemq_management::cluster::member_name(cluster.status().node));
    let (node, data_dir) = (member.unwrap_or_else(|| format!("duemq@{host}")), settings.data_dir.clone());
    let components = [(duemq_shovel::COMPONENT, Arc::new(Shovels::start(handle.clone())) as _)].into();
    let cluster = cluster.map(|cluster| Arc::new(AdministeredCluster(cluster)) as _);
    Management::start(
        handle,
        logins,
        duemq_management::Settings { node, listeners, data_dir, allowed_hosts, cluster, components },
    )
}

pub fn router(management: Management) -> Router {
    let mut routes = duemq_api::routes();
    duemq_shovel::add_routes(&mut routes);
    routes.into_router(management.clone()).merge(duemq_console::router(management))
}
