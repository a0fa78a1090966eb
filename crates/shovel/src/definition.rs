//! A shovel's definition, with the keys of RabbitMQ's dynamic shovels.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use duemq_management::json;
use duemq_wire::{TableBuf, Value as Field};
use serde::Deserialize;
use serde_json::Value;

use crate::target::Target;
use crate::uri::Uri;

const DEFAULT_PREFETCH: u16 = 1000;
const URI_KEYS: [&str; 2] = ["src-uri", "dest-uri"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Keys {
    src_protocol: Option<String>,
    src_uri: Value,
    src_queue: Option<String>,
    src_queue_args: Value,
    src_predeclared: bool,
    src_exchange: Option<String>,
    src_exchange_key: Option<String>,
    src_consumer_args: Value,
    #[serde(alias = "prefetch-count")]
    src_prefetch_count: Option<u64>,
    #[serde(alias = "delete-after")]
    src_delete_after: Value,
    dest_protocol: Option<String>,
    dest_uri: Value,
    dest_queue: Option<String>,
    dest_queue_args: Value,
    dest_predeclared: bool,
    dest_exchange: Option<String>,
    dest_exchange_key: Option<String>,
    #[serde(alias = "publish-properties")]
    dest_publish_properties: Value,
    #[serde(alias = "add-forward-headers")]
    dest_add_forward_headers: bool,
    #[serde(alias = "add-timestamp-header")]
    dest_add_timestamp_header: bool,
    ack_mode: Option<String>,
    reconnect_delay: Option<f64>,
}

/// The source or the destination.
pub(crate) struct End {
    /// Tried in turn.
    pub uris: Vec<Uri>,
    pub queue: Option<String>,
    pub queue_arguments: TableBuf,
    /// Whether a missing queue is waited for, and not declared.
    pub is_predeclared: bool,
    pub exchange: Option<String>,
    pub exchange_key: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeleteAfter {
    Never,
    QueueLength,
    Count(u64),
}

pub(crate) struct Definition {
    pub source: End,
    pub destination: End,
    pub consumer_arguments: TableBuf,
    pub prefetch: u16,
    pub delete_after: DeleteAfter,
    /// The first wait after a failure. Zero means not to try again.
    pub reconnect_delay: Duration,
    properties: Option<Vec<u8>>,
    adds_forward_headers: bool,
    adds_timestamp: bool,
}

impl Definition {
    pub fn parse(text: &str) -> Result<Self> {
        let keys: Keys = json::parse(text.as_bytes())?;
        keys.check()?;
        let delete_after = match (&keys.src_delete_after, keys.src_delete_after.as_u64()) {
            (_, Some(count)) => DeleteAfter::Count(count),
            (value, _) if value.is_null() || value == "never" => DeleteAfter::Never,
            (value, _) if value == "queue-length" => DeleteAfter::QueueLength,
            (value, _) => bail!("src-delete-after must be \"never\", \"queue-length\" or a count, not {value}"),
        };
        let properties = Some(&keys.dest_publish_properties).filter(|it| !it.is_null());
        Ok(Self {
            source: End {
                uris: uris(&keys.src_uri).context("src-uri")?,
                queue: keys.src_queue,
                queue_arguments: json::to_table("src-queue-args", &keys.src_queue_args)?,
                is_predeclared: keys.src_predeclared,
                exchange: keys.src_exchange,
                exchange_key: keys.src_exchange_key,
            },
            destination: End {
                uris: uris(&keys.dest_uri).context("dest-uri")?,
                queue: keys.dest_queue,
                queue_arguments: json::to_table("dest-queue-args", &keys.dest_queue_args)?,
                is_predeclared: keys.dest_predeclared,
                exchange: keys.dest_exchange,
                exchange_key: keys.dest_exchange_key,
            },
            consumer_arguments: json::to_table("src-consumer-args", &keys.src_consumer_args)?,
            // To RabbitMQ 0 means no limit, and AMQP cannot ask for more than this.
            prefetch: keys
                .src_prefetch_count
                .map_or(DEFAULT_PREFETCH, |count| count.try_into().ok().filter(|it| *it > 0).unwrap_or(u16::MAX)),
            delete_after,
            reconnect_delay: Duration::try_from_secs_f64(keys.reconnect_delay.unwrap_or(1.0).min(u32::MAX.into()))
                .context("reconnect-delay")?,
            properties: properties.map(json::to_properties).transpose().context("dest-publish-properties")?,
            adds_forward_headers: keys.dest_add_forward_headers,
            adds_timestamp: keys.dest_add_timestamp_header,
        })
    }

    /// This broker's vhosts that either end connects to.
    pub fn local_vhosts(self) -> Vec<String> {
        let uris = self.source.uris.into_iter().chain(self.destination.uris);
        uris.filter(Uri::is_local).map(|uri| uri.vhost).collect()
    }

    /// Why it can hardly be what was meant, for a shovel in this vhost.
    pub fn objection(&self, vhost: &str) -> Option<String> {
        if self.loops() {
            return Some("it would send each message back to its source for ever; give another destination".into());
        }
        let local = || self.source.uris.iter().chain(&self.destination.uris).filter(|uri| uri.is_local());
        (local().any(Uri::implies_vhost) && local().all(|uri| uri.vhost != vhost)).then(|| {
            format!("amqp:// means vhost \"/\" and not {vhost:?}; write {} or {}", Uri::local(vhost), Uri::local("/"))
        })
    }

    /// A message that keeps its exchange and its routing key takes the way again by which it came.
    fn loops(&self) -> bool {
        let (from, to) = (&self.source, &self.destination);
        let is_same =
            |a: &Uri, b: &Uri| (&a.host, &a.vhost) == (&b.host, &b.vhost) && (a.is_local() || a.port == b.port);
        let is_one_place = from.uris.iter().all(|a| to.uris.iter().all(|b| is_same(a, b)));
        let comes_back = match (&to.queue, to.exchange.as_deref(), &to.exchange_key) {
            (queue @ Some(_), ..) | (_, Some(""), queue @ Some(_)) => *queue == from.queue,
            (None, None, None) => true,
            (None, exchange, key) => {
                from.exchange.is_some()
                    && exchange.is_none_or(|it| Some(it) == from.exchange.as_deref())
                    && (key.is_none() || *key == from.exchange_key)
            }
        };
        is_one_place && comes_back && self.delete_after == DeleteAfter::Never
    }

    /// `about` has the first entries for the `x-shovelled` header.
    pub fn target(&self, about: &[(&str, &str)]) -> Target {
        let (from, to) = (&self.source, &self.destination);
        let places = [
            ("src-queue", &from.queue),
            ("src-exchange", &from.exchange),
            ("src-exchange-key", &from.exchange_key),
            ("dest-queue", &to.queue),
            ("dest-exchange", &to.exchange),
            ("dest-exchange-key", &to.exchange_key),
        ];
        let entries = places.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?)));
        let entries = about.iter().copied().chain(entries);
        let entry = entries.fold(TableBuf::default(), |all, (name, text)| all.with(name, Field::Text(text.as_bytes())));
        Target {
            exchange: to.queue.as_ref().map(|_| String::new()).or(to.exchange.clone()),
            routing_key: to.queue.clone().or(to.exchange_key.clone()),
            mandatory: to.queue.is_some(),
            leaves_timed: false,
            properties: self.properties.clone(),
            forward_entry: self.adds_forward_headers.then_some(entry),
            adds_timestamp: self.adds_timestamp,
        }
    }
}

impl Keys {
    fn check(&self) -> Result<()> {
        for protocol in [&self.src_protocol, &self.dest_protocol].into_iter().flatten() {
            ensure!(matches!(&**protocol, "amqp091" | "local"), "DueMQ's shovels speak amqp091, and not {protocol:?}");
        }
        if let Some(mode) = self.ack_mode.as_deref() {
            ensure!(
                matches!(mode, "on-confirm" | "on-publish" | "no-ack"),
                "unknown ack-mode {mode:?}; use on-confirm"
            );
        }
        ensure!(self.src_queue.is_some() != self.src_exchange.is_some(), "give either src-queue or src-exchange");
        ensure!(
            self.dest_queue.is_none() || self.dest_exchange.is_none(),
            "give dest-queue or dest-exchange, not both"
        );
        ensure!(self.dest_publish_properties.get("headers").is_none(), "dest-publish-properties cannot set headers");
        for (key, name) in [
            ("src-queue", &self.src_queue),
            ("src-exchange", &self.src_exchange),
            ("src-exchange-key", &self.src_exchange_key),
            ("dest-queue", &self.dest_queue),
            ("dest-exchange", &self.dest_exchange),
            ("dest-exchange-key", &self.dest_exchange_key),
        ] {
            json::short(key, name.as_deref().unwrap_or_default())?;
            ensure!(!key.ends_with("queue") || name.as_deref() != Some(""), "{key} is empty");
        }
        Ok(())
    }
}

fn uris(value: &Value) -> Result<Vec<Uri>> {
    const EXPECTED: &str = "expected a URI or a list of URIs; amqp:// means this broker";
    let all = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    ensure!(!all.is_empty(), EXPECTED);
    all.iter().map(|uri| Uri::parse(uri.as_str().context(EXPECTED)?)).collect()
}

/// The URIs of both ends.
fn uri_texts(definition: &mut Value) -> impl Iterator<Item = &mut String> {
    let ends = definition.as_object_mut().into_iter().flatten().filter(|(key, _)| URI_KEYS.contains(&key.as_str()));
    let all = ends.flat_map(|(_, value)| match value {
        Value::Array(all) => all.as_mut_slice(),
        one => std::slice::from_mut(one),
    });
    all.filter_map(|value| if let Value::String(text) = value { Some(text) } else { None })
}

pub(crate) fn hide_passwords(definition: &mut Value) {
    uri_texts(definition).for_each(|text| *text = Uri::without_password(text));
}

/// Points the ends that are in one of this broker's vhosts to another. The source must be among them, or the copy
/// would share its messages with the original.
pub(crate) fn relocate(definition: &mut Value, from: &str, to: &str) -> Result<()> {
    let is_moved = |uri: &Uri| uri.is_local() && uri.vhost == from;
    let source = Definition::parse(&definition.to_string())?.source;
    if let Some(uri) = source.uris.iter().find(|uri| !uri.is_local() || ![from, to].contains(&uri.vhost.as_str())) {
        bail!("in vhost {to:?} it would take messages from {uri}, as the shovel in vhost {from:?} does");
    }
    for text in uri_texts(definition) {
        Uri::parse(text).into_iter().filter(is_moved).for_each(|uri| *text = uri.in_vhost(to).to_string());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_bad_definition_is_refused_by_the_name_of_its_key() {
        for (key, value) in [
            ("src-url", json!("amqp://a:4242@h")),
            ("src-uri", json!("amqp://a:4242/@h")),
            ("dest-uri", json!([])),
            ("src-exchange", json!("beside a queue")),
            ("src-prefetch-count", json!(-1)),
            ("src-delete-after", json!("soon")),
            ("ack-mode", json!("never")),
            ("reconnect-delay", json!(-1)),
            ("dest-queue", json!("q".repeat(256))),
            ("dest-queue-args", json!(5)),
            ("dest-publish-properties", json!({"priority": "high"})),
        ] {
            let mut definition = json!({"src-uri": "amqp://", "src-queue": "q", "dest-uri": "amqp://"});
            assert!(Definition::parse(&definition.to_string()).is_ok());
            definition[key] = value;
            let error = format!("{:#}", Definition::parse(&definition.to_string()).err().expect(key));
            assert!(error.contains(key) && !error.contains("4242"), "{error}");
        }
    }

    #[test]
    fn a_delay_may_be_a_fraction_and_a_large_prefetch_is_clamped() {
        let text = r#"{"src-uri": "amqp://", "src-queue": "q", "dest-uri": "amqp://",
            "reconnect-delay": 0.5, "src-prefetch-count": 100000}"#;
        let Definition { reconnect_delay, prefetch, .. } = Definition::parse(text).unwrap();
        assert_eq!((reconnect_delay.as_millis(), prefetch), (500, u16::MAX));
    }

    fn objection(vhost: &str, keys: Value) -> String {
        let mut definition = json!({"src-uri": "amqp:///v", "src-queue": "q", "dest-uri": "amqp:///v"});
        definition.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        Definition::parse(&definition.to_string()).unwrap().objection(vhost).unwrap_or_default()
    }

    #[test]
    fn only_a_shovel_that_feeds_its_own_source_without_end_is_a_loop() {
        for (keys, loops) in [
            (json!({}), true),
            (json!({"dest-queue": "q"}), true),
            (json!({"dest-exchange": "", "dest-exchange-key": "q"}), true),
            (json!({"src-queue": null, "src-exchange": "e", "dest-exchange": "e"}), true),
            (json!({"dest-queue": "other"}), false),
            (json!({"dest-exchange": "e"}), false),
            (json!({"dest-uri": "amqp://h/v"}), false),
            (json!({"src-delete-after": "queue-length"}), false),
        ] {
            assert_eq!(objection("v", keys.clone()).contains("for ever"), loops, "{keys}");
        }
    }

    #[test]
    fn a_uri_without_a_vhost_is_a_mistake_if_no_end_is_in_the_shovels_own() {
        let bare = || json!({"src-uri": "amqp://", "dest-uri": "amqp://h"});
        assert!(objection("a b", bare()).contains("write amqp:///a%20b or amqp:///%2F"));
        assert_eq!([objection("/", bare()), objection("v", json!({"dest-uri": "amqp://"}))], ["", ""]);
    }

    #[test]
    fn passwords_are_hidden_in_lists_and_in_what_is_no_uri() {
        let mut definition = json!({"src-uri": ["amqp://a:4242@h/v", "amqp://"], "dest-uri": "a:4242/@h"});
        hide_passwords(&mut definition);
        assert_eq!(definition, json!({"src-uri": ["amqp://a:****@h/v", "amqp://"], "dest-uri": "****"}));
    }
}
