//! Reads the claims of a token whose signature is good: whom it is for, until when, its user and its scopes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::{Claims, Token, rich_requests};

const MOST_SCOPES: usize = 2048;
/// The second is where Keycloak's requesting party tokens have them.
const USUAL_SCOPE_PATHS: [&str; 2] = ["scope", "authorization.permissions.scopes"];
const USUAL_NAME_CLAIMS: [&str; 2] = ["sub", "client_id"];
/// A provider whose clock is ahead by this much can still issue tokens that work at once.
const EARLY_USE_MS: u64 = 60_000;

/// The broker as its identity provider knows it.
#[derive(Clone, Debug)]
pub struct ResourceServer {
    /// The audience of its tokens.
    pub id: String,
    /// The `type` of the rich authorization requests that are meant for it.
    pub kind: Option<String>,
    pub scope_prefix: String,
    /// Claims with more scopes. A dot leads into an object, or into each of a list of them.
    pub additional_scopes_keys: Vec<String>,
    pub scope_aliases: BTreeMap<String, Vec<String>>,
    pub preferred_username_claims: Vec<String>,
    pub verify_aud: bool,
    pub require_exp: bool,
}

/// The texts in a text with spaces, or in a list.
fn words(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => text.split(' ').filter(|word| !word.is_empty()).collect(),
        Value::Array(items) => items.iter().filter_map(Value::as_str).collect(),
        _ => Vec::new(),
    }
}

fn epoch_ms(claims: &Claims, name: &str) -> Result<Option<u64>, String> {
    let seconds = claims.get(name).map(|it| it.as_f64().ok_or_else(|| format!("the token's {name} is not a number")));
    Ok(seconds.transpose()?.map(|seconds| (seconds as u64).saturating_mul(1000)))
}

impl ResourceServer {
    /// With RabbitMQ's defaults.
    pub fn new(id: &str) -> Self {
        Self {
            id: id.into(),
            kind: None,
            scope_prefix: format!("{id}."),
            additional_scopes_keys: Vec::new(),
            scope_aliases: BTreeMap::new(),
            preferred_username_claims: Vec::new(),
            verify_aud: true,
            require_exp: true,
        }
    }

    pub fn is_audience_of(&self, claims: &Claims) -> bool {
        claims.get("aud").is_some_and(|audience| words(audience).contains(&&*self.id))
    }

    /// The error says why the token is not for this broker at this time.
    pub fn accept(&self, claims: &Claims, now_epoch_ms: u64) -> Result<Token, String> {
        if self.verify_aud && !self.is_audience_of(claims) {
            return Err(format!("the token's audience does not include {:?}", self.id));
        }
        let names = self.preferred_username_claims.iter().map(String::as_str).chain(USUAL_NAME_CLAIMS);
        let user = names.filter_map(|name| claims.get(name)?.as_str()).next().unwrap_or("unknown").into();
        let mut token = Token { user, expires_epoch_ms: epoch_ms(claims, "exp")?, ..Token::default() };
        match token.expires_epoch_ms {
            None if self.require_exp => return Err("the token has no exp claim".into()),
            Some(end) if token.has_expired(now_epoch_ms) => {
                return Err(format!("the token expired {} s ago", (now_epoch_ms - end) / 1000));
            }
            _ => {}
        }
        if epoch_ms(claims, "nbf")?.is_some_and(|start| start > now_epoch_ms + EARLY_USE_MS) {
            return Err("the token is not valid yet".into());
        }
        let scopes = self.scopes(claims);
        if scopes.len() > MOST_SCOPES {
            return Err(format!("the token has {} scopes, and the limit is {MOST_SCOPES}", scopes.len()));
        }
        for scope in &scopes {
            match scope.split_once(':') {
                Some(("tag", tag)) => token.tags.push(tag.into()),
                Some(("configure", rest)) => token.configure.add(rest, claims),
                Some(("write", rest)) => token.write.add(rest, claims),
                Some(("read", rest)) => token.read.add(rest, claims),
                _ => {}
            }
        }
        Ok(token)
    }

    /// Those that are meant for this broker, without their prefix.
    fn scopes(&self, claims: &Claims) -> BTreeSet<String> {
        let mut found = Vec::new();
        for path in USUAL_SCOPE_PATHS.into_iter().chain(self.additional_scopes_keys.iter().map(String::as_str)) {
            self.collect_in(claims, path, &mut found);
        }
        let aliased = found.iter().filter_map(|scope| self.scope_aliases.get(scope)).flatten();
        let own = found.iter().chain(aliased).filter_map(|scope| scope.strip_prefix(&self.scope_prefix));
        let rich = self.kind.iter().flat_map(|kind| rich_requests::scopes(claims, &self.id, kind));
        own.map(String::from).chain(rich).collect()
    }

    /// A claim's own name may have dots, as a URL does.
    fn collect_in(&self, object: &Claims, path: &str, found: &mut Vec<String>) {
        match (object.get(path), path.split_once('.')) {
            // Scopes by resource server.
            (Some(Value::Object(servers)), _) => {
                found.extend(servers.get(&self.id).into_iter().flat_map(words).map(|it| format!("{}.{it}", self.id)));
            }
            (Some(value), _) => found.extend(words(value).into_iter().map(String::from)),
            (None, Some((first, rest))) if let Some(inner) = object.get(first) => {
                let items = inner.as_array().map_or(std::slice::from_ref(inner), Vec::as_slice);
                items.iter().filter_map(Value::as_object).for_each(|item| self.collect_in(item, rest, found));
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn accept(server: &ResourceServer, more: Value) -> Result<Token, String> {
        let mut claims = Claims::from_iter([("aud".into(), "other mq".into()), ("exp".into(), 2000.5.into())]);
        claims.extend(more.as_object().unwrap().clone());
        claims.retain(|_, value| !value.is_null());
        server.accept(&claims, 1_000_000)
    }

    #[test]
    fn a_token_must_be_for_this_broker_and_this_time() {
        let server = ResourceServer::new("mq");
        assert_eq!(accept(&server, json!({"nbf": 1060})).unwrap().expires_epoch_ms, Some(2_000_000));
        for (claims, why) in [
            (json!({"aud": ["mq2"]}), "audience"),
            (json!({"aud": null}), "audience"),
            (json!({"exp": 1000}), "expired"),
            (json!({"exp": -1}), "expired"),
            (json!({"exp": "2000"}), "not a number"),
            (json!({"exp": null}), "no exp"),
            (json!({"nbf": 1061}), "not valid yet"),
            (json!({"scope": (0..=MOST_SCOPES).map(|it| format!("mq.tag:{it}")).collect::<Vec<_>>()}), "limit"),
        ] {
            assert!(accept(&server, claims).unwrap_err().contains(why), "{why}");
        }
        let lax = ResourceServer { verify_aud: false, require_exp: false, ..server };
        assert_eq!(accept(&lax, json!({"aud": null, "exp": null})).unwrap().expires_epoch_ms, None);
    }

    #[test]
    fn the_user_is_the_first_preferred_claim_with_a_text() {
        let server = ResourceServer { preferred_username_claims: vec!["email".into()], ..ResourceServer::new("mq") };
        let user = |claims| accept(&server, claims).unwrap().user.to_string();
        assert_eq!(user(json!({"email": "a@b", "sub": "1"})), "a@b");
        assert_eq!(user(json!({"email": 5, "sub": "1", "client_id": "app"})), "1");
        assert_eq!(user(json!({"client_id": "app"})), "app");
        assert_eq!(user(json!({})), "unknown");
    }

    #[test]
    fn scopes_are_gathered_from_every_place_that_is_named() {
        let server = ResourceServer {
            additional_scopes_keys: ["realm.roles", "by_server", "https://example.com/roles"].map(String::from).into(),
            scope_aliases: [("boss".into(), vec!["mq.tag:b".into(), "other.tag:x".into()])].into(),
            ..ResourceServer::new("mq")
        };
        let claims = json!({
            "scope": "openid mq.tag:a tag:x",
            "realm": {"roles": ["boss"]},
            "by_server": {"mq": ["tag:c"], "other": ["tag:x"]},
            "https://example.com/roles": "mq.tag:d",
            "authorization": {"permissions": [{"scopes": ["mq.tag:e"]}, {"scopes": ["mq.tag:a"]}, 7]},
            "roles": ["mq.tag:x"],
        });
        assert_eq!(accept(&server, claims).unwrap().tags, ["a", "b", "c", "d", "e"]);
    }

    #[test]
    fn a_routing_key_takes_a_scope_of_three_parts() {
        let scope = "mq.write:shop/a mq.write:shop/b/eu.* mq.read:other mq.read:other/a/b/c";
        let token = accept(&ResourceServer::new("mq"), json!({"scope": scope})).unwrap();
        assert!(token.enters("shop") && !token.enters("other"));
        assert!(token.write.allow("shop", "a") && token.write.allow("shop", "b") && !token.read.allow("shop", "a"));
        assert!(token.write.allow_topic("shop", "b", "eu.1"));
        assert!(!token.write.allow_topic("shop", "b", "us.1") && !token.write.allow_topic("shop", "a", "eu.1"));
    }

    #[test]
    fn a_rich_request_counts_if_its_type_and_cluster_are_ours() {
        let server = ResourceServer { kind: Some("broker".into()), ..ResourceServer::new("mq") };
        let details = json!([
            {"type": "broker", "locations": ["cluster:m*/vhost:shop/queue:q*"], "actions": ["read", "monitoring"]},
            {"type": "broker", "locations": "cluster:other", "actions": "write"},
            {"type": "broker", "locations": "cluster:mq/queue:a/exchange:b", "actions": "write"},
            {"type": "other", "locations": "cluster:mq", "actions": "write"},
            "nonsense",
        ]);
        let token = accept(&server, json!({"authorization_details": details})).unwrap();
        assert_eq!(token.tags, ["monitoring"]);
        assert!(token.read.allow("shop", "q1") && !token.read.allow("shop", "r") && !token.write.reach("shop"));
    }
}
