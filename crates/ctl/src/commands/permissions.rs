//! What users may do in a virtual host, and with a topic exchange.

use serde_json::json;

use super::{Session, items, text, users, vhosts};
use crate::Exit;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
#[allow(clippy::enum_variant_names, reason = "these are the commands' names")]
pub enum PermissionCommand {
    /// List who may do what in a virtual host
    ListPermissions,
    /// List what a user may do in each virtual host
    ListUserPermissions { username: String },
    /// Let a user into a virtual host
    SetPermissions(Grant),
    /// Let a user into every virtual host there is now
    SetPermissionsGlobally(Grant),
    /// Take a user's access to a virtual host away
    ClearPermissions { username: String },
    /// List the topic permissions in a virtual host
    ListTopicPermissions,
    /// List a user's topic permissions
    ListUserTopicPermissions { username: String },
    /// Limit the routing keys that a user may publish and bind with on a topic exchange
    SetTopicPermissions { username: String, exchange: String, write: String, read: String },
    /// Lift those limits, for one exchange or all
    ClearTopicPermissions { username: String, exchange: Option<String> },
}

/// Patterns for the names of queues and exchanges.
#[derive(clap::Args)]
pub struct Grant {
    username: String,
    configure: String,
    write: String,
    read: String,
}

impl Grant {
    fn give(&self, session: &Session, vhost: &str) -> anyhow::Result<()> {
        let body = json!({"configure": self.configure, "write": self.write, "read": self.read});
        session.client.put(&["permissions", vhost, &self.username], body).send().map(drop)
    }
}

fn require_user(session: &Session, username: &str) -> anyhow::Result<()> {
    session.client.get(&["users", username]).send_or(Exit::NoUser, users::missing(username)).map(drop)
}

/// Says what is about to be done for a user in the vhost, and checks that both exist.
fn begin(session: &Session, action: &str, username: &str) -> anyhow::Result<()> {
    session.output.inform(format!("{action} for user \"{username}\" in vhost \"{}\" ...", session.vhost()))?;
    session.require_vhost(Exit::Unavailable)?;
    require_user(session, username)
}

/// Lists those of a user, or else those of the vhost.
fn list(session: &Session, is_topic: bool, username: Option<&str>) -> anyhow::Result<()> {
    let (kind, name, first) = username.map_or(("vhost", session.vhost(), "user"), |name| ("user", name, "vhost"));
    let (path, second) = if is_topic { ("topic-permissions", "exchange") } else { ("permissions", "configure") };
    session.output.inform(format!("Listing {} for {kind} \"{name}\" ...", path.replace('-', " ")))?;
    let (exit, missing) = match username {
        Some(name) => (Exit::Unavailable, users::missing(name)),
        None => (Exit::BadData, vhosts::missing(name)),
    };
    let found = session.client.get(&[&format!("{kind}s"), name, path]).send_or(exit, missing)?;
    session.list(&found, &[first, second, "write", "read"])
}

impl PermissionCommand {
    pub fn run(self, session: &Session) -> anyhow::Result<()> {
        let (client, vhost) = (&session.client, session.vhost());
        match self {
            Self::ListPermissions => list(session, false, None),
            Self::ListUserPermissions { username } => list(session, false, Some(&username)),
            Self::ListTopicPermissions => list(session, true, None),
            Self::ListUserTopicPermissions { username } => list(session, true, Some(&username)),
            Self::SetPermissions(grant) => {
                begin(session, "Setting permissions", &grant.username)?;
                grant.give(session, vhost)
            }
            Self::SetPermissionsGlobally(grant) => {
                let username = &grant.username;
                session
                    .output
                    .inform(format!("Setting permissions for user \"{username}\" in all virtual hosts ..."))?;
                require_user(session, username)?;
                items(&client.get(&["vhosts"]).send()?).try_for_each(|vhost| grant.give(session, text(&vhost["name"])))
            }
            Self::ClearPermissions { username } => {
                begin(session, "Clearing permissions", &username)?;
                client.delete(&["permissions", vhost, &username]).send_if_found().map(drop)
            }
            Self::SetTopicPermissions { username, exchange, write, read } => {
                begin(session, &format!("Setting topic permissions on \"{exchange}\""), &username)?;
                let body = json!({"exchange": exchange, "write": write, "read": read});
                client.put(&["topic-permissions", vhost, &username], body).send().map(drop)
            }
            Self::ClearTopicPermissions { username, exchange } => {
                let scope = exchange.as_ref().map(|exchange| format!(" on \"{exchange}\"")).unwrap_or_default();
                begin(session, &format!("Clearing topic permissions{scope}"), &username)?;
                let path: Vec<_> =
                    ["topic-permissions", vhost, &username].into_iter().chain(exchange.as_deref()).collect();
                client.delete(&path).send_if_found().map(drop)
            }
        }
    }
}
