//! Compares the two brokers' definitions. What DueMQ has already is never changed.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use duemq_core::{DELAYED_EXCHANGE_TYPE, admin};
use serde_json::{Value, json};

use crate::entry::{Listing, Place, entries, object, place, text};
use crate::fitness::fit;
use crate::hazards::Hazards;
use crate::report::{Report, Tally};

struct Section {
    name: &'static str,
    noun: &'static str,
    /// The fields that tell one entry from another.
    key: &'static [&'static str],
    /// The fields in which an entry of the same key may differ.
    compared: &'static [&'static str],
}

/// An entry only refers to sections before its own.
#[rustfmt::skip]
const SECTIONS: [Section; 10] = [
    Section { name: "vhosts", noun: "vhost", key: &["name"], compared: &["default_queue_type"] },
    Section { name: "users", noun: "user", key: &["name"], compared: &["tags", "limits"] },
    Section { name: "permissions", noun: "permission", key: &["user", "vhost"], compared: &["configure", "write", "read"] },
    Section { name: "topic_permissions", noun: "topic permission", key: &["user", "exchange", "vhost"], compared: &["write", "read"] },
    Section { name: "global_parameters", noun: "global parameter", key: &["name"], compared: &["value"] },
    Section { name: "parameters", noun: "parameter", key: &["component", "name", "vhost"], compared: &["value"] },
    Section { name: "policies", noun: "policy", key: &["name", "vhost"], compared: &["pattern", "apply-to", "priority", "definition"] },
    Section { name: "exchanges", noun: "exchange", key: &["name", "vhost"], compared: &["type", "durable", "auto_delete", "internal", "arguments"] },
    Section { name: "queues", noun: "queue", key: &["name", "vhost"], compared: &["durable", "auto_delete", "arguments"] },
    Section { name: "bindings", noun: "binding", key: &["source", "destination_type", "destination", "routing_key", "arguments", "vhost"], compared: &[] },
];

/// Global parameters that describe the RabbitMQ cluster itself.
const ABOUT_THE_CLUSTER: [&str; 4] =
    ["cluster_name", "cluster_tags", "internal_cluster_id", "imported_definition_hash_value"];

#[derive(Default)]
pub struct Plan {
    pub report: Report,
    /// The entries to create, by section.
    news: BTreeMap<&'static str, Vec<Value>>,
    /// The noun, vhost and name of all that DueMQ will have.
    present: BTreeSet<(String, String, String)>,
    /// The queues that will be declared alike on both sides, and whether this run creates them.
    pub twins: BTreeMap<Place, bool>,
    /// The exchanges that RabbitMQ has and DueMQ will not.
    pub lost_exchanges: BTreeSet<Place>,
}

/// A field in a form that both brokers agree on.
fn comparable(entry: &Value, field: &str) -> Value {
    if field == "default_queue_type" {
        return (entry["metadata"][field] == "quorum").into();
    }
    if field != "arguments" {
        return entry[field].clone();
    }
    let mut arguments = object(entry[field].clone());
    arguments.retain(|name, value| name != "x-queue-type" || *value == "quorum");
    arguments.sort_keys();
    arguments.into()
}

impl Section {
    fn key_of(&self, entry: &Value) -> String {
        Value::from_iter(self.key.iter().map(|field| comparable(entry, field))).to_string()
    }

    fn describe(&self, entry: &Value) -> String {
        let names = self.key.iter().filter(|field| !matches!(**field, "vhost" | "arguments" | "destination_type"));
        let names: Vec<_> = names.map(|field| format!("{:?}", text(entry, field))).collect();
        let vhost = entry["vhost"].as_str().map(|name| format!(" in vhost {name:?}")).unwrap_or_default();
        format!("{} {}{vhost}", self.noun, names.join(" "))
    }
}

impl Plan {
    /// With no `vhosts`, all are meant.
    pub fn new(from: &Value, to: &Value, vhosts: &[String], hazards: &Hazards) -> Result<Self> {
        for name in vhosts {
            ensure!(entries(&from["vhosts"]).any(|it| it["name"] == *name), "--vhost: RabbitMQ has no vhost {name:?}");
        }
        let is_chosen = |vhost: &str| vhosts.is_empty() || vhosts.iter().any(|name| name == vhost);
        let permissions = entries(&from["permissions"]).filter(|it| is_chosen(text(it, "vhost")));
        let users: BTreeSet<_> = permissions.map(|it| text(it, "user")).collect();
        let mut plan = Self::default();
        for section in &SECTIONS {
            let wanted = entries(&from[section.name]).filter(|entry| match section.name {
                "vhosts" => is_chosen(text(entry, "name")),
                "users" => vhosts.is_empty() || users.contains(text(entry, "name")),
                "global_parameters" => vhosts.is_empty() && !ABOUT_THE_CLUSTER.contains(&text(entry, "name")),
                _ => is_chosen(text(entry, "vhost")),
            });
            plan.compare(section, wanted.filter(|entry| entry.is_object()), &to[section.name], hazards);
        }
        Ok(plan)
    }

    fn compare<'v>(
        &mut self,
        section: &Section,
        wanted: impl Iterator<Item = &'v Value>,
        existing: &Value,
        hazards: &Hazards,
    ) {
        let existing: BTreeMap<_, _> = entries(existing).map(|entry| (section.key_of(entry), entry)).collect();
        let mut tally = Tally { section: section.name, ..Tally::default() };
        for mut entry in wanted.cloned() {
            let (what, current) = (section.describe(&entry), existing.get(&section.key_of(&entry)));
            let fitted = self.check_references(&entry).and_then(|()| fit(section.name, &mut entry));
            let harmless = || if current.is_some() { Ok(()) } else { hazards.check(section.name, &entry) };
            match fitted.and_then(|parts| harmless().map(|()| parts)) {
                Ok(parts) => parts.iter().for_each(|part| self.report.leave(&what, format!("carried without {part}"))),
                // Somebody has seen to it by hand.
                Err(_) if current.is_some() => {}
                Err(why) => {
                    self.report.leave(&what, format!("{why:#}"));
                    self.lost_exchanges.extend((section.name == "exchanges").then(|| place(&entry)));
                    tally.left += 1;
                    continue;
                }
            }
            let differs = |field: &&&str| current.is_some_and(|it| comparable(it, field) != comparable(&entry, field));
            let (vhost, name) = place(&entry);
            self.present.insert((section.noun.into(), vhost, name));
            if let Some(field) = section.compared.iter().find(differs) {
                let messages = if section.name == "queues" { ", and gets no messages" } else { "" };
                self.report.leave(&what, format!("DueMQ's differs in {field:?}; it stays as it is{messages}"));
                tally.left += 1;
                continue;
            }
            if section.name == "queues" {
                self.twins.insert(place(&entry), current.is_none());
            }
            if current.is_some() {
                tally.there += 1;
            } else {
                tally.new += 1;
                self.news.entry(section.name).or_default().push(entry);
            }
        }
        self.report.tallies.push(tally);
    }

    fn check_references(&self, entry: &Value) -> Result<()> {
        let vhost = text(entry, "vhost");
        let references = [
            ("user", "", "user"),
            ("exchange", vhost, "source"),
            (text(entry, "destination_type"), vhost, "destination"),
        ];
        for (noun, vhost, name) in
            references.into_iter().filter_map(|(noun, vhost, field)| Some((noun, vhost, entry[field].as_str()?)))
        {
            let is_standard = noun == "exchange" && admin::standard_exchange(name).is_some();
            let is_present = self.present.contains(&(noun.into(), vhost.into(), name.into()));
            ensure!(is_standard || is_present, "its {noun} {name:?} is not carried");
        }
        Ok(())
    }

    pub fn has_news(&self) -> bool {
        !self.news.is_empty()
    }

    /// What DueMQ is to import.
    pub fn definitions(&self) -> Value {
        json!(self.news)
    }

    fn has_vhost_of(&self, entry: &Value) -> bool {
        self.present.contains(&("vhost".into(), String::new(), text(entry, "vhost").into()))
    }

    /// The plugin has no way to read out what it holds.
    pub fn note_held(&mut self, exchanges: &Value) {
        for exchange in entries(exchanges).filter(|it| it["type"] == DELAYED_EXCHANGE_TYPE) {
            let count = exchange["messages_delayed"].as_u64();
            if self.has_vhost_of(exchange) && count != Some(0) {
                let ((vhost, name), count) = (place(exchange), count.map_or("any".into(), |count| count.to_string()));
                let why = format!("{count} messages that the plugin holds stay until they are due; run again then");
                self.report.leave(&format!("exchange {name:?} in vhost {vhost:?}"), why);
            }
        }
    }

    pub fn note_exclusive(&mut self, queues: &Listing) {
        let exclusive = queues.values().filter(|queue| queue["exclusive"] == true && self.has_vhost_of(queue));
        self.report.exclusive_queues = exclusive.count() as u64;
    }
}
