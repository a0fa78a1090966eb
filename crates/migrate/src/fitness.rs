//! Whether DueMQ can take one entry of RabbitMQ's definitions, judged by the checks that the broker itself makes.

use anyhow::{Result, bail};
use duemq_core::exchanges::ExchangeRequest;
use duemq_core::limits::COMPONENT as VHOST_LIMITS;
use duemq_core::queues::QueueRequest;
use duemq_core::{Pattern, QueueKind};
use duemq_management::json::to_table;
use duemq_management::limits::{self, Limit};
use serde_json::Value;

use crate::entry::{object, text};
use crate::policies::{self, Slot};

/// The error says why the entry cannot be carried. Otherwise gives the parts that had to be taken out of it.
pub fn fit(section: &str, entry: &mut Value) -> Result<Vec<String>> {
    let (name, vhost, flag) = (text(entry, "name").as_bytes(), text(entry, "vhost"), |field| entry[field] == true);
    let arguments = to_table("arguments", &entry["arguments"])?;
    let (arguments, durable, auto_delete) = (arguments.as_table(), flag("durable"), flag("auto_delete"));
    match section {
        "queues" => {
            let request = QueueRequest { name, durable, exclusive: false, auto_delete, arguments };
            request.check(vhost, QueueKind::Classic, None).map_err(|refusal| anyhow::anyhow!(refusal.text))?;
        }
        "exchanges" => {
            let (type_name, internal) = (text(entry, "type").as_bytes(), flag("internal"));
            let request = ExchangeRequest { name, type_name, durable, auto_delete, internal, arguments };
            request.check(vhost, None).map_err(|refusal| anyhow::anyhow!(refusal.text))?;
        }
        "users" => user(entry)?,
        "vhosts" => return Ok(vhost_without_streams(entry)),
        "permissions" | "topic_permissions" => {
            ["configure", "write", "read"].iter().try_for_each(|it| pattern(entry, it))?
        }
        "policies" => return policies::fit(entry, Slot::Ordinary),
        "parameters" => match text(entry, "component") {
            "operator_policy" => return policies::fit(&mut entry["value"], Slot::Operator),
            VHOST_LIMITS => entry["value"] = limits::checked_parameter(text(entry, "name"), &entry["value"])?,
            "shovel" => bail!("a copy would start at once, beside RabbitMQ's; set it on DueMQ when you switch"),
            other => bail!("DueMQ has no {other:?}"),
        },
        _ => {}
    }
    Ok(Vec::new())
}

fn pattern(entry: &Value, field: &str) -> Result<()> {
    Pattern::try_from(text(entry, field).to_owned())?;
    Ok(())
}

fn user(entry: &mut Value) -> Result<()> {
    let (hash, algorithm) = (text(entry, "password_hash"), entry["hashing_algorithm"].as_str());
    duemq_auth::PasswordHash::imported(text(entry, "name"), hash, algorithm)?;
    entry["limits"] = Value::from_iter(limits::checked(&object(entry["limits"].take()).into(), Limit::OF_USER)?);
    Ok(())
}

fn vhost_without_streams(entry: &mut Value) -> Vec<String> {
    let kinds = ["/default_queue_type", "/metadata/default_queue_type"]
        .map(|place| entry.pointer_mut(place).filter(|kind| **kind == "stream").map(|kind| *kind = "classic".into()));
    kinds.iter().flatten().take(1).map(|()| "streams as the default queue type".into()).collect()
}
