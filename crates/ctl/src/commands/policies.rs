//! Policies, operator policies and parameters.

use serde_json::{Value, json};

use super::Session;
use crate::Exit;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum PolicyCommand {
    /// List policies
    ListPolicies,
    /// Create or replace a policy
    SetPolicy(Policy),
    /// Delete a policy
    ClearPolicy { name: String },
    /// List operator policies
    ListOperatorPolicies,
    /// Create or replace an operator policy, which sets bounds on top of policies and arguments
    SetOperatorPolicy(Policy),
    /// Delete an operator policy
    ClearOperatorPolicy { name: String },
    /// List the parameters of a virtual host
    ListParameters,
    /// Set a parameter to a JSON value
    SetParameter { component: String, name: String, value: String },
    /// Delete a parameter
    ClearParameter { component: String, name: String },
    /// List global parameters
    ListGlobalParameters,
    /// Set a global parameter to a JSON value
    SetGlobalParameter { name: String, value: String },
    /// Delete a global parameter
    ClearGlobalParameter { name: String },
}

#[derive(clap::Args)]
pub struct Policy {
    name: String,
    /// A regular expression for the names that it applies to
    pattern: String,
    /// A JSON object, such as '{"message-ttl": 9000}'
    definition: String,
    /// Of the policies that match, the one with the highest applies
    #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
    priority: i64,
    /// all, exchanges, queues, classic_queues or quorum_queues
    #[arg(long, default_value = "all")]
    apply_to: String,
    /// Change nothing, and list the queues that it would apply to, with what they would lose
    #[arg(long)]
    dry_run: bool,
}

/// The value may hold a password, so the error does not quote it.
pub(super) fn parse(text: &str) -> anyhow::Result<Value> {
    serde_json::from_str(text)
        .map_err(|error| Exit::Unavailable.because(format!("Could not parse JSON document: {error}")))
}

impl Policy {
    fn set(self, session: &Session, path: &str, kind: &str) -> anyhow::Result<()> {
        let (Self { name, pattern, definition, priority, apply_to, dry_run }, vhost) = (self, session.vhost());
        let verb = if dry_run { "Previewing" } else { "Setting" };
        session.output.inform(format!(
            "{verb} {kind} \"{name}\" for pattern \"{pattern}\" to \"{}\" with priority \"{priority}\" \
             for vhost \"{vhost}\" ...",
            definition.replace(['\r', '\n'], " ")
        ))?;
        let body =
            json!({"pattern": pattern, "definition": parse(&definition)?, "priority": priority, "apply-to": apply_to});
        session.require_vhost(Exit::Unavailable)?;
        if !dry_run {
            return session.client.put(&[path, vhost, &name], body).send().map(drop);
        }
        let preview = session.client.post(&[path, vhost, &name, "preview"]).body(body.to_string()).send()?;
        session.output.inform(format!(
            "Queues: {}. Exchanges: {}. Messages dropped at once: {}, and dead-lettered: {}.",
            preview["queue_count"], preview["exchange_count"], preview["dropped"], preview["dead_lettered"]
        ))?;
        session.list(&preview["queues"], &["name", "policy_before", "messages_ready", "dropped", "dead_lettered"])
    }
}

/// Lists objects whose field `nested` rabbitmqctl shows as JSON text, even within JSON.
fn list(session: &Session, mut objects: Value, columns: &[&str], nested: &str) -> anyhow::Result<()> {
    for value in objects.as_array_mut().into_iter().flatten().filter_map(|object| object.get_mut(nested)) {
        *value = value.to_string().into();
    }
    session.list(&objects, columns)
}

fn list_policies(session: &Session, path: &str, kind: &str) -> anyhow::Result<()> {
    session.output.inform(format!("Listing {kind} for vhost \"{}\" ...", session.vhost()))?;
    session.require_vhost(Exit::BadData)?;
    let policies = session.client.get(&[path, session.vhost()]).send()?;
    list(session, policies, &["vhost", "name", "pattern", "apply-to", "definition", "priority"], "definition")
}

fn clear(session: &Session, what: String, path: &[&str]) -> anyhow::Result<()> {
    session.output.inform(format!("Clearing {what} ..."))?;
    session.client.delete(path).send_or(Exit::Unavailable, "Parameter does not exist").map(drop)
}

impl PolicyCommand {
    pub fn run(self, session: &Session) -> anyhow::Result<()> {
        let (Session { client, output, .. }, vhost) = (session, session.vhost());
        match self {
            Self::ListPolicies => list_policies(session, "policies", "policies"),
            Self::SetPolicy(policy) => policy.set(session, "policies", "policy"),
            Self::ClearPolicy { name } => {
                clear(session, format!("policy \"{name}\" on vhost \"{vhost}\""), &["policies", vhost, &name])
            }
            Self::ListOperatorPolicies => list_policies(session, "operator-policies", "operator policy overrides"),
            Self::SetOperatorPolicy(policy) => policy.set(session, "operator-policies", "operator policy override"),
            Self::ClearOperatorPolicy { name } => {
                let what = format!("operator policy \"{name}\" on vhost \"{vhost}\"");
                clear(session, what, &["operator-policies", vhost, &name])
            }
            Self::ListParameters => {
                output.inform(format!("Listing runtime parameters for vhost \"{vhost}\" ..."))?;
                session.require_vhost(Exit::BadData)?;
                let all = client.get(&["parameters"]).send()?;
                let own = super::items(&all).filter(|parameter| parameter["vhost"] == vhost).cloned().collect();
                list(session, own, &["component", "name", "value"], "value")
            }
            Self::SetParameter { component, name, value } => {
                output.inform(format!(
                    "Setting runtime parameter \"{name}\" for component \"{component}\" in vhost \"{vhost}\" ..."
                ))?;
                session.require_vhost(Exit::Unavailable)?;
                client.put(&["parameters", &component, vhost, &name], json!({"value": parse(&value)?})).send().map(drop)
            }
            Self::ClearParameter { component, name } => {
                let what = format!("runtime parameter \"{name}\" for component \"{component}\" on vhost \"{vhost}\"");
                clear(session, what, &["parameters", &component, vhost, &name])
            }
            Self::ListGlobalParameters => {
                output.inform("Listing global runtime parameters ...")?;
                list(session, client.get(&["global-parameters"]).send()?, &["name", "value"], "value")
            }
            Self::SetGlobalParameter { name, value } => {
                output.inform(format!("Setting global runtime parameter \"{name}\" to \"{value}\" ..."))?;
                client.put(&["global-parameters", &name], json!({"value": parse(&value)?})).send().map(drop)
            }
            Self::ClearGlobalParameter { name } => {
                clear(session, format!("global runtime parameter \"{name}\""), &["global-parameters", &name])
            }
        }
    }
}
