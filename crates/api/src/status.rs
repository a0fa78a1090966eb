//! The endpoints that say how the broker is: overview, node, health, metrics, connections, channels and consumers.

use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, get};
use duemq_management::connections::{self, ConnectionFilter};
use duemq_management::health::{self, HealthCheck};
use duemq_management::metrics::{self, Scrape};
use duemq_management::sessions;
use duemq_management::{
    Error, Identity, Management, Result, Role, channels, cluster, features, login, node, overview, parameters, rates,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::openapi::path::{HttpMethod, Parameter};
use utoipa::{IntoParams, ToSchema};

use crate::answer::{Failed, health_response};
use crate::call::read_query;
use crate::{Body, Call, Json, Parameters, PathValues, Routes};

#[derive(Deserialize, Serialize, ToSchema)]
struct ClusterName {
    name: String,
}

#[derive(Serialize, ToSchema)]
struct WhoAmI {
    /// Null on the broker's own socket.
    name: Option<String>,
    tags: Vec<String>,
    is_internal_user: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Age {
    /// Seconds. 600 unless given, and an hour is kept.
    age: Option<u64>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct Families {
    /// Such as `queue_coarse_metrics`.
    family: Vec<String>,
    #[param(required = false)]
    vhost: Vec<String>,
}

impl Parameters for Families {
    fn read(request: &Parts) -> Result<Self> {
        let pairs: Vec<(String, String)> = read_query(&request.uri)?;
        let all = |name: &str| pairs.iter().filter(|(key, _)| key == name).map(|(_, value)| value.clone()).collect();
        Ok(Self { family: all("family"), vhost: all("vhost") })
    }

    fn describe() -> Vec<Parameter> {
        Self::into_params(|| None)
    }
}

pub(crate) fn add(routes: &mut Routes) {
    add_broker(routes);
    add_health(routes);
    add_probes(routes);
    add_metrics(routes);
    add_connections(routes);
}

fn add_broker(routes: &mut Routes) {
    routes.get(
        "/overview",
        "Totals and versions",
        |c: Call| async move { overview::get(&c.ops, &c.who).await.map(Json) },
    );
    routes.own(|routes| {
        routes.get("/history", "Rates, backlog and lateness, every two seconds", |c: Call<Query<Age>>| async move {
            rates::history(&c.ops, &c.who, Duration::from_secs(c.query.age.unwrap_or(600))).await
        });
    });
    routes.get("/version", "The RabbitMQ version that clients are told", |c: Call| async move {
        Ok(Json(json!(node::version(&c.ops, &c.who).await?)))
    });
    routes.get("/cluster-name", "The cluster's name", |c: Call| async move {
        Ok(Json(ClusterName { name: parameters::cluster_name(&c.ops, &c.who).await? }))
    });
    routes.put("/cluster-name", "Name the cluster", |c: Call<(), Body<ClusterName>>| async move {
        parameters::set_cluster_name(&c.ops, &c.who, &c.body.0.name).await
    });
    routes.get("/nodes", "The nodes", |c: Call| async move { cluster::members(&c.ops, &c.who).await });
    routes.get("/nodes/{node}", "A node", |c: Call| async move {
        let found = cluster::members(&c.ops, &c.who).await?.into_iter().find(|node| node.name() == &c.path["node"]);
        found.map(Json).ok_or_else(|| Error::missing("node", &c.path["node"]))
    });
    routes.get("/nodes/{node}/memory", "The resident memory of the node that answers", |c: Call| async move {
        node::memory(&c.ops, &c.who, &c.path["node"]).await.map(Json)
    });
    routes.post("/rebalance/queues", "Does nothing: all queues have one leader", |c: Call| async move {
        login::authorize(&c.ops, &c.who, Role::Administrator).await.map(drop)
    });
    routes.get("/whoami", "The user of this request", |c: Call| async move {
        let is_internal_user = !matches!(c.who, Identity::Bearer(_));
        Ok(Json(WhoAmI { name: c.who.name().map(String::from), tags: c.who.tags(), is_internal_user }))
    });
    routes.get("/extensions", "Extensions of the console: none", |_: Call| async { Ok(Vec::<Value>::new()) });
    routes.get("/feature-flags", "Feature flags", |c: Call| async move { features::flags(&c.ops, &c.who).await });
    routes.put("/feature-flags/{name}/enable", "Enable a feature flag", |c: Call| async move {
        features::enable_flag(&c.ops, &c.who, &c.path["name"]).await
    });
    routes.get("/deprecated-features", "What RabbitMQ has deprecated", |c: Call| async move {
        features::deprecated(&c.ops, &c.who).await
    });
    routes.get("/deprecated-features/used", "Deprecated features in use", |c: Call| async move {
        features::deprecated_in_use(&c.ops, &c.who).await
    });
}

pub(crate) fn number<T: std::str::FromStr>(path: &PathValues, name: &str) -> Result<T> {
    path[name].parse().map_err(|_| Error::Invalid(format!("invalid {name} '{}'", path[name].escape_debug())))
}

fn add_health(routes: &mut Routes) {
    let running = "/health/checks/virtual-hosts /health/checks/metadata-store/initialized
        /health/checks/metadata-store/initialized/with-data /healthchecks/node /healthchecks/node/{node}";
    routes.get(running, "Whether the broker answers", |c: Call| async move {
        health::check(&c.ops, &c.who, HealthCheck::Running).await
    });
    routes.get(
        "/health/checks/alarms /health/checks/local-alarms",
        "Whether the disk has room",
        |c: Call| async move { health::check(&c.ops, &c.who, HealthCheck::Alarms).await },
    );
    // All queues have the cluster's leader, so the answer does not depend on which are chosen.
    let leaders =
        ["", "/all-vhosts", "/all-vhosts/pattern/{pattern}", "/vhost/{vhost}", "/vhost/{vhost}/pattern/{pattern}"];
    let leaders = leaders.map(|which| format!("/health/checks/quorum-queues-without-elected-leaders{which}"));
    routes.get(&leaders.join(" "), "Whether queues have a leader", |c: Call| async move {
        health::check(&c.ops, &c.who, HealthCheck::Running).await
    });
    routes.get("/health/checks/node-is-quorum-critical", "Whether quorums are safe", |c: Call| async move {
        health::check(&c.ops, &c.who, HealthCheck::QuorumCritical).await
    });
    routes.get("/health/checks/port-listener/{port}", "Whether a port is listened on", |c: Call| async move {
        health::check(&c.ops, &c.who, HealthCheck::Port(number(&c.path, "port")?)).await
    });
    routes.get("/health/checks/protocol-listener/{protocols}", "Whether protocols are served", |c: Call| async move {
        health::check(
            &c.ops,
            &c.who,
            HealthCheck::Protocols(c.path["protocols"].split(',').map(String::from).collect()),
        )
        .await
    });
    routes.get(
        "/health/checks/certificate-expiration/{within}/{unit}",
        "Whether certificates last",
        |c: Call| async move {
            let days: u64 = match c.path["unit"].to_lowercase().as_str() {
                "days" => 1,
                "weeks" => 7,
                "months" => 30,
                "years" => 365,
                _ => {
                    return Err(Error::Invalid(
                        "Time unit not recognised. Supported units: days, weeks, months, years.".into(),
                    ));
                }
            };
            health::check(
                &c.ops,
                &c.who,
                HealthCheck::Certificates((days * 86_400).saturating_mul(number(&c.path, "within")?)),
            )
            .await
        },
    );
    routes.get("/aliveness-test/{vhost}", "Whether a vhost is served", |c: Call| async move {
        health::aliveness(&c.ops, &c.who, &c.path["vhost"]).await
    });
}

/// The checks that a load balancer makes. As in RabbitMQ, they need no login.
fn add_probes(routes: &mut Routes) {
    for (name, summary, check) in [
        ("is-in-service", "Whether the broker answers", HealthCheck::Running),
        ("below-node-connection-limit", "Whether there is room for a connection", HealthCheck::ConnectionLimit),
        ("ready-to-serve-clients", "Whether a client would be served", HealthCheck::ConnectionLimit),
    ] {
        let probe = |State(ops): State<Management>| async move {
            health::check(&ops, &Identity::Operator, check).await.map(health_response).map_err(Failed)
        };
        routes.open(&format!("/api/health/checks/{name}"), summary, get(probe));
    }
}

/// As in RabbitMQ it is Prometheus's own format, unless the client asks for OpenMetrics.
async fn scrape(management: &Management, who: &Identity, headers: &HeaderMap, scrape: Scrape) -> Result<Response> {
    let text = metrics::scrape(management, who, scrape).await?;
    let (kind, text) = match headers.get(ACCEPT).and_then(|accepted| accepted.to_str().ok()) {
        Some(accepted) if accepted.contains("application/openmetrics-text") => {
            ("application/openmetrics-text; version=1.0.0; charset=utf-8", text)
        }
        _ => ("text/plain; version=0.0.4; charset=utf-8", metrics::in_prometheus_format(&text)),
    };
    Ok(([(CONTENT_TYPE, kind)], text).into_response())
}

fn add_metrics(routes: &mut Routes) {
    const GET: (MethodFilter, HttpMethod) = (MethodFilter::GET, HttpMethod::Get);
    let totals = |State(ops): State<Management>, headers: HeaderMap| async move {
        scrape(&ops, &Identity::Operator, &headers, Scrape::Totals).await.map_err(Failed)
    };
    routes.open("/metrics", "Prometheus metrics: totals, which name no object", get(totals));
    routes.add(GET, "/metrics/per-object", "Prometheus metrics for each queue and exchange", |c: Call| async move {
        scrape(&c.ops, &c.who, &c.headers, Scrape::PerObject).await
    });
    routes.add(GET, "/metrics/detailed", "Chosen families of Prometheus metrics", |c: Call<Families>| async move {
        scrape(&c.ops, &c.who, &c.headers, Scrape::Detailed { families: c.query.family, vhosts: c.query.vhost }).await
    });
}

fn filter(path: &PathValues) -> ConnectionFilter {
    let named = |name, filter: fn(String) -> ConnectionFilter| path.get(name).map(|value| filter(value.into()));
    let filter = named("vhost", ConnectionFilter::Vhost).or(named("user", ConnectionFilter::User));
    filter.or(named("connection", ConnectionFilter::Named)).unwrap_or(ConnectionFilter::All)
}

fn add_connections(routes: &mut Routes) {
    let lists = "/connections /vhosts/{vhost}/connections /connections/username/{user}";
    routes.get(lists, "Connections", |c: Call| async move {
        connections::list(&c.ops, &c.who, filter(&c.path), &c.list).await
    });
    routes.get("/connections/{connection}", "A connection", |c: Call| async move {
        connections::get(&c.ops, &c.who, &c.path["connection"]).await.map(Json)
    });
    let closed = "/connections/{connection} /connections/username/{user}";
    routes.delete(closed, "Close connections, with the header X-Reason as the reason", |c: Call| async move {
        let reason = c.headers.get("x-reason").map(|reason| String::from_utf8_lossy(reason.as_bytes()));
        let reason = reason.as_deref().unwrap_or("Closed via management plugin");
        connections::close(&c.ops, &c.who, filter(&c.path), reason).await.map(drop)
    });
    routes.get(
        "/connections/{connection}/sessions",
        "An AMQP 1.0 connection's sessions and links",
        |c: Call| async move { sessions::of_connection(&c.ops, &c.who, &c.path["connection"]).await.map(Json) },
    );
    let lists = "/links /vhosts/{vhost}/links /connections/{connection}/links";
    routes.get(lists, "The links of AMQP 1.0 connections", |c: Call| async move {
        sessions::links(&c.ops, &c.who, filter(&c.path), &c.list).await
    });
    let lists = "/channels /vhosts/{vhost}/channels /connections/{connection}/channels";
    routes.get(
        lists,
        "Channels",
        |c: Call| async move { channels::list(&c.ops, &c.who, filter(&c.path), &c.list).await },
    );
    routes.get("/channels/{channel}", "A channel", |c: Call| async move {
        channels::get(&c.ops, &c.who, &c.path["channel"]).await.map(Json)
    });
    routes.get("/consumers /consumers/{vhost}", "Consumers", |c: Call| async move {
        channels::consumers(&c.ops, &c.who, c.path.get("vhost")).await
    });
}
