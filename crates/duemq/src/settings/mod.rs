//! Everything an operator can set. Each field is a flag, an environment variable and a key of the settings file.

mod addresses;
mod client_certificates;
mod cluster;
mod limits;
mod logins;
mod oauth2;
pub mod rabbitmq;
mod sources;

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::ValueEnum;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use duemq_core::{Config, QueueKind, Span};
use tracing::level_filters::LevelFilter;

pub use self::addresses::Addresses;
pub use self::client_certificates::{ClientCertificateSettings, LoginFrom, SanType, TlsVersion, Verify};
use self::cluster::ClusterSettings;
use self::limits::LimitSettings;
use self::logins::LoginSettings;
pub use self::sources::{
    Defaults, data_dir_in, is_as_rabbitmq, warn_of_misspelt_variables, with_sources, without_empty_variables,
};

/// Not a flag, because every user of the machine can read those.
pub const PASSWORD_VARIABLE: &str = "DUEMQ_ADMIN_PASSWORD";

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(|_| "expected an IP address and a port, such as 127.0.0.1:5672")
}

/// Gives it with a slash before each segment, so the root is empty.
fn path_prefix(text: &str) -> Result<String, &'static str> {
    if !text.chars().all(|c| c.is_ascii_alphanumeric() || "/-._~".contains(c)) {
        return Err("expected a path of letters, digits and -._~, such as /rabbitmq");
    }
    Ok(text.split('/').filter(|segment| !segment.is_empty()).flat_map(|segment| ["/", segment]).collect())
}

fn queue_kind() -> impl TypedValueParser<Value = QueueKind> {
    let names = PossibleValuesParser::new(["classic", "quorum"]);
    names.map(|name| if name == "quorum" { QueueKind::Quorum } else { QueueKind::Classic })
}

fn duration(text: &str) -> Result<Span, &'static str> {
    let milliseconds = if text.trim() == "0" { Some(0) } else { duemq_calendar::parse_milliseconds(text) };
    milliseconds.map(Span).ok_or("expected 0, or a duration with its unit, such as 90s, 12h or 7d")
}

#[derive(clap::Args)]
pub struct Settings {
    /// A TOML file with any of these settings, or a rabbitmq.conf. Environment variables and flags override it
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Stand in for RabbitMQ: read /etc/rabbitmq and its variables, listen on every interface, and keep the data on
    /// its volume
    #[arg(long)]
    pub as_rabbitmq: bool,
    /// If started by root, give the data folder to this user and group, and run as them
    #[arg(long, value_name = "UID:GID")]
    pub run_as: Option<crate::owner::Owner>,
    /// The folder for all data. It is created if it is missing
    #[arg(long, value_name = "DIR", default_value = duemq_ctl::socket::DEFAULT_DATA_DIR)]
    pub data_dir: PathBuf,
    /// Where to serve AMQP. Like each listener, it takes several addresses with commas between them, or `none`
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5672")]
    pub amqp_listen: Addresses,
    /// Where to serve HTTP
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:15672")]
    pub http_listen: Addresses,
    /// Where to serve metrics alone [default: port 15692, if it is free and HTTP is on 15672]
    #[arg(long, value_name = "ADDR")]
    pub metrics_listen: Option<Addresses>,
    /// Let that listener name queues and exchanges without a login
    #[arg(long)]
    pub metrics_per_object: bool,
    /// Host names by which the HTTP listener is reached from this machine, as through a proxy, beside localhost
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub http_allowed_hosts: Vec<String>,
    /// A path below which the HTTP API is served as well, such as /rabbitmq
    #[arg(long, value_name = "PATH", value_parser = path_prefix)]
    pub http_path_prefix: Option<String>,
    /// A definitions file, or a folder of them, to import at every start, in a cluster by a node that starts as its leader.
    /// A new data folder then gets no guest
    #[arg(long, value_name = "FILE")]
    pub definitions: Option<PathBuf>,
    /// The least severe log messages to write: error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,
    /// The form of the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,
    /// The name that clients and the API show for this broker
    #[arg(long, value_name = "NAME", default_value = Config::default().cluster_name)]
    pub cluster_name: String,
    /// The product that clients are told. Frameworks switch features on by it
    #[arg(long, value_name = "NAME", default_value = Config::default().product)]
    pub announced_product: String,
    /// The version that clients are told
    #[arg(long, value_name = "VERSION", default_value = Config::default().version)]
    pub announced_version: String,
    /// The type that a new vhost gives to queues that are declared without one
    #[arg(long, value_name = "TYPE", default_value = "classic", value_parser = queue_kind())]
    pub default_queue_type: QueueKind,
    /// How long a delivery may stay unacknowledged, unless its queue says [default: 30 minutes, on quorum queues only]
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u64).range(1..=1 << 53))]
    pub consumer_timeout_ms: Option<u64>,
    /// How long the history of a schedule id is kept, such as 7d or 12h. 0 keeps none
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "7d")]
    pub schedule_history: Span,

    #[command(flatten)]
    pub access: AccessSettings,
    #[command(flatten)]
    pub tls: TlsSettings,
    #[command(flatten)]
    pub logins: LoginSettings,
    #[command(flatten)]
    pub cluster: ClusterSettings,
    #[command(flatten)]
    pub limits: LimitSettings,
    #[arg(skip)]
    pub inherited: rabbitmq::Inherited,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Users")]
pub struct AccessSettings {
    /// The administrator that a new data folder gets instead of guest. The password is in DUEMQ_ADMIN_PASSWORD, or in
    /// --admin-password-file
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub admin_user: Option<String>,
    /// A file with that administrator's password
    #[arg(long, value_name = "FILE")]
    pub admin_password_file: Option<PathBuf>,
    /// The vhost that a new data folder gets
    #[arg(long, value_name = "NAME", default_value = "/", value_parser = NonEmptyStringValueParser::new())]
    pub default_vhost: String,
    /// Users who may log in only from this machine
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_values = Config::default().loopback_users)]
    pub loopback_users: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct TlsSettings {
    /// Where to serve AMQP over TLS, such as 0.0.0.0:5671
    #[arg(long, value_name = "ADDR", default_value = "none")]
    pub amqps_listen: Addresses,
    /// Where to serve HTTPS, such as 0.0.0.0:15671
    #[arg(long, value_name = "ADDR", default_value = "none")]
    pub https_listen: Addresses,
    /// The certificate chain, in PEM. SIGHUP reads it and its key again
    #[arg(long, value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
    #[command(flatten)]
    pub clients: ClientCertificateSettings,
}

impl Settings {
    pub fn core(&self) -> anyhow::Result<Config> {
        Ok(Config {
            product: self.announced_product.clone(),
            version: self.announced_version.clone(),
            cluster_name: self.cluster_name.clone(),
            loopback_users: self.access.loopback_users.iter().map(|name| name.trim().to_owned()).collect(),
            default_queue_kind: self.default_queue_type,
            consumer_timeout: self.consumer_timeout_ms.map(Span),
            schedule_history: self.schedule_history,
            limits: self.limits.core()?,
            logins: self.logins.rules(),
            default_vhost_limits: self.limits.default_vhost_limits.clone(),
            ..Config::default().with_memory(self.limits.memory)
        })
    }
}
