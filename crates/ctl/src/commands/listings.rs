//! The lists whose columns can be chosen.

use serde_json::{Value, json};

use super::{Session, items, vhosts};
use crate::Exit;
use crate::output::printable_json;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
#[allow(clippy::enum_variant_names, reason = "these are the commands' names")]
pub enum ListingCommand {
    /// List queues and their properties
    ListQueues {
        #[command(flatten)]
        columns: Columns,
        /// Only queues that are running, which all are
        #[arg(long, visible_alias = "local")]
        online: bool,
        /// Only queues that are not running, which none is
        #[arg(long, conflicts_with = "online")]
        offline: bool,
    },
    /// List exchanges
    ListExchanges(Columns),
    /// List bindings
    ListBindings(Columns),
    /// List connections
    ListConnections(Columns),
    /// List the links of AMQP 1.0 connections
    ListLinks(Columns),
    /// List channels
    ListChannels(Columns),
    /// List consumers
    ListConsumers(Columns),
    /// List virtual hosts
    ListVhosts(Columns),
    /// List feature flags
    ListFeatureFlags(Columns),
}

#[derive(clap::Args)]
pub struct Columns {
    /// Separated by spaces or commas
    columns: Vec<String>,
}

/// Columns are separated by spaces. `name=a/b` is one that the API has as the field `b` of its field `a`.
struct Listing {
    path: &'static str,
    is_by_vhost: bool,
    usual: &'static str,
    others: &'static str,
}

const QUEUES: Listing = Listing {
    path: "queues",
    is_by_vhost: true,
    usual: "name messages",
    others: "durable auto_delete arguments policy operator_policy effective_policy_definition exclusive type state paused \
        messages_ready messages_unacknowledged messages_persistent messages_delayed messages_dlx message_bytes \
        message_bytes_ready message_bytes_unacknowledged message_bytes_persistent consumers leader=node \
        pid owner_pid=owner_pid_details/name exclusive_consumer_pid exclusive_consumer_tag messages_ready_ram \
        messages_unacknowledged_ram messages_ram message_bytes_ram head_message_timestamp disk_reads disk_writes \
        consumer_utilisation consumer_capacity memory members online",
};
const EXCHANGES: Listing = Listing {
    path: "exchanges",
    is_by_vhost: true,
    usual: "name type",
    others: "durable auto_delete internal arguments policy messages_delayed",
};
const BINDINGS: Listing = Listing {
    path: "bindings",
    is_by_vhost: true,
    usual: "source_name=source source_kind destination_name=destination destination_kind=destination_type \
        routing_key arguments",
    others: "",
};
const CONNECTIONS: Listing = Listing {
    path: "connections",
    is_by_vhost: false,
    usual: "user peer_host peer_port state",
    others: "pid=name name port host ssl ssl_protocol ssl_key_exchange ssl_cipher ssl_hash peer_cert_subject \
        peer_cert_issuer peer_cert_validity channels protocol auth_mechanism vhost timeout frame_max channel_max \
        client_properties recv_oct recv_cnt send_oct send_cnt send_pend connected_at node user_provided_name \
        container_id",
};
const LINKS: Listing = Listing {
    path: "links",
    is_by_vhost: false,
    usual: "connection=connection_name channel=channel_number name=link_name role address credit",
    others: "vhost handle snd_settle_mode delivery_count max_message_size",
};
const CHANNELS: Listing = Listing {
    path: "channels",
    is_by_vhost: false,
    usual: "pid=name user consumer_count messages_unacknowledged",
    others: "connection=connection_details/name name number vhost transactional confirm state messages_uncommitted \
        acks_uncommitted messages_unconfirmed prefetch_count global_prefetch_count",
};
const CONSUMERS: Listing = Listing {
    path: "consumers",
    is_by_vhost: true,
    usual: "queue_name=queue/name channel_pid=channel_details/name consumer_tag ack_required prefetch_count active \
        arguments",
    others: "activity_status",
};
const VHOSTS: Listing = Listing {
    path: "vhosts",
    is_by_vhost: false,
    usual: "name",
    others: "description tags default_queue_type tracing cluster_state",
};
const FEATURE_FLAGS: Listing = Listing {
    path: "feature-flags",
    is_by_vhost: false,
    usual: "name state",
    others: "stability provided_by desc doc_url",
};

/// The columns that scripts compute with. Where DueMQ counts nothing, they are 0.
const COUNTS: &str =
    "messages_ready_ram messages_unacknowledged_ram messages_ram message_bytes_ram disk_reads disk_writes
    recv_oct recv_cnt send_oct send_cnt send_pend messages_uncommitted acks_uncommitted messages_unconfirmed";

impl ListingCommand {
    pub fn run(self, session: &Session) -> anyhow::Result<()> {
        let (vhost, is_empty) = (session.vhost(), matches!(self, Self::ListQueues { offline: true, .. }));
        let (listing, columns, title) = match &self {
            Self::ListQueues { columns, .. } => (QUEUES, columns, format!("queues for vhost {vhost} ")),
            Self::ListExchanges(columns) => (EXCHANGES, columns, format!("exchanges for vhost {vhost} ")),
            Self::ListBindings(columns) => (BINDINGS, columns, format!("bindings for vhost {vhost}")),
            Self::ListConnections(columns) => (CONNECTIONS, columns, "connections ".into()),
            Self::ListLinks(columns) => (LINKS, columns, "links ".into()),
            Self::ListChannels(columns) => (CHANNELS, columns, "channels ".into()),
            Self::ListConsumers(columns) => (CONSUMERS, columns, format!("consumers in vhost {vhost} ")),
            Self::ListVhosts(columns) => (VHOSTS, columns, "vhosts ".into()),
            Self::ListFeatureFlags(columns) => (FEATURE_FLAGS, columns, "feature flags ".into()),
        };
        let columns = listing.choose(&columns.columns)?;
        if let Self::ListQueues { .. } = self {
            let seconds = session.client.timeout.map_or(60.0, |timeout| timeout.as_secs_f64());
            session.output.inform(format!("Timeout: {seconds:?} seconds ..."))?;
        }
        session.output.inform(format!("Listing {title}..."))?;
        let objects = listing.fetch(session, &columns)?;
        let row = |object| columns.iter().map(|column| cell(object, column, session.output.is_json())).collect();
        let names: Vec<_> = columns.iter().map(|column| column.name).collect();
        Ok(session.output.table(&names, items(&objects).filter(|_| !is_empty).map(row))?)
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Column {
    name: &'static str,
    field: &'static str,
}

fn parse(columns: &'static str) -> impl Iterator<Item = Column> {
    columns
        .split_whitespace()
        .map(|it| it.split_once('=').unwrap_or((it, it)))
        .map(|(name, field)| Column { name, field })
}

impl Listing {
    fn choose(&self, asked: &[String]) -> anyhow::Result<Vec<Column>> {
        let known = || parse(self.usual).chain(parse(self.others));
        let mut chosen = Vec::new();
        for name in asked.iter().flat_map(|names| names.split(',')).map(str::trim).filter(|name| !name.is_empty()) {
            let Some(column) = known().find(|column| column.name == name) else {
                let known = known().map(|column| column.name).collect::<Vec<_>>().join(", ");
                return Err(Exit::Usage.because(format!("Info key(s) {name} are not supported. Choose from: {known}")));
            };
            chosen.extend(Some(column).filter(|column| !chosen.contains(column)));
        }
        Ok(if chosen.is_empty() { parse(self.usual).collect() } else { chosen })
    }

    fn fetch(&self, session: &Session, columns: &[Column]) -> anyhow::Result<Value> {
        let fields: Vec<_> = columns.iter().map(|column| column.field.replace('/', ".")).collect();
        let path = [self.path, session.vhost()];
        let request =
            session.client.get(&path[..1 + usize::from(self.is_by_vhost)]).query("columns", Some(fields.join(",")));
        if !self.is_by_vhost {
            return request.send();
        }
        // rabbitmqctl succeeds with an empty list.
        Ok(request.send_if_found()?.unwrap_or_else(|| {
            eprintln!("{}", vhosts::missing(&duemq_wire::printable(session.vhost())));
            Value::Null
        }))
    }
}

/// rabbitmqctl shows tables as Erlang has them, and scripts read that.
fn cell(object: &Value, column: &Column, is_json: bool) -> Value {
    match (column.name, column.field.split('/').fold(object, |object, field| &object[field])) {
        ("source_kind", _) => "exchange".into(),
        (name, Value::Null) if COUNTS.split_whitespace().any(|count| count == name) => 0.into(),
        (_, Value::Null) => "".into(),
        ("effective_policy_definition", Value::Object(table)) if !is_json => {
            let binary = |value: &Value| if value.is_string() { format!("<<{value}>>") } else { value.to_string() };
            table.iter().map(|(name, value)| format!("{{<<\"{name}\">>, {}}}", binary(value))).collect()
        }
        (_, table @ Value::Object(_)) if !is_json => erlang(table).into(),
        ("arguments" | "client_properties", table) if is_json => typed(table).1,
        (_, Value::Object(table)) => table.iter().map(|(name, value)| json!([name, value])).collect(),
        (_, value) => value.clone(),
    }
}

fn erlang(value: &Value) -> String {
    let items: Vec<_> = match value {
        Value::Object(table) => {
            table.iter().map(|(name, value)| format!("{{{},{}}}", Value::from(&**name), erlang(value))).collect()
        }
        Value::Array(items) => items.iter().map(erlang).collect(),
        simple => return printable_json(simple),
    };
    format!("[{}]", items.join(","))
}

/// A value with the name of its AMQP type. The API does not tell the widths of numbers.
fn typed(value: &Value) -> (&'static str, Value) {
    let entry = |(name, value)| {
        let (kind, value) = typed(value);
        json!([name, kind, value])
    };
    match value {
        Value::Null => ("void", "undefined".into()),
        Value::Bool(_) => ("bool", value.clone()),
        Value::Number(number) => (if number.is_f64() { "double" } else { "long" }, value.clone()),
        Value::String(_) => ("longstr", value.clone()),
        Value::Array(items) => ("array", items.iter().map(|item| json!(typed(item))).collect()),
        Value::Object(table) => ("table", table.iter().map(entry).collect()),
    }
}
