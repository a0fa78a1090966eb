//! Feature flags and deprecated features, which clients ask about. None of them can be switched.

use serde::Serialize;
use utoipa::ToSchema;

use crate::connections::ConnectionFilter;
use crate::error::found;
use crate::login::authorize;
use crate::{Identity, ListQuery, Management, Result, Role, channels, queues};

const FLAGS: [(&str, &str); 11] = [
    ("detailed_queues_endpoint", "The list of queues at /api/queues/detailed"),
    ("implicit_default_bindings", "Every queue is bound to the default exchange"),
    ("khepri_db", "Listed because scripts enable it. DueMQ has its own store"),
    ("message_containers", "Dead-lettering with the headers of RabbitMQ 4"),
    ("message_containers_deaths_v2", "The x-death header has the latest death first"),
    ("quorum_queue", "Queues of type quorum"),
    ("rabbitmq_4.0.0", "The behaviour of RabbitMQ 4"),
    ("rabbitmq_4.1.0", "The behaviour of RabbitMQ 4.1"),
    ("rabbitmq_4.2.0", "The behaviour of RabbitMQ 4.2"),
    ("stream_queue", "Listed because frameworks require it. DueMQ has no streams"),
    ("virtual_host_metadata", "Descriptions and tags on vhosts"),
];
/// The rest of RabbitMQ 4.2's.
const OTHER_FLAGS: &str =
    "classic_mirrored_queue_version classic_queue_type_delivery_support direct_exchange_routing_v2
    drop_unroutable_metric empty_basic_get_metric feature_flags_v2 listener_records_in_ets maintenance_mode_status
    quorum_queue_non_voters rabbit_exchange_type_local_random restart_streams stream_filtering
    stream_sac_coordinator_unblock_group stream_single_active_consumer stream_update_config_command
    tracking_records_in_ets user_limits";
const DEPRECATED: [(&str, &str); 2] = [
    ("global_qos", "One prefetch limit for a whole channel"),
    ("transient_nonexcl_queues", "Queues that are neither durable nor exclusive"),
];

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Feature {
    pub name: &'static str,
    pub desc: &'static str,
    pub doc_url: &'static str,
    pub state: &'static str,
    pub provided_by: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stability: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deprecation_phase: Option<&'static str>,
}

fn feature((name, desc): (&'static str, &'static str), state: &'static str) -> Feature {
    Feature { name, desc, doc_url: "", state, provided_by: "duemq", stability: None, deprecation_phase: None }
}

fn all_flags() -> impl Iterator<Item = (&'static str, &'static str)> {
    let others = OTHER_FLAGS.split_whitespace().map(|name| (name, "Listed because scripts enable it"));
    FLAGS.into_iter().chain(others)
}

pub async fn flags(ops: &Management, who: &Identity) -> Result<Vec<Feature>> {
    authorize(ops, who, Role::Management).await?;
    Ok(all_flags().map(|flag| Feature { stability: Some("required"), ..feature(flag, "enabled") }).collect())
}

/// Succeeds for a flag that exists, since all are enabled.
pub async fn enable_flag(ops: &Management, who: &Identity, name: &str) -> Result<()> {
    authorize(ops, who, Role::Administrator).await?;
    found(name == "all" || all_flags().any(|(flag, _)| flag == name), "feature flag", name)
}

/// What RabbitMQ has deprecated and DueMQ permits.
pub async fn deprecated(ops: &Management, who: &Identity) -> Result<Vec<Feature>> {
    authorize(ops, who, Role::Management).await?;
    let phase = Some("permitted_by_default");
    Ok(DEPRECATED.map(|it| Feature { deprecation_phase: phase, ..feature(it, "permitted") }).into())
}

pub async fn deprecated_in_use(ops: &Management, who: &Identity) -> Result<Vec<Feature>> {
    let channels = channels::list(ops, who, ConnectionFilter::All, &ListQuery::default()).await?.items;
    let queues = queues::rows(ops, who, None).await?;
    let used = [
        channels.iter().any(|channel| channel.global_prefetch_count > 0),
        queues.iter().any(|row| !row.definition.durable && !row.definition.exclusive),
    ];
    let all = deprecated(ops, who).await?.into_iter().zip(used);
    Ok(all.filter_map(|(feature, is_used)| is_used.then_some(feature)).collect())
}
