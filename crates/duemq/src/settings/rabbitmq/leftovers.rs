//! What becomes of the keys that no setting takes. One that is not listed as harmless stops the start.

use anyhow::ensure;

use super::conf::Entry;
use super::{Conf, Inherited, oauth2};

// In each list, a name also stands for the keys below it, and `name=a|b` only for those values.

/// These ask for what DueMQ does anyway.
const GRANTED: &str = "definitions.import_backend=local_filesystem definitions.skip_if_unchanged=false log.console=true
    cluster_partition_handling=pause_minority|ignore management.disable_basic_auth=false management.oauth_enabled=false
    management.oauth_disable_basic_auth=false prometheus.path=/metrics
    prometheus.authentication.enabled=false auth_oauth2.https.verify=verify_peer
    auth_oauth2.https.peer_verification=verify_peer auth_oauth2.https.hostname_verification=wildcard
    auth_oauth2.scope_pattern_syntax=wildcard
    credential_validator.validation_backend=rabbit_credential_validator_accept_everything";

const TUNING: &str = "background_gc_enabled background_gc_target_interval classic_queue cluster_keepalive_interval
    cluster_tags collect_statistics collect_statistics_interval default_worker_pool_size definitions.hashing
    delegate_count deprecated_features disk_free_limit.relative distribution erlang hipe_compile auth_oauth2.https.depth
    lazy_queue_explicit_gc_run_operation_threshold log log_levels management.db_cache_multiplier
    management.delegate_count management.disable_stats management.enable_queue_totals management.listener.server
    management.rates_mode management.sample_retention_policies management.tcp management_agent memory_monitor_interval
    message_store_shutdown_timeout metadata_store mirroring_sync_batch_size mirroring_sync_max_throughput
    mnesia_table_loading_retry_limit mnesia_table_loading_retry_timeout motd_file msg_store_file_size_limit net_ticktime
    node_tags num_acceptors password_hashing_module prometheus.tcp queue_explicit_gc_run_operation_threshold
    queue_index_embed_msgs_below queue_leader_locator queue_master_locator quorum_queue raft reverse_dns_lookups
    socket_writer ssl_handshake_timeout sysmon_handler tcp_listen_options total_memory_available_override_value
    vhost_restart_strategy vm_memory_calculation_strategy vm_memory_high_watermark vm_memory_high_watermark_paging_ratio
    tls.bypass_pem_cache tls.client_renegotiation tls.depth tls.honor_cipher_order tls.honor_ecc_order tls.log_alert
    tls.log_level tls.reuse_sessions tls.secure_renegotiate";

/// Features whose absence opens no door.
const ABSENT: &str = "cluster_exchange_limit cluster_queue_limit consumer_disconnected_timeout consumer_max_per_channel
    definitions.skip_if_unchanged event_exchange exchange_types federation link_max_per_session management.cors
    management.http management.http_log_dir management.login_session_timeout
    message_interceptors mqtt prometheus.filter_aggregated_queue_metrics_pattern prometheus.path queue_types
    runtime_parameters session_max_per_connection shovel stomp stream tracing vhost_max web_mqtt web_stomp
    auth_oauth2.authorization_endpoint auth_oauth2.end_session_endpoint auth_oauth2.token_endpoint
    auth_oauth2.https.verify auth_oauth2.https.peer_verification auth_oauth2.https.hostname_verification
    management.oauth_client_id management.oauth_client_secret management.oauth_enabled management.oauth_provider_url
    management.oauth_resource_servers management.oauth_scopes";

/// Why a key is refused. The first that fits counts.
const REFUSED: &[(&str, &str)] = &[
    ("cluster_formation cluster_partition_handling cluster_nodes", "DueMQ forms a cluster from node_id and peers"),
    ("default_users default_policies", "put it into a definitions file"),
    ("definitions", "definitions are read from a local file or folder only"),
    ("tls.password", "DueMQ needs a key that is not encrypted"),
    ("tls.ciphers", "DueMQ's cipher suites are fixed: AEAD with forward secrecy"),
    (
        "tls ssl_options auth_backends auth_mechanisms auth_cache auth_http auth_ldap auth_oauth2 credential_validator
        trust_store management prometheus amqp_client amqp10_client default_limits",
        "DueMQ cannot honour it, and would be more open or work otherwise than you meant",
    ),
];

fn is_among(names: &str, entry: &Entry) -> bool {
    let groups = ["ssl_options.", "management.ssl.", "management.listener.ssl_opts."];
    let option = groups.iter().find_map(|group| entry.key.strip_prefix(group));
    let general = option.map(|option| format!("tls.{option}")).or_else(|| oauth2::without_name(&entry.key));
    let key = general.as_ref().unwrap_or(&entry.key);
    names.split_whitespace().any(|name| {
        let (name, values) = name.split_once('=').unwrap_or((name, ""));
        let is_named = key.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        is_named && (values.is_empty() || values.split('|').any(|value| value == entry.value))
    })
}

/// The error names all keys that are refused.
pub fn judge(conf: Conf, inherited: &mut Inherited) -> anyhow::Result<()> {
    let (mut absent, mut refused) = (Vec::new(), Vec::new());
    for entry in conf.into_entries().filter(|entry| !is_among(GRANTED, entry)) {
        if is_among(TUNING, &entry) {
            inherited.passed_over.push(entry.key.escape_debug().to_string());
        } else if is_among(ABSENT, &entry) {
            absent.push(entry.key.escape_debug().to_string());
        } else {
            let why = REFUSED.iter().find(|(names, _)| is_among(names, &entry)).map(|(_, why)| *why);
            refused.push(entry.fault(why.unwrap_or("unknown key")).to_string());
        }
    }
    ensure!(refused.is_empty(), "change or remove these settings of RabbitMQ:\n  {}", refused.join("\n  "));
    if !absent.is_empty() {
        inherited.warnings.push(format!("DueMQ does not have what these keys set: {}", absent.join(", ")));
    }
    Ok(())
}
