//! The keys that say how clients may log in: mechanisms and backends.

use super::translation::Translation;

/// Each has a setting of the same name.
const KEYS: &str =
    "anonymous_login_user anonymous_login_pass proxy_protocol ssl_cert_login_from ssl_cert_login_san_type
    ssl_cert_login_san_index";

pub fn translate(translation: &mut Translation) -> anyhow::Result<()> {
    for key in KEYS.split_whitespace() {
        translation.copy_if_set(key, key)?;
    }
    let mechanisms = translation.conf.take_below("auth_mechanisms.");
    translation.set_list(&mechanisms, "auth_mechanisms", |entry| entry.value.clone())?;

    let backends = translation.conf.take_below("auth_backends.");
    if let Some(half) = backends.iter().find(|entry| entry.name_after("auth_backends.").contains('.')) {
        return Err(half.fault("in DueMQ, the backend that lets a user in also says what they may do"));
    }
    // RabbitMQ takes no tokens unless the backend is named.
    if translation.conf.has_below("auth_oauth2.") {
        translation.set("auth_backends", "internal")?;
    }
    translation.set_list(&backends, "auth_backends", |entry| entry.value.clone())?;
    super::oauth2::translate(translation)
}
