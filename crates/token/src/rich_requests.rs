//! Scopes from the claim `authorization_details` of rich authorization requests (RFC 9396).

use serde_json::Value;

use crate::Claims;
use crate::wildcard::Wildcard;

fn one_or_many(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str)
}

/// `cluster:finance/vhost:shop/queue:orders` gives `shop/orders/*`, if the resource server is `finance`.
fn path(location: &str, server: &str) -> Option<String> {
    let part = |key: &str| location.rsplit('/').find_map(|part| part.strip_prefix(key)?.strip_prefix(':'));
    let name = match (part("queue"), part("exchange")) {
        (Some(queue), Some(exchange)) if queue != exchange => return None,
        (queue, exchange) => queue.or(exchange),
    };
    let is_ours = Wildcard::parse(part("cluster")?, &Claims::new())?.matches(server, "");
    is_ours.then(|| [part("vhost"), name, part("routing-key")].map(|part| part.unwrap_or("*")).join("/"))
}

/// They have no prefix.
pub(crate) fn scopes(claims: &Claims, server: &str, server_type: &str) -> Vec<String> {
    let details = claims.get("authorization_details").and_then(Value::as_array).into_iter().flatten();
    let mut scopes = Vec::new();
    for detail in details.filter(|detail| detail["type"] == server_type) {
        for path in one_or_many(&detail["locations"]).filter_map(|location| path(location, server)) {
            scopes.extend(one_or_many(&detail["actions"]).filter_map(|action| match action {
                "configure" | "write" | "read" => Some(format!("{action}:{path}")),
                "administrator" | "monitoring" | "management" | "policymaker" => Some(format!("tag:{action}")),
                _ => None,
            }));
        }
    }
    scopes
}
