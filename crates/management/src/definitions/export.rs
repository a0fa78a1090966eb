//! Exports definitions in RabbitMQ's format.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::bindings::DestinationType;
use crate::node::{ReadVitals, Vitals};
use crate::policies::PolicyKind;
use crate::vhosts::VhostMetadata;
use crate::{
    Identity, Management, Result, Role, Row, bindings, exchanges, json, parameters, permissions, policies, queues,
    users, vhosts,
};

/// The whole broker's, or one vhost's in a form that can be imported into any other.
pub async fn export(ops: &Management, who: &Identity, vhost: Option<&str>) -> Result<Value> {
    let Vitals { cluster_name: cluster, config, .. } = ops.query(who, None, ReadVitals(Role::Administrator)).await?;
    let parameters: Vec<_> = parameters::list_with_secrets(ops, who, vhost).await?.iter().map(|it| json!(it)).collect();
    let policies = policies::list(ops, who, PolicyKind::Ordinary, vhost).await?.iter().map(|it| json!(it)).collect();
    let [queues, exchanges, bindings] = export_topology(ops, who, vhost).await?;
    let vhosts = vhosts::definitions(ops, who, vhost, Role::Management).await?;
    let mut vhosts = vhosts.iter().map(|it| {
        let mut metadata = json!(VhostMetadata::of(it));
        // RabbitMQ names the protection only where there is one.
        metadata.as_object_mut().into_iter().for_each(|all| all.retain(|_, value| *value != false));
        json!({"name": it.name, "description": it.description, "tags": it.tags, "metadata": metadata})
    });
    let mut all = match vhost {
        Some(name) => json!({
            "rabbitmq_definition_format": "single_virtual_host",
            "original_vhost_name": name,
            "metadata": vhosts.next().map(|mut vhost| vhost["metadata"].take()),
        }),
        None => json!({
            "rabbitmq_definition_format": "cluster",
            "original_cluster_name": cluster,
            "users": users::list(ops, who).await?,
            "vhosts": vhosts.collect::<Vec<_>>(),
            "permissions": permissions::list(ops, who, None, None).await?,
            "topic_permissions": permissions::list_topics(ops, who, None, None).await?,
            "global_parameters": parameters::list_global(ops, who).await?,
        }),
    };
    for name in ["rabbit_version", "rabbitmq_version", "product_version"] {
        all[name] = config.version.as_str().into();
    }
    all["product_name"] = config.product.into();
    let names = ["parameters", "policies", "queues", "exchanges", "bindings"];
    for (name, mut items) in names.into_iter().zip([parameters, policies, queues, exchanges, bindings]) {
        if vhost.is_some() {
            items.iter_mut().filter_map(Value::as_object_mut).for_each(|item| _ = item.remove("vhost"));
        }
        all[name] = Value::Array(items);
    }
    Ok(all)
}

/// Queues, exchanges and bindings, without what the broker or a connection owns.
async fn export_topology(ops: &Management, who: &Identity, vhost: Option<&str>) -> Result<[Vec<Value>; 3]> {
    let mut bindings = bindings::list_explicit(ops, who, vhost).await?;
    let (mut queues, mut exchanges) = (queues::rows(ops, who, vhost).await?, exchanges::rows(ops, who, vhost).await?);
    queues.retain(|row| !row.definition.exclusive && !row.definition.name.starts_with("amq."));
    queues.sort_by(|a, b| a.names().cmp(&b.names()));
    exchanges.sort_by(|a, b| a.names().cmp(&b.names()));

    let ends = queues.iter().map(|row| (DestinationType::Queue, row.names()));
    let ends: BTreeSet<_> = ends.chain(exchanges.iter().map(|row| (DestinationType::Exchange, row.names()))).collect();
    bindings.retain(|it| {
        ends.contains(&(DestinationType::Exchange, (&it.vhost, &it.source)))
            && ends.contains(&(it.destination_type, (&it.vhost, &it.destination)))
    });
    let bindings = bindings.into_iter().map(|it| {
        json!({
            "vhost": it.vhost, "source": it.source, "destination": it.destination,
            "destination_type": it.destination_type, "routing_key": it.routing_key, "arguments": it.arguments,
        })
    });
    let queues = queues.iter().map(|row| {
        let it = &row.definition;
        json!({
            "vhost": row.vhost.name, "name": it.name, "durable": it.durable, "auto_delete": it.auto_delete,
            "arguments": row.arguments(),
        })
    });
    let exchanges = exchanges.iter().filter(|row| !is_standard_exchange(&row.definition.name)).map(|row| {
        let it = &row.definition;
        json!({
            "vhost": row.vhost.name, "name": it.name, "type": it.type_name(), "durable": it.durable,
            "auto_delete": it.auto_delete, "internal": it.internal,
            "arguments": json::from_table(it.arguments.as_table()),
        })
    });
    Ok([queues.collect(), exchanges.collect(), bindings.collect()])
}

pub(super) fn is_standard_exchange(name: &str) -> bool {
    name.is_empty() || name.starts_with("amq.")
}
