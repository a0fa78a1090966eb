//! Turns keys of `rabbitmq.conf` into the defaults of DueMQ's flags.

use std::path::Path;

use duemq_ctl::size_in_bytes;

use super::conf::Entry;
use super::{Conf, Inherited};
use crate::settings::sources::Defaults;

/// Gives DueMQ's spelling of a value.
type Spelling = fn(&str) -> String;

/// A setting, and the keys that each say all about it. Of those, the first counts.
const PLAIN_KEYS: &[(&str, &str, Spelling)] = &[
    ("definitions", "definitions.local.path load_definitions management.load_definitions", same),
    ("cluster_name", "cluster_name", same),
    ("announced_product", "product.name", same),
    ("announced_version", "product.version", same),
    ("default_queue_type", "default_queue_type", same),
    ("consumer_timeout_ms", "consumer_timeout", same),
    ("heartbeat", "heartbeat", same),
    ("handshake_timeout_ms", "handshake_timeout", same),
    ("frame_max", "frame_max", at_most::<{ 1 << 20 }>),
    ("initial_frame_max", "initial_frame_max", same),
    ("channel_max", "max_channels_per_connection channel_max", at_most::<65_535>),
    ("max_channels", "channel_max_per_node", at_most::<{ u32::MAX }>),
    ("max_connections", "max_connections connection_max ranch_connection_max", at_most::<{ u32::MAX }>),
    ("max_http_connections", "management.tcp.max_connections", at_most::<{ u32::MAX }>),
    ("max_message_size", "max_message_size", |size| at_most::<{ 512 << 20 }>(&size_in_bytes(size))),
    ("disk_free_limit", "disk_free_limit.absolute", size_in_bytes),
    ("log_level", "log.console.level log.default.level", log_level),
    ("log_format", "log.console.formatter", |format| format.replace("plaintext", "text")),
    ("metrics_per_object", "prometheus.return_per_object_metrics", same),
];

fn same(value: &str) -> String {
    value.into()
}

/// What is unlimited in RabbitMQ, or higher than DueMQ goes, becomes the most that it takes.
fn at_most<const MOST: u32>(value: &str) -> String {
    let is_more = value == "infinity" || value.parse().is_ok_and(|number: u64| number == 0 || number > MOST.into());
    if is_more { MOST.to_string() } else { value.into() }
}

fn log_level(level: &str) -> String {
    duemq_ctl::log_level(level).into()
}

#[derive(Default)]
pub struct Translation {
    pub conf: Conf,
    pub defaults: Defaults,
    pub inherited: Inherited,
}

impl Translation {
    pub fn set(&mut self, setting: &str, value: &str) -> anyhow::Result<()> {
        self.defaults.set(setting, vec![value.into()], Path::new(""))
    }

    /// A value that the setting refuses is the entry's fault.
    pub fn set_from(&mut self, entry: &Entry, setting: &str, values: Vec<String>) -> anyhow::Result<()> {
        self.defaults.set(setting, values, &entry.file).map_err(|error| entry.fault(error))
    }

    /// Likewise one more item.
    pub fn add_from(&mut self, entry: &Entry, setting: &str, value: String) -> anyhow::Result<()> {
        self.defaults.add(setting, value, &entry.file).map_err(|error| entry.fault(error))
    }

    pub fn copy(&mut self, entry: &Entry, setting: &str) -> anyhow::Result<()> {
        self.set_from(entry, setting, vec![entry.value.clone()])
    }

    pub fn copy_if_set(&mut self, key: &str, setting: &str) -> anyhow::Result<()> {
        self.conf.take(key).map_or(Ok(()), |entry| self.copy(&entry, setting))
    }

    /// Each entry is one item. Without any, the setting stays as it is.
    pub fn set_list(
        &mut self,
        entries: &[Entry],
        setting: &str,
        item: impl Fn(&Entry) -> String,
    ) -> anyhow::Result<()> {
        for (index, entry) in entries.iter().enumerate() {
            if index == 0 {
                self.defaults.set(setting, Vec::new(), &entry.file)?;
            }
            self.add_from(entry, setting, item(entry))?;
        }
        Ok(())
    }

    pub fn warn(&mut self, warning: String) {
        self.inherited.warnings.push(warning);
    }

    pub fn translate_plain_keys(&mut self) -> anyhow::Result<()> {
        for (setting, keys, spell) in PLAIN_KEYS {
            if let Some(entry) = self.conf.take_first(keys) {
                self.set_from(&entry, setting, vec![spell(&entry.value)])?;
            }
        }
        self.translate_vhost_limits()
    }

    /// Keys such as `default_limits.vhosts.1.max_queues` form one rule for each name in the middle.
    fn translate_vhost_limits(&mut self) -> anyhow::Result<()> {
        const PREFIX: &str = "default_limits.vhosts.";
        let entries = self.conf.take_below(PREFIX);
        let parts =
            |entry: &Entry| entry.key.rsplit_once('.').map(|(rule, name)| (rule.to_owned(), name.replace('_', "-")));
        let mut rules = Vec::new();
        for rule in entries.chunk_by(|one, other| parts(one).map(|it| it.0) == parts(other).map(|it| it.0)) {
            let mut words: Vec<_> =
                rule.iter().filter_map(|it| Some(format!("{}={}", parts(it)?.1, it.value))).collect();
            words.sort_by_key(|word| word.starts_with("pattern="));
            rules.push(words.join(" "));
            self.set_from(&rule[0], "default_vhost_limits", rules.clone())?;
        }
        Ok(())
    }
}
