//! Creating, describing and deleting virtual hosts.

use hyper::Method;
use serde_json::json;

use super::Session;
use crate::Exit;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum VhostCommand {
    /// Create a virtual host
    AddVhost(Vhost),
    /// Change a virtual host's description, tags or default queue type
    UpdateVhostMetadata(Vhost),
    /// Replace a virtual host's tags
    SetVhostTags { name: String, tags: Vec<String> },
    /// Delete a virtual host and everything in it
    DeleteVhost { name: String },
    /// Refuse to delete a virtual host from now on
    #[command(alias = "enable_vhost_protection_from_deletion")]
    EnableVhostDeletionProtection { name: String },
    /// Allow a virtual host to be deleted again
    #[command(alias = "disable_vhost_protection_from_deletion")]
    DisableVhostDeletionProtection { name: String },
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
    /// What was not given stays as it is.
    fn store(self, session: &Session) -> anyhow::Result<()> {
        let Self { name, description, tags, default_queue_type } = self;
        let given = json!({"description": description, "tags": tags, "default_queue_type": default_queue_type});
        session.client.put(&["vhosts", &name], given).send().map(drop)
    }
}

pub(super) fn missing(name: &str) -> String {
    format!("Virtual host '{name}' does not exist")
}

fn change_protection(session: &Session, method: Method, name: &str) -> anyhow::Result<()> {
    let request = session.client.request(method, &["vhosts", name, "deletion", "protection"]);
    request.send_or(Exit::BadData, missing(name)).map(drop)
}

impl VhostCommand {
    pub fn run(self, session: &Session) -> anyhow::Result<()> {
        let Session { client, output, .. } = session;
        match self {
            Self::AddVhost(vhost) => {
                output.inform(format!("Adding vhost \"{}\" ...", vhost.name))?;
                vhost.store(session)
            }
            Self::UpdateVhostMetadata(vhost) => {
                output.inform(format!("Updating metadata of vhost \"{}\" ...", vhost.name))?;
                client.get(&["vhosts", &vhost.name]).send_or(Exit::BadData, missing(&vhost.name))?;
                vhost.store(session)
            }
            Self::SetVhostTags { name, tags } => {
                let vhost = Vhost { name, description: None, tags: Some(tags.join(",")), default_queue_type: None };
                Self::UpdateVhostMetadata(vhost).run(session)
            }
            Self::DeleteVhost { name } => {
                output.inform(format!("Deleting vhost \"{name}\" ..."))?;
                match client.delete(&["vhosts", &name]).answer()? {
                    answer if answer.status == 404 => Err(Exit::BadData.because(missing(&name))),
                    answer if answer.status == 412 => Err(Exit::BadData.because(answer.reason())),
                    answer => answer.successful().map(drop),
                }
            }
            Self::EnableVhostDeletionProtection { name } => {
                output.inform(format!("Protecting vhost \"{name}\" from deletion ..."))?;
                change_protection(session, Method::POST, &name)
            }
            Self::DisableVhostDeletionProtection { name } => {
                output.inform(format!("Lifting the protection of vhost \"{name}\" from deletion ..."))?;
                change_protection(session, Method::DELETE, &name)
            }
        }
    }
}
