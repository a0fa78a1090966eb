//! Limits by vhost or user. DueMQ has none, so its lists are empty.

use serde_json::json;

use super::{Session, items};

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// List the limits of a virtual host: DueMQ has none
    ListVhostLimits {
        /// Those of all virtual hosts
        #[arg(long)]
        global: bool,
    },
    /// List the limits of a user: DueMQ has none
    ListUserLimits {
        #[arg(long, default_value = "guest")]
        user: String,
        /// Those of all users
        #[arg(long)]
        global: bool,
    },
}

impl Command {
    pub fn run(self, session: &Session) -> anyhow::Result<()> {
        let (kind, name) = match &self {
            Self::ListVhostLimits { global } => ("vhost", (!global).then_some(session.vhost())),
            Self::ListUserLimits { user, global } => ("user", (!global).then_some(user.as_str())),
        };
        let whose = name.map_or(format!("all {kind}s"), |name| format!("{kind} \"{name}\""));
        session.output.inform(format!("Listing limits for {whose} ..."))?;
        let list = format!("{kind}-limits");
        let limits = session.client.get(&[&*list].into_iter().chain(name).collect::<Vec<_>>()).send()?;
        if kind == "user" && name.is_some() {
            let own = items(&limits).next().map_or(json!({}), |it| it["value"].clone()).to_string();
            return Ok(session.output.result(&own, json!({"message": own}))?);
        }
        session.list(&limits, &[kind, "value"])
    }
}
