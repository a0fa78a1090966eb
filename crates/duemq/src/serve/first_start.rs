//! What a new data folder gets, the vhost `/` and its first administrator, and the definitions file.

use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use duemq_api::{Identity, Management};
use duemq_auth::PasswordHash;
use duemq_cluster::{Cluster, Prepare};
use duemq_core::{Broker, Pattern, Permission, User, VhostDefinition};
use duemq_engine::Handle;
use tokio::sync::OnceCell;

use crate::settings::{AccessSettings, PASSWORD_VARIABLE, Settings};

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
                if handle.read(|broker| broker.is_new()).await? {
                    set_up(handle, settings).await?;
                } else if cluster.as_ref().is_some_and(Cluster::has_followed) {
                    // This is a failover and no start. An import would bring back what was deleted since.
                    return Ok(());
                }
                if let Some(file) = &settings.definitions {
                    import_definitions(management, file).await?;
                }
                warn_of_missing_users(handle, settings.access.admin_user.clone()).await
            };
            done.get_or_try_init(prepare).await.copied()
        })
    })
}

async fn set_up(handle: &Handle, settings: &Settings) -> anyhow::Result<()> {
    let guest = settings.definitions.is_none().then(|| ("guest", b"guest".to_vec()));
    let Some((name, password)) = credentials(&settings.access)?.or(guest) else { return Ok(()) };
    let (hash, tags) = (PasswordHash::of(&password)?, vec!["administrator".into()]);
    let user = User { name: name.into(), password_hash: hash.text, hashing_algorithm: hash.algorithm, tags };
    handle.write(|broker| install(broker, user)).await??;
    tracing::info!(user = name, "created the first administrator");
    Ok(())
}

async fn warn_of_missing_users(handle: &Handle, administrator: Option<String>) -> anyhow::Result<()> {
    let problem = handle.read(|broker| match (&broker.state().users, administrator) {
        (users, _) if users.is_empty() => Some("the broker has no users"),
        (users, Some(name)) if !users.contains_key(&name) => Some("admin_user acts only on a new data folder"),
        _ => None,
    });
    problem.await?.inspect(|problem| tracing::warn!("{problem}; `duemq ctl add_user` makes a user"));
    Ok(())
}

async fn import_definitions(management: &Management, file: &Path) -> anyhow::Result<()> {
    let import =
        async { anyhow::Ok(management.import_definitions(&Identity::Operator, None, std::fs::read(file)?).await?) };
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

fn install(broker: &mut Broker, administrator: User) -> anyhow::Result<()> {
    let all = Pattern::try_from(".*".to_owned())?;
    let description = "Default virtual host".into();
    let vhost = broker.set_vhost(VhostDefinition { name: "/".into(), description, ..VhostDefinition::default() });
    let user = administrator.name.clone();
    broker.set_user(administrator);
    Ok(broker.set_permission(Permission { vhost, user, configure: all.clone(), write: all.clone(), read: all })?)
}
