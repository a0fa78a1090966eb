//! All the TCP listeners of a node.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use super::listener::Listener;
use super::tls::Tls;
use crate::settings::{Addresses, Settings};

const USUAL_HTTP_PORT: u16 = 15672;
const USUAL_METRICS_PORT: u16 = 15692;

pub struct Listeners {
    pub amqp: Vec<Listener>,
    pub amqps: Vec<Listener>,
    pub http: Vec<Listener>,
    pub https: Vec<Listener>,
    pub metrics: Vec<Listener>,
}

/// Where HTTP is served on the port that RabbitMQ has, if it is.
pub fn usual_http_address(settings: &Settings) -> Option<SocketAddr> {
    settings.http_listen.0.iter().copied().find(|address| address.port() == USUAL_HTTP_PORT)
}

fn bind(scheme: &'static str, Addresses(all): &Addresses) -> anyhow::Result<Vec<Listener>> {
    let has_ipv4 = |port| all.iter().any(|other| other.is_ipv4() && other.port() == port);
    all.iter().map(|address| Listener::bind(scheme, *address, has_ipv4(address.port()))).collect()
}

/// Nobody asked for this listener, so the broker starts without it if another process has the port.
fn bind_usual_metrics(settings: &Settings) -> Vec<Listener> {
    let everywhere = settings.as_rabbitmq.then_some(Ipv4Addr::UNSPECIFIED.into());
    let Some(ip) = usual_http_address(settings).map(|http| http.ip()).or(everywhere) else { return Vec::new() };
    let bound = Listener::bind("metrics", (ip, USUAL_METRICS_PORT).into(), false);
    bound.inspect_err(|error| tracing::warn!("{error:#}")).into_iter().collect()
}

impl Listeners {
    pub fn bind(settings: &Settings, handshake_timeout: Duration) -> anyhow::Result<Self> {
        let for_clients = |scheme, addresses| {
            let bound = bind(scheme, addresses)?.into_iter();
            anyhow::Ok(bound.map(|it| it.behind_proxy(settings, handshake_timeout)).collect::<Vec<_>>())
        };
        let listeners = Self {
            amqp: for_clients("amqp", &settings.amqp_listen)?,
            http: for_clients("http", &settings.http_listen)?,
            amqps: for_clients("amqps", &settings.tls.amqps_listen)?,
            https: for_clients("https", &settings.tls.https_listen)?,
            metrics: match &settings.metrics_listen {
                Some(addresses) => bind("metrics", addresses)?,
                None => bind_usual_metrics(settings),
            },
        };
        // Testcontainers for Go waits for these words of RabbitMQ.
        listeners.amqps.iter().for_each(|it| tracing::info!("started TLS (SSL) listener on {}", it.place.address));
        Ok(listeners)
    }

    /// The first address of AMQP and of HTTP, as URLs.
    pub fn ready_line(&self) -> String {
        let first = [self.amqp.first().or(self.amqps.first()), self.http.first().or(self.https.first())];
        first.into_iter().flatten().fold("DueMQ is ready:".into(), |line, it| format!("{line} {}", it.url()))
    }

    pub fn describe(&self, tls: Option<&Tls>) -> Vec<duemq_management::Listener> {
        let kinds = [
            ("amqp", &self.amqp, None),
            ("http", &self.http, None),
            ("amqp/ssl", &self.amqps, tls),
            ("https", &self.https, tls),
            ("http/prometheus", &self.metrics, None),
        ];
        let described = kinds.into_iter().flat_map(|(protocol, listeners, tls)| {
            listeners.iter().map(move |listener| duemq_management::Listener {
                protocol,
                address: listener.place.address,
                certificate_ends: tls.map(|tls| tls.ends.clone()),
            })
        });
        described.collect()
    }
}
