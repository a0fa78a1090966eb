//! What a new data folder gets, the first vhost and its administrator, and the definitions file.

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

use crate::settings::rabbitmq::DefaultUser;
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
                if handle.query(IsNew).await? {
                    set_up(handle, settings).await?;
                } else if cluster.as_ref().is_some_and(Cluster::has_followed) {
                    // This is a failover and no start. An import would bring back what was deleted since.
                    return Ok(());
                }
                if let Some(file) = &settings.definitions {
                    import_definitions(management, file).await?;
                }
                warn_of_missing_users(management, settings).await
            };
            done.get_or_try_init(prepare).await.copied()
        })
    })
}

async fn set_up(handle: &Handle, settings: &Settings) -> anyhow::Result<()> {
    let (usual, inherited) = (DefaultUser::default(), &settings.inherited.default_user);
    let (name, password, rights) = match credentials(&settings.access)? {
        Some((name, password)) => (name, password, &usual),
        None if settings.definitions.is_some() && inherited.has_known_password() => return Ok(()),
        None => (inherited.name.as_str(), inherited.password.clone().into_bytes(), inherited),
    };
    if password == usual.password.as_bytes() && !settings.access.loopback_users.iter().any(|it| it == name) {
        tracing::warn!(user = name, "this user has RabbitMQ's default password, and may log in from anywhere");
    }
    let hash = PasswordHash::of(&password)?;
    let user = User {
        name: name.into(),
        password_hash: hash.text,
        hashing_algorithm: hash.algorithm,
        tags: rights.tags.clone(),
        ..User::default()
    };
    let [configure, write, read] = rights.patterns.clone().map(Pattern::try_from);
    let (vhost, patterns) = (settings.access.default_vhost.clone(), [configure?, write?, read?]);
    handle.command(Install { vhost, administrator: user, patterns }).await??;
    tracing::info!(user = name, "created the first administrator");
    Ok(())
}

async fn warn_of_missing_users(management: &Management, settings: &Settings) -> anyhow::Result<()> {
    let users = users::list(management, &Identity::Operator).await?;
    let lacks = |name: &str| users.iter().all(|user| user.name != name);
    let (guest, inherited) = (DefaultUser::default().name, &settings.inherited.default_user.name);
    let is_open = management.settings().listeners.iter().any(|listener| !listener.address.ip().is_loopback());
    if is_open && !lacks(&guest) && settings.access.loopback_users.contains(&guest) {
        tracing::warn!(
            "guest may log in only from this machine or container. To allow it from outside, set \
             RABBITMQ_DEFAULT_USER=guest, or loopback_users.guest = false in rabbitmq.conf"
        );
    }
    let problem = match &settings.access.admin_user {
        _ if users.is_empty() => "the broker has no users",
        Some(name) if lacks(name) => "admin_user acts only on a new data folder",
        None if *inherited != guest && lacks(inherited) => "RabbitMQ's default user is made only in a new data folder",
        _ => return Ok(()),
    };
    tracing::warn!("{problem}; `duemq ctl add_user` makes a user");
    Ok(())
}

async fn import_definitions(management: &Management, path: &Path) -> anyhow::Result<()> {
    let cannot = |path: &Path| format!("cannot import the definitions in {}", path.display());
    let files = if path.is_dir() { crate::folders::files_in(path, "json") } else { Ok(vec![path.into()]) };
    let files = files.with_context(|| cannot(path))?;
    ensure!(!files.is_empty(), "{}: it is a folder without a .json file", cannot(path));
    for file in files {
        let import = async {
            anyhow::Ok(definitions::import(management, &Identity::Operator, None, std::fs::read(&file)?).await?)
        };
        let report = import.await.with_context(|| cannot(&file))?;
        tracing::info!(?file, "imported definitions ({})", report.summary());
    }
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
    vhost: String,
    administrator: User,
    patterns: [Pattern; 3],
}

impl Command for Install {
    type Outcome = Result<(), Refusal>;

    fn vhost(&self) -> Option<&str> {
        Some(&self.vhost)
    }

    fn run(&mut self, broker: &mut Broker) -> Result<Self::Outcome, Wait> {
        let (core, name, description) = (broker.core_mut(), self.vhost.clone(), "Default virtual host".into());
        let default_queue_kind = core.config().default_queue_kind;
        let vhost = VhostDefinition { name, description, default_queue_kind, ..VhostDefinition::default() };
        let vhost = admin::set_vhost(core, vhost);
        admin::set_user(core, self.administrator.clone());
        let [configure, write, read] = self.patterns.clone();
        let user = self.administrator.name.clone();
        Ok(admin::set_permission(core, Permission { vhost, user, configure, write, read }))
    }
}
