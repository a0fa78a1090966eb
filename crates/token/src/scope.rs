//! The scopes of one permission, each `vhost/name` or `vhost/name/routing key`.

use crate::Claims;
use crate::wildcard::Wildcard;

#[derive(Debug)]
struct Scope {
    vhost: Wildcard,
    name: Wildcard,
    routing_key: Option<Wildcard>,
}

#[derive(Debug, Default)]
pub struct Scopes(Vec<Scope>);

impl Scopes {
    /// One that is malformed is passed over.
    pub(crate) fn add(&mut self, source: &str, claims: &Claims) {
        let patterns: Option<Vec<_>> = source.split('/').map(|part| Wildcard::parse(part, claims)).collect();
        let mut patterns = patterns.into_iter().flatten();
        if let (Some(vhost), Some(name), routing_key, None) =
            (patterns.next(), patterns.next(), patterns.next(), patterns.next())
        {
            self.0.push(Scope { vhost, name, routing_key });
        }
    }

    fn in_vhost(&self, vhost: &str) -> impl Iterator<Item = &Scope> {
        self.0.iter().filter(move |scope| scope.vhost.matches(vhost, vhost))
    }

    fn routing_keys(&self, vhost: &str, exchange: &str) -> impl Iterator<Item = &Wildcard> {
        let scopes = self.in_vhost(vhost).filter(move |scope| scope.name.matches(exchange, vhost));
        scopes.filter_map(|scope| scope.routing_key.as_ref())
    }

    pub(crate) fn reach(&self, vhost: &str) -> bool {
        self.in_vhost(vhost).next().is_some()
    }

    /// `name` is that of a queue or an exchange.
    pub fn allow(&self, vhost: &str, name: &str) -> bool {
        self.in_vhost(vhost).any(|scope| scope.name.matches(name, vhost))
    }

    pub fn allow_all(&self, vhost: &str) -> bool {
        self.in_vhost(vhost).any(|scope| scope.name.matches_all())
    }

    /// Whether any scope for this exchange has a routing key.
    pub fn name_topics(&self, vhost: &str, exchange: &str) -> bool {
        self.routing_keys(vhost, exchange).next().is_some()
    }

    /// A scope without a routing key allows none.
    pub fn allow_topic(&self, vhost: &str, exchange: &str, key: &str) -> bool {
        self.routing_keys(vhost, exchange).any(|pattern| pattern.matches(key, vhost))
    }

    pub fn allow_all_topics(&self, vhost: &str, exchange: &str) -> bool {
        self.routing_keys(vhost, exchange).any(Wildcard::matches_all)
    }
}
