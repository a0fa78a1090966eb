//! The keys that say how clients may log in: mechanisms, backends and OAuth 2.

use super::conf::Entry;
use super::translation::Translation;

/// Each has a setting of the same name.
const KEYS: &str =
    "anonymous_login_user anonymous_login_pass proxy_protocol ssl_cert_login_from ssl_cert_login_san_type
    ssl_cert_login_san_index";
/// Each is below `auth_oauth2`, and has a setting of the same name after `oauth2_`.
const OAUTH2_KEYS: &str = "resource_server_id resource_server_type issuer jwks_uri discovery_endpoint_path default_key
    https.cacertfile verify_aud require_exp scope_prefix additional_scopes_key";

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
    oauth2(translation)
}

fn oauth2(translation: &mut Translation) -> anyhow::Result<()> {
    translation.copy_if_set("auth_oauth2.jwks_url", "oauth2_jwks_uri")?;
    for key in OAUTH2_KEYS.split_whitespace() {
        translation.copy_if_set(&format!("auth_oauth2.{key}"), &format!("oauth2_{key}"))?;
    }
    let lists = [
        ("algorithms", false),
        ("preferred_username_claims", false),
        ("signing_keys", true),
        ("discovery_endpoint_params", true),
    ];
    for (key, is_named) in lists {
        let prefix = format!("auth_oauth2.{key}.");
        let entries = translation.conf.take_below(&prefix);
        translation.set_list(&entries, &format!("oauth2_{key}"), |entry| match is_named {
            true => format!("{}={}", entry.name_after(&prefix), entry.value),
            false => entry.value.clone(),
        })?;
    }
    scope_aliases(translation)
}

/// An alias is the end of its key, or the value of `N.alias` beside an `N.scope`.
fn scope_aliases(translation: &mut Translation) -> anyhow::Result<()> {
    const PREFIX: &str = "auth_oauth2.scope_aliases.";
    let (names, scopes): (Vec<_>, Vec<_>) = translation
        .conf
        .take_below(PREFIX)
        .into_iter()
        .partition(|entry| entry.key[PREFIX.len()..].ends_with(".alias"));
    let rule = |entry: &Entry| {
        let named = names.iter().find(|name| name.key.strip_suffix(".alias") == entry.key.strip_suffix(".scope"));
        format!("{}={}", named.map_or_else(|| entry.name_after(PREFIX), |name| name.value.clone()), entry.value)
    };
    translation.set_list(&scopes, "oauth2_scope_aliases", rule)
}
