//! What the HTTP listeners serve.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::Uri;
use axum::middleware::map_request;
use axum::routing::get_service;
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
    let plugins = duemq_ctl::BUILT_IN_PLUGINS;
    Management::start(
        handle,
        logins,
        duemq_management::Settings { node, listeners, data_dir, allowed_hosts, plugins, cluster, components },
    )
}

pub fn router(management: Management) -> Router {
    let mut routes = duemq_api::routes();
    duemq_shovel::add_routes(&mut routes);
    routes.into_router(management.clone()).merge(duemq_console::router(management))
}

pub fn also_below(prefix: Option<&str>, router: Router) -> Router {
    match prefix.filter(|prefix| !prefix.is_empty()) {
        Some(prefix) => Router::new().nest_service(prefix, router.clone()).fallback_service(router),
        None => router,
    }
}

/// The part of `router` for the listener that has metrics alone.
pub fn metrics(router: Router, is_per_object: bool) -> Router {
    let router = if is_per_object { duemq_api::operator_router(router) } else { router };
    let paths = ["/metrics", "/metrics/per-object", "/metrics/detailed"];
    let metrics = paths.iter().fold(Router::new(), |metrics, path| metrics.route(path, get_service(router.clone())));
    metrics.layer(map_request(move |mut request: Request| async move {
        if is_per_object && request.uri().path() == paths[0] {
            *request.uri_mut() = Uri::from_static(paths[1]);
        }
        request
    }))
}
