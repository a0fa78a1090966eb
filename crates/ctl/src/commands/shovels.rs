//! The state of shovels. They are created with `set_parameter`.

use serde_json::Value;

use super::{Session, items};
use crate::Exit;

/// rabbitmqctl's names and DueMQ's own, each with its field in the API.
const COLUMNS: [(&str, &str); 20] = [
    ("name", "name"),
    ("vhost", "vhost"),
    ("type", "type"),
    ("state", "state"),
    ("last_changed", "timestamp"),
    ("source", "src_uri"),
    ("source_protocol", "src_protocol"),
    ("source_queue", "src_queue"),
    ("source_exchange", "src_exchange"),
    ("source_exchange_key", "src_exchange_key"),
    ("destination", "dest_uri"),
    ("destination_protocol", "dest_protocol"),
    ("destination_queue", "dest_queue"),
    ("destination_exchange", "dest_exchange"),
    ("destination_exchange_key", "dest_exchange_key"),
    ("termination_reason", "reason"),
    ("forwarded", "forwarded"),
    ("set_aside", "set_aside"),
    ("converted", "converted"),
    ("reason", "reason"),
];

fn row(shovel: &Value) -> Vec<Value> {
    let cell = |(name, field): (&str, &str)| match name {
        "termination_reason" if shovel["state"] != "terminated" => "".into(),
        _ => shovel[field].clone(),
    };
    COLUMNS.map(cell).into()
}

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum ShovelCommand {
    /// Show the shovels of all virtual hosts, or of the one given with -p
    ShovelStatus,
    /// Make a shovel connect again
    RestartShovel { name: String },
    /// Delete a shovel
    DeleteShovel { name: String },
}

impl ShovelCommand {
    pub fn run(self, session: &Session) -> anyhow::Result<()> {
        let (Session { client, output, chosen_vhost, .. }, vhost) = (session, session.vhost());
        let delete = |verb: &str, name: &str, more: &[&str]| {
            output.inform(format!("{verb} shovel \"{name}\" in vhost \"{vhost}\" ..."))?;
            let missing = format!("Shovel \"{name}\" was not found in vhost \"{vhost}\"");
            client
                .delete(&[&["shovels", "vhost", vhost, name], more].concat())
                .send_or(Exit::Unavailable, missing)
                .map(drop)
        };
        match self {
            Self::ShovelStatus => {
                output.inform("Listing shovels ...")?;
                let path: Vec<_> = ["shovels"].into_iter().chain(chosen_vhost.as_deref()).collect();
                let missing = format!("Virtual host {vhost} does not exist");
                let all = client.get(&path).send_or(Exit::Unavailable, missing)?;
                Ok(output.table(&COLUMNS.map(|(name, _)| name), items(&all).map(row))?)
            }
            Self::RestartShovel { name } => delete("Restarting", &name, &["restart"]),
            Self::DeleteShovel { name } => delete("Deleting", &name, &[]),
        }
    }
}
