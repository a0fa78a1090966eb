//! What a new data folder gets, the vhost `/` and its first administrator, and the definitions file.

use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use duemq_auth::PasswordHash;
use duemq_broker::{Broker, Command, IsNew};
use duemq_cluster::{Cluster, Prepare};
use duemq_core::{Pattern, Permission, Refusal, User, VhostDefinition, Wait, admin};
use duemq_engine::Handle;
use duemq_management::{Identity, Management, definitions, users};
use tokio::sync::OnceCell;

use crate::settings::{AccessSettings, PASSWORD_VARIABLE, Settings};

const FIRST_VHOST: &str = "/";

/// All that precedes the first client. A node that leads its cluster more than once does it only the first time.
pub fn preparation(
    handle: Handle,
    cluster: Option<Cluster>,
    management: Management,
    settings: Arc<Settings>,
) -> Prepare {
    let shared = Arc::new((handle, cluster, management, settings, OnceCell::new()));
    Box::new(move || {
        let shared = shared.clone();
        Box::pin(async move {
            let (handle, cluster, management, settings, done) = &*shared;
            let prepare = || async {
                if handle.query(IsNew).await? {
                    set_up(handle, settings).await?;
                } else if cluster.as_ref().is_some_and(Cluster::has_followed) {
                    // This is a failover and no start. An import would bring back what was deleted since.
                    return Ok(());
                }
                if let Some(file) = &settings.definitions {
                    import_definitions(management, file).await?;
                }
                warn_of_missing_users(management, settings.access.admin_user.as_deref()).await
            };
            done.get_or_try_init(prepare).await.copied()
        })
    })
}

async fn set_up(handle: &Handle, settings: &Settings) -> anyhow::Result<()> {
    let guest = settings.definitions.is_none().then(|| ("guest", b"guest".to_vec()));
    let Some((name, password)) = credentials(&settings.access)?.or(guest) else { return Ok(()) };
    let (hash, tags) = (PasswordHash::of(&password)?, vec!["administrator".into()]);
    let user = User {
        name: name.into(),
        password_hash: hash.text,
        hashing_algorithm: hash.algorithm,
        tags,
        ..User::default()
    };
    handle.command(Install { administrator: user, everything: Pattern::try_from(".*".to_owned())? }).await??;
    tracing::info!(user = name, "created the first administrator");
    Ok(())
}

async fn warn_of_missing_users(management: &Management, administrator: Option<&str>) -> anyhow::Result<()> {
    let users = users::list(management, &Identity::Operator).await?;
    let problem = match administrator {
        _ if users.is_empty() => "the broker has no users",
        Some(name) if users.iter().all(|user| user.name != name) => "admin_user acts only on a new data folder",
        _ => return Ok(()),
    };
    tracing::warn!("{problem}; `duemq ctl add_user` makes a user");
    Ok(())
}

async fn import_definitions(management: &Management, file: &Path) -> anyhow::Result<()> {
    let import =
        async { anyhow::Ok(definitions::import(management, &Identity::Operator, None, std::fs::read(file)?).await?) };
    let report = import.await.with_context(|| format!("cannot import the definitions in {}", file.display()))?;
    tracing::info!(?file, "imported definitions ({})", report.summary());
    Ok(())
}

fn credentials(settings: &AccessSettings) -> anyhow::Result<Option<(&str, Vec<u8>)>> {
    let password =
        match (std::env::var_os(PASSWORD_VARIABLE).filter(|it| !it.is_empty()), &settings.admin_password_file) {
            (Some(password), _) => Some(password.into_vec()),
            (None, Some(file)) => {
                let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
                Some(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
            }
            (None, None) => None,
        };
    ensure!(password.as_ref().is_none_or(|password| !password.is_empty()), "the administrator's password is empty");
    match (settings.admin_user.as_deref(), password) {
        (Some(_), None) => bail!("admin_user needs a password, in {PASSWORD_VARIABLE} or admin_password_file"),
        (None, Some(_)) => bail!("the administrator has a password but no name; set admin_user"),
        (name, password) => Ok(name.zip(password)),
    }
}

/// The vhost, its administrator and the permission are one batch, so a crash leaves all of them or a new folder.
struct Install {
    administrator: User,
    everything: Pattern,
}

impl Command for Install {
    type Outcome = Result<(), Refusal>;

    fn vhost(&self) -> Option<&str> {
        Some(FIRST_VHOST)
    }

    fn run(&mut self, broker: &mut Broker) -> Result<Self::Outcome, Wait> {
        let (core, name, description) = (broker.core_mut(), FIRST_VHOST.into(), "Default virtual host".into());
        let vhost = admin::set_vhost(core, VhostDefinition { name, description, ..VhostDefinition::default() });
        admin::set_user(core, self.administrator.clone());
        let [configure, write, read] = [&self.everything; 3].map(Pattern::clone);
        let user = self.administrator.name.clone();
        Ok(admin::set_permission(core, Permission { vhost, user, configure, write, read }))
    }
}
