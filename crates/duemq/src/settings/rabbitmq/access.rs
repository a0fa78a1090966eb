//! The keys and variables that make the first user and vhost, and say who may log in from where.

use std::collections::BTreeSet;

use duemq_core::Pattern;

use super::conf::Entry;
use super::translation::Translation;
use super::variable;

const GUEST: &str = "guest";

/// The first user of a new data folder, unless `admin_user` names another.
pub struct DefaultUser {
    pub name: String,
    pub password: String,
    pub tags: Vec<String>,
    /// To configure, write and read.
    pub patterns: [String; 3],
}

impl Default for DefaultUser {
    fn default() -> Self {
        let (tags, patterns) = (vec!["administrator".into()], [".*"; 3].map(String::from));
        Self { name: GUEST.into(), password: GUEST.into(), tags, patterns }
    }
}

impl DefaultUser {
    pub fn has_known_password(&self) -> bool {
        self.password == GUEST
    }
}

pub fn translate(translation: &mut Translation, as_rabbitmq: bool) -> anyhow::Result<()> {
    for key in ["default_user", "default_pass", "default_vhost"] {
        let name = format!("RABBITMQ_{}", key.to_uppercase());
        if let Some(value) = variable(&name) {
            translation.conf.add(Entry::of_variable(&name, key, &value));
        }
    }
    translation.copy_if_set("default_vhost", "default_vhost")?;
    let name = translation.conf.take("default_user");
    // Outside its image, RabbitMQ keeps a guest at home although a file names it.
    let may_invite = as_rabbitmq || variable("RABBITMQ_DEFAULT_USER").is_some();
    loopback_users(translation, may_invite && name.as_ref().is_some_and(|name| name.value == GUEST))?;
    default_user(translation, name)
}

fn default_user(translation: &mut Translation, name: Option<Entry>) -> anyhow::Result<()> {
    let Translation { conf, inherited, .. } = translation;
    let user = &mut inherited.default_user;
    for (entry, field) in [(name, &mut user.name), (conf.take("default_pass"), &mut user.password)] {
        match entry {
            Some(entry) if entry.value.is_empty() => return Err(entry.fault("it is empty")),
            Some(entry) if entry.value.starts_with("encrypted:") => return Err(entry.fault("DueMQ cannot decrypt it")),
            Some(entry) => *field = entry.value,
            None => {}
        }
    }
    let tags = conf.take_below("default_user_tags.");
    if !tags.is_empty() {
        user.tags = chosen(BTreeSet::new(), &tags, "default_user_tags.")?;
    }
    for (right, pattern) in ["configure", "write", "read"].iter().zip(&mut user.patterns) {
        if let Some(entry) = conf.take(&format!("default_permissions.{right}")) {
            Pattern::try_from(entry.value.clone()).map_err(|error| entry.fault(error))?;
            *pattern = entry.value;
        }
    }
    Ok(())
}

fn loopback_users(translation: &mut Translation, is_guest_invited: bool) -> anyhow::Result<()> {
    const KEY: &str = "loopback_users";
    let named = translation.conf.take_below("loopback_users.");
    let users = match translation.conf.take(KEY) {
        Some(entry) if entry.value == "none" => Vec::new(),
        Some(entry) => return Err(entry.fault("expected none; a user is named as in loopback_users.guest = true")),
        None => chosen((!is_guest_invited).then(|| GUEST.into()).into_iter().collect(), &named, "loopback_users.")?,
    };
    translation.defaults.set(KEY, users, "".as_ref())
}

/// Adds the names whose key is true, and removes the others.
fn chosen(mut names: BTreeSet<String>, entries: &[Entry], prefix: &str) -> anyhow::Result<Vec<String>> {
    for entry in entries {
        let name = entry.name_after(prefix);
        if entry.is_true()? {
            names.insert(name)
        } else {
            names.remove(&name)
        };
    }
    Ok(names.into_iter().collect())
}
