//! The commands of rabbitmq-plugins. DueMQ loads no plugins, so these need no broker.

use serde_json::json;

use super::Session;
use crate::Exit;

/// The plugins of RabbitMQ whose work DueMQ does.
pub const BUILT_IN_PLUGINS: &[&str] = &[
    "rabbitmq_amqp1_0",
    "rabbitmq_auth_backend_oauth2",
    "rabbitmq_auth_mechanism_ssl",
    "rabbitmq_consistent_hash_exchange",
    "rabbitmq_delayed_message_exchange",
    "rabbitmq_management",
    "rabbitmq_management_agent",
    "rabbitmq_prometheus",
    "rabbitmq_random_exchange",
    "rabbitmq_shovel",
    "rabbitmq_shovel_management",
    "rabbitmq_web_dispatch",
];

#[derive(clap::Subcommand)]
pub enum PluginCommand {
    /// Act as rabbitmq-plugins does
    Plugins {
        #[command(subcommand)]
        action: Action,
        #[arg(long, alias = "online", global = true, hide = true)]
        offline: bool,
    },
}

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Action {
    /// List the plugins that are built in
    List {
        /// A regular expression for their names
        pattern: Option<String>,
        /// Only the names
        #[arg(short, long)]
        minimal: bool,
        #[arg(short = 'E', long, hide = true)]
        enabled: bool,
        #[arg(short = 'e', long = "implicitly-enabled", hide = true)]
        implicitly_enabled: bool,
        #[arg(short, long, hide = true)]
        verbose: bool,
    },
    /// Succeed if all these plugins are built in
    #[command(visible_aliases = ["set", "is_enabled"])]
    Enable(Names),
    /// Succeed if none of these plugins is built in
    Disable(Names),
}

#[derive(clap::Args)]
pub struct Names {
    #[arg(required_unless_present = "all")]
    names: Vec<String>,
    #[arg(long, hide = true)]
    all: bool,
}

impl PluginCommand {
    pub fn run(self, Session { output, .. }: &Session) -> anyhow::Result<()> {
        let is_built_in = |name: &String| BUILT_IN_PLUGINS.contains(&name.as_str());
        let Self::Plugins { action, .. } = self;
        match action {
            Action::List { pattern, minimal, .. } => {
                let pattern = pattern.unwrap_or(".*".into());
                output.inform(format!("Listing plugins with pattern \"{pattern}\" ..."))?;
                let pattern = duemq_pattern::Pattern::try_from(pattern).map_err(|error| Exit::Usage.because(error))?;
                let mut names = BUILT_IN_PLUGINS.iter().filter(|name| pattern.matches(name));
                if output.is_json() {
                    let plugins = names.map(|name| json!({"name": name, "enabled": "enabled", "running": true}));
                    return Ok(output.result("", json!({"status": "running", "plugins": plugins.collect::<Vec<_>>()}))?);
                }
                Ok(names.try_for_each(|name| output.line(format!("{}{name}", if minimal { "" } else { "[E*] " })))?)
            }
            Action::Enable(Names { mut names, .. }) => {
                names.retain(|name| !is_built_in(name));
                if !names.is_empty() {
                    let text = format!("DueMQ does not have {}; `list` shows what is built in", names.join(", "));
                    return Err(Exit::Software.because(text));
                }
                Ok(output.result("Plugin configuration unchanged: these are built in.", json!({"result": "ok"}))?)
            }
            Action::Disable(Names { names, all }) if all || names.iter().any(is_built_in) => {
                Err(Exit::Software.because("what is built in cannot be disabled; a listener can be set to none"))
            }
            Action::Disable(_) => Ok(output.result("Plugin configuration unchanged.", json!({"result": "ok"}))?),
        }
    }
}
