//! Exports definitions in RabbitMQ's format.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{DestinationType, PolicyKind, VhostMetadata, cluster_name};
use crate::listing::Row;
use crate::{Identity, Management, Result, Role, json};

/// The component under which RabbitMQ's files have operator policies.
pub(super) const OPERATOR_POLICY: &str = "operator_policy";

impl Management {
    /// The whole broker's, or one vhost's in a form that can be imported into any other.
    pub async fn export_definitions(&self, who: &Identity, vhost: Option<&str>) -> Result<Value> {
        let about =
            self.read(who, Role::Administrator, |broker, _| Ok((cluster_name(broker), broker.config().clone())));
        let (cluster, config) = about.await?;
        let mut parameters: Vec<_> = self.whole_parameters(who, vhost).await?.iter().map(|it| json!(it)).collect();
        for it in self.policies(who, PolicyKind::Operator, vhost).await? {
            parameters
                .push(json!({"vhost": it.vhost, "component": OPERATOR_POLICY, "name": it.name, "value": it.policy}));
        }
        let policies = self.policies(who, PolicyKind::Ordinary, vhost).await?.iter().map(|it| json!(it)).collect();
        let [queues, exchanges, bindings] = self.export_topology(who, vhost).await?;
        let vhosts = self.vhost_definitions(who, vhost).await?;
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
                "users": self.users(who).await?,
                "vhosts": vhosts.collect::<Vec<_>>(),
                "permissions": self.permissions(who, None, None).await?,
                "topic_permissions": self.topic_permissions(who, None, None).await?,
                "global_parameters": self.global_parameters(who).await?,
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
    async fn export_topology(&self, who: &Identity, vhost: Option<&str>) -> Result<[Vec<Value>; 3]> {
        let mut bindings = self.explicit_bindings(who, vhost).await?;
        let (mut queues, mut exchanges) = (self.queue_rows(who, vhost).await?, self.exchange_rows(who, vhost).await?);
        queues.retain(|row| !row.definition.exclusive && !row.definition.name.starts_with("amq."));
        queues.sort_by(|a, b| a.names().cmp(&b.names()));
        exchanges.sort_by(|a, b| a.names().cmp(&b.names()));

        let ends = queues.iter().map(|row| (DestinationType::Queue, row.names()));
        let ends: BTreeSet<_> =
            ends.chain(exchanges.iter().map(|row| (DestinationType::Exchange, row.names()))).collect();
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
}

pub(super) fn is_standard_exchange(name: &str) -> bool {
    name.is_empty() || name.starts_with("amq.")
}
