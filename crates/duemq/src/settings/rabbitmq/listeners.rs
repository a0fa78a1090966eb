//! The keys that say where to listen, and with which certificate.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use super::conf::Entry;
use super::translation::Translation;
use super::variable;

pub fn translate(translation: &mut Translation, as_rabbitmq: bool) -> anyhow::Result<()> {
    let mut amqp = amqp_addresses(translation, "listeners.tcp")?;
    let (ip, port) = (variable("RABBITMQ_NODE_IP_ADDRESS"), variable("RABBITMQ_NODE_PORT"));
    if as_rabbitmq && (amqp.is_none() || ip.is_some() || port.is_some()) {
        let value = ip.map_or(String::new(), |ip| ip + ":") + port.as_deref().unwrap_or("5672");
        amqp = Some(resolve(&Entry::of_variable("RABBITMQ_NODE_IP_ADDRESS or _PORT", "listeners.tcp", &value))?);
    }
    let amqps = amqp_addresses(translation, "listeners.ssl")?;

    let is_old_one_tls = translation.conf.take("management.listener.ssl").map_or(Ok(false), |it| it.is_true())?;
    let old = http_addresses(translation, "management.listener", 15672)?;
    let (old_plain, old_tls) = if is_old_one_tls { (None, old.or(Some(everywhere(15672)))) } else { (old, None) };
    let https = http_addresses(translation, "management.ssl", 15671)?.or(old_tls);
    // With a listener for HTTPS, RabbitMQ has none for HTTP unless it is asked to.
    let usual = if https.is_some() { Some(Vec::new()) } else { as_rabbitmq.then(|| everywhere(15672)) };
    let http = http_addresses(translation, "management.tcp", 15672)?.or(old_plain).or(usual);
    let metrics = match translation.conf.take("prometheus.tcp.listener") {
        Some(entry) if entry.value == "none" => Some(Vec::new()),
        Some(entry) => return Err(entry.fault("expected none")),
        None => http_addresses(translation, "prometheus.tcp", 15692)?,
    };

    if let Some(entry) = translation.conf.take("management.path_prefix").filter(|entry| entry.value != "/") {
        translation.copy(&entry, "http_path_prefix")?;
        translation.warn("management.path_prefix is for the API; the console's links do not have it".into());
    }

    let uses_tls = [&amqps, &https].map(|addresses| addresses.as_ref().is_some_and(|all| !all.is_empty()));
    certificate(translation, uses_tls)?;
    for (scheme, addresses) in
        [("amqp", amqp), ("amqps", amqps), ("http", http), ("https", https), ("metrics", metrics)]
    {
        if let Some(addresses) = addresses {
            let list = addresses.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(",");
            translation.set(&format!("{scheme}_listen"), if list.is_empty() { "none" } else { &list })?;
        }
    }
    Ok(())
}

fn everywhere(port: u16) -> Vec<SocketAddr> {
    vec![(Ipv4Addr::UNSPECIFIED, port).into()]
}

fn amqp_addresses(translation: &mut Translation, key: &str) -> anyhow::Result<Option<Vec<SocketAddr>>> {
    let named = translation.conf.take_below(&format!("{key}."));
    match translation.conf.take(key) {
        Some(entry) if entry.value == "none" => return Ok(Some(Vec::new())),
        Some(entry) => return Err(entry.fault(format!("expected none; a port goes into {key}.default"))),
        None if named.is_empty() => return Ok(None),
        None => {}
    }
    let mut addresses = Vec::new();
    for entry in &named {
        addresses.extend(resolve(entry)?);
    }
    addresses.sort();
    addresses.dedup();
    Ok(Some(addresses))
}

/// A port alone is on every interface. An IPv6 address needs no brackets.
fn resolve(entry: &Entry) -> anyhow::Result<Vec<SocketAddr>> {
    let malformed = || entry.fault("expected a port, or an address and a port, such as 127.0.0.1:5672");
    let (host, port) = entry.value.rsplit_once(':').unwrap_or(("", &entry.value));
    let port = port.parse().map_err(|_| malformed())?;
    if host.is_empty() {
        let has_ipv6 = port != 0 && TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok();
        return Ok(
            [everywhere(port), has_ipv6.then(|| (Ipv6Addr::UNSPECIFIED, port).into()).into_iter().collect()].concat()
        );
    }
    let found = (host.trim_matches(['[', ']']), port).to_socket_addrs().map_err(|_| malformed())?;
    Ok(found.min().into_iter().collect())
}

fn http_addresses(translation: &mut Translation, key: &str, usual: u16) -> anyhow::Result<Option<Vec<SocketAddr>>> {
    let [ip, port] = ["ip", "port"].map(|part| translation.conf.take(&format!("{key}.{part}")));
    let ip = ip.map(|it| it.value.parse::<IpAddr>().map_err(|_| it.fault("expected an IP address"))).transpose()?;
    let port = port.map(|it| it.value.parse::<u16>().map_err(|_| it.fault("expected a port"))).transpose()?;
    let address = SocketAddr::new(ip.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), port.unwrap_or(usual));
    Ok((ip.is_some() || port.is_some()).then(|| vec![address]))
}

/// Both TLS listeners have one certificate. The options of one that is not there say nothing, as in RabbitMQ.
fn certificate(translation: &mut Translation, [has_amqps, has_https]: [bool; 2]) -> anyhow::Result<()> {
    let groups =
        [("ssl_options.", has_amqps), ("management.ssl.", has_https), ("management.listener.ssl_opts.", has_https)];
    let kinds = ["tls", "https", "https"];
    for ((prefix, is_used), kind) in groups.into_iter().zip(kinds) {
        let versions = translation.conf.take_below(&format!("{prefix}versions."));
        if !is_used {
            let idle = translation.conf.take_below(prefix);
            translation.inherited.passed_over.extend(idle.into_iter().map(|entry| entry.key));
        } else if let Some(first) = versions.first().filter(|_| versions.iter().all(|it| it.value != "tlsv1.2")) {
            if versions.iter().all(|it| it.value != "tlsv1.3") {
                return Err(first.fault("DueMQ has only tlsv1.2 and tlsv1.3; add one of them to the list"));
            }
            translation.set(&format!("{kind}_min_version"), "1.3")?;
        }
    }
    translation.copy_if_set("ssl_options.depth", "tls_depth")?;
    for ((prefix, _), kind) in groups.into_iter().zip(kinds) {
        for option in ["verify", "fail_if_no_peer_cert", "cacertfile"] {
            translation
                .copy_if_set(&format!("{prefix}{option}"), &format!("{kind}_{}", option.trim_end_matches("file")))?;
        }
    }
    for (name, setting) in [("certfile", "tls_cert"), ("keyfile", "tls_key")] {
        let files: Vec<_> = groups.iter().filter_map(|(at, _)| translation.conf.take(&format!("{at}{name}"))).collect();
        let Some(first) = files.first() else { continue };
        if let Some(other) = files.iter().find(|other| other.value != first.value) {
            return Err(other.fault(format!("DueMQ has one certificate, so this must be the same as {}", first.key)));
        }
        translation.copy(first, setting)?;
    }
    Ok(())
}
