//! Limits by vhost and by user.

use serde_json::{Value, json};

use super::policies::parse;
use super::{Session, items, users};
use crate::Exit;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
#[expect(clippy::enum_variant_names, reason = "they are the names of the commands")]
pub enum LimitCommand {
    /// List the limits of a virtual host
    ListVhostLimits {
        /// Those of all virtual hosts
        #[arg(long)]
        global: bool,
    },
    /// Replace the limits of a virtual host
    SetVhostLimits {
        /// A JSON object with any of max-connections, max-queues and max-held-messages. A negative one means none
        definition: String,
    },
    /// Clear all limits of a virtual host
    ClearVhostLimits,
    /// List the limits of a user
    ListUserLimits {
        #[arg(long, default_value = "guest")]
        user: String,
        /// Those of all users
        #[arg(long)]
        global: bool,
    },
    /// Set limits of a user. Those that are left out stay
    SetUserLimits {
        username: String,
        /// A JSON object with any of max-connections and max-channels. A negative one means none
        definition: String,
    },
    /// Clear a limit of a user
    ClearUserLimits {
        username: String,
        /// max-connections, max-channels or all
        limit_type: String,
    },
}

/// `kind` is `vhost` or `user`. rabbitmqctl shows limits as JSON text, even within JSON.
fn list_all(session: &Session, kind: &str) -> anyhow::Result<()> {
    session.output.inform(format!("Listing limits for all {kind}s ..."))?;
    let all = session.client.get(&[&format!("{kind}-limits")]).send()?;
    let rows = items(&all).map(|it| vec![it[kind].clone(), it["value"].to_string().into()]);
    Ok(session.output.table(&[kind, "limits"], rows)?)
}

fn print_own(session: &Session, list: &Value) -> anyhow::Result<()> {
    let own = items(list).next().map_or(json!({}), |it| it["value"].clone()).to_string();
    Ok(session.output.result(&own, json!({"message": own}))?)
}

impl LimitCommand {
    pub fn run(self, session: &Session) -> anyhow::Result<()> {
        let (Session { client, output, .. }, vhost) = (session, session.vhost());
        let parameter = ["parameters", "vhost-limits", vhost, "limits"];
        match self {
            Self::ListVhostLimits { global: true } => list_all(session, "vhost"),
            Self::ListUserLimits { global: true, .. } => list_all(session, "user"),
            Self::ListVhostLimits { global: false } => {
                output.inform(format!("Listing limits for vhost \"{vhost}\" ..."))?;
                match client.get(&["vhost-limits", vhost]).send()? {
                    none if none[0].is_null() => session.list(&none, &[]),
                    own => print_own(session, &own),
                }
            }
            Self::ListUserLimits { user, global: false } => {
                output.inform(format!("Listing limits for user \"{user}\" ..."))?;
                print_own(session, &client.get(&["user-limits", &user]).send_or(Exit::NoUser, users::missing(&user))?)
            }
            Self::SetVhostLimits { definition } => {
                output.inform(format!("Setting vhost limits to \"{definition}\" for vhost \"{vhost}\" ..."))?;
                session.require_vhost(Exit::Unavailable)?;
                client.put(&parameter, json!({"value": parse(&definition)?})).send().map(drop)
            }
            Self::ClearVhostLimits => {
                output.inform(format!("Clearing vhost \"{vhost}\" limits ..."))?;
                session.require_vhost(Exit::Unavailable)?;
                client.delete(&parameter).send_if_found().map(drop)
            }
            Self::SetUserLimits { username, definition } => {
                output.inform(format!("Setting user limits to \"{definition}\" for user \"{username}\" ..."))?;
                users::amend(session, &username, json!({"limits": parse(&definition)?}))
            }
            Self::ClearUserLimits { username, limit_type } => {
                output.inform(format!("Clearing \"{limit_type}\" limit for user \"{username}\" ..."))?;
                let request = client.delete(&["user-limits", &username, &limit_type]);
                request.send_or(Exit::NoUser, users::missing(&username)).map(drop)
            }
        }
    }
}
