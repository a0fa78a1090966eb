//! RabbitMQ's files and variables, read as DueMQ's settings.
//!
//! All of them become keys of `rabbitmq.conf`. `translation` takes out those that have a meaning here, and `leftovers`
//! decides whether the broker may start without the rest.

mod access;
mod conf;
mod erlang;
mod leftovers;
mod listeners;
mod logins;
mod oauth2;
mod places;
mod translation;
mod volume;

use std::path::Path;

pub use self::access::DefaultUser;
use self::conf::Conf;
use self::translation::Translation;
pub use self::volume::{data_dir, warn_of_unread_data};
use super::sources::Defaults;

/// What RabbitMQ's settings say that no flag can.
#[derive(Default)]
pub struct Inherited {
    pub default_user: DefaultUser,
    /// For the log, which starts later.
    passed_over: Vec<String>,
    warnings: Vec<String>,
}

impl Inherited {
    pub fn log(&self) {
        if !self.passed_over.is_empty() {
            tracing::info!("passed over RabbitMQ's tuning: {}", self.passed_over.join(", "));
        }
        self.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    }
}

/// Whether `--config` may name a `rabbitmq.conf`, or a folder with one.
pub fn may_be_conf(path: &Path) -> bool {
    path.is_dir() || path.extension().is_some_and(|ending| ending == "conf" || ending == "config")
}

/// `named` is what `--config` names. Only a broker that stands in for RabbitMQ looks for files by itself.
pub fn read(named: Option<&Path>, as_rabbitmq: bool) -> anyhow::Result<(Defaults, Inherited)> {
    let mut translation = Translation::default();
    if as_rabbitmq {
        places::read_all(&mut translation, named)?;
        translation.set("data_dir", &data_dir().to_string_lossy())?;
    } else if let Some(named) = named {
        places::read_named(&mut translation, named)?;
    }
    listeners::translate(&mut translation, as_rabbitmq)?;
    access::translate(&mut translation, as_rabbitmq)?;
    logins::translate(&mut translation)?;
    translation.translate_plain_keys()?;
    let Translation { conf, defaults, mut inherited } = translation;
    leftovers::judge(conf, &mut inherited)?;
    Ok((defaults, inherited))
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
}

/// RabbitMQ's own variable moves all its folders.
fn system_path(path: &str) -> std::path::PathBuf {
    format!("{}{path}", variable("SYS_PREFIX").unwrap_or_default()).into()
}
