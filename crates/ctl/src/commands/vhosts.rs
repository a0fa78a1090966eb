//! Creating, describing and deleting virtual hosts.

use serde_json::{Map, Value};

use super::Session;
use crate::Exit;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum Command {
    /// Create a virtual host
    AddVhost(Vhost),
    /// Change a virtual host's description, tags or default queue type
    UpdateVhostMetadata(Vhost),
    /// Delete a virtual host and everything in it
    DeleteVhost { name: String },
}

#[derive(clap::Args)]
pub struct Vhost {
    name: String,
    #[arg(short, long)]
    description: Option<String>,
    /// Separated by commas
    #[arg(long)]
    tags: Option<String>,
    /// classic or quorum
    #[arg(long)]
    default_queue_type: Option<String>,
}

impl Vhost {
    /// What was not given stays as it is in `existing`.
    fn store(self, session: &Session, existing: Option<Value>) -> anyhow::Result<()> {
        let given =
            [("description", self.description), ("tags", self.tags), ("default_queue_type", self.default_queue_type)];
        let fields = given.into_iter().filter_map(|(name, value)| {
            Some((name.to_owned(), value.map(Value::from).or_else(|| existing.as_ref()?.get(name).cloned())?))
        });
        session.client.put(&["vhosts", &self.name], fields.collect::<Map<_, _>>().into()).send().map(drop)
    }
}

impl Command {
    pub fn run(self, session: &Session) -> anyhow::Result<()> {
        let Session { client, output, .. } = session;
        let missing = |name| format!("Virtual host '{name}' does not exist");
        match self {
            Self::AddVhost(vhost) => {
                output.inform(format!("Adding vhost \"{}\" ...", vhost.name))?;
                let existing = client.get(&["vhosts", &vhost.name]).send_if_found()?;
                vhost.store(session, existing)
            }
            Self::UpdateVhostMetadata(vhost) => {
                output.inform(format!("Updating metadata of vhost \"{}\" ...", vhost.name))?;
                let existing = client.get(&["vhosts", &vhost.name]).send_or(Exit::BadData, missing(&vhost.name))?;
                vhost.store(session, Some(existing))
            }
            Self::DeleteVhost { name } => {
                output.inform(format!("Deleting vhost \"{name}\" ..."))?;
                client.delete(&["vhosts", &name]).send_or(Exit::BadData, missing(&name)).map(drop)
            }
        }
    }
}
