//! The state of shovels. They are created with `set_parameter`.

use super::Session;
use crate::Exit;

const COLUMNS: [&str; 11] = [
    "name",
    "vhost",
    "state",
    "src_uri",
    "src_queue",
    "dest_uri",
    "dest_queue",
    "dest_exchange",
    "forwarded",
    "set_aside",
    "reason",
];

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// Show the shovels of all virtual hosts, or of the one given with -p
    ShovelStatus,
    /// Make a shovel connect again
    RestartShovel { name: String },
    /// Delete a shovel
    DeleteShovel { name: String },
}

impl Command {
    pub fn run(self, session: &Session) -> anyhow::Result<()> {
        let (Session { client, output, chosen_vhost }, vhost) = (session, session.vhost());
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
                session.list(&all, &COLUMNS)
            }
            Self::RestartShovel { name } => delete("Restarting", &name, &["restart"]),
            Self::DeleteShovel { name } => delete("Deleting", &name, &[]),
        }
    }
}
