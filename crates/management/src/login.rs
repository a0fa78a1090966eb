//! Logging in, and checking that a user who has done so still may.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use duemq_auth::{PasswordHash, Verdict};
use duemq_broker::{Broker, Query};
use duemq_core::User;
use duemq_core::connections::{may_log_in_from, user_to_log_in};

use crate::{Error, Identity, Management, Result, Role, Scope, UserQuery};

/// Where a request comes from.
#[derive(Clone, Copy, Debug)]
pub struct Client {
    pub address: IpAddr,
    /// It came through a proxy, or called the broker by a name that anybody could have pointed at this machine.
    /// It then does not count as local, whatever its address.
    pub may_be_relayed: bool,
}

impl Client {
    fn origin(self) -> IpAddr {
        if self.may_be_relayed { Ipv4Addr::UNSPECIFIED.into() } else { self.address }
    }
}

fn only_local() -> Error {
    Error::Forbidden("User can only log in via localhost".into())
}

pub(crate) async fn check_password(
    ops: &Management,
    name: &str,
    user: Option<&User>,
    password: &[u8],
    peer: IpAddr,
) -> bool {
    ops.logins.passwords.check(name, user.map(hash_of).as_ref(), password, peer).await
}

fn hash_of(user: &User) -> PasswordHash {
    PasswordHash::stored(&user.password_hash, &user.hashing_algorithm)
}

/// The user, and whether they may log in from where they are.
struct FindLogin {
    name: String,
    client: Client,
}

impl Query for FindLogin {
    type Answer = (Option<Arc<User>>, bool);
    const ON_REPLICA: bool = true;

    fn vhost(&self) -> Option<&str> {
        None
    }

    fn answer(self, broker: &Broker) -> Self::Answer {
        let core = broker.core();
        (user_to_log_in(core, &self.name).cloned(), may_log_in_from(core, &self.name, self.client.origin()))
    }
}

/// `secret` is the user's password or, with any name, a token.
pub async fn authenticate(ops: &Management, name: &str, secret: &[u8], client: Client) -> Result<Identity> {
    let (user, is_near_enough) = ops.handle.query(FindLogin { name: name.into(), client }).await?;
    match (ops.logins.check(name, user.as_deref().map(hash_of).as_ref(), secret, client.address).await, user) {
        (Verdict::RightPassword, Some(user)) => admit(Identity::User(user), is_near_enough),
        (verdict, _) => admit_bearer(ops, verdict, client).await,
    }
}

pub async fn authenticate_bearer(ops: &Management, token: &[u8], client: Client) -> Result<Identity> {
    admit_bearer(ops, ops.logins.check_token(token).await, client).await
}

async fn admit_bearer(ops: &Management, verdict: Verdict, client: Client) -> Result<Identity> {
    let why = match verdict {
        Verdict::Token(token) => {
            let (_, is_near_enough) = ops.handle.query(FindLogin { name: token.user.to_string(), client }).await?;
            return admit(Identity::Bearer(token), is_near_enough);
        }
        Verdict::BadToken(why) => why,
        Verdict::RightPassword | Verdict::WrongPassword => "wrong user name or password".into(),
    };
    tracing::warn!(peer = %client.address, "refused an HTTP login: {why}");
    Err(Error::Unauthenticated)
}

fn admit(identity: Identity, is_near_enough: bool) -> Result<Identity> {
    match (is_near_enough, identity.has(Role::Management)) {
        (false, _) => Err(only_local()),
        (_, false) => Err(Error::Forbidden("Not management user".into())),
        _ => Ok(identity),
    }
}

struct Readmit(Client);

impl UserQuery for Readmit {
    type Answer = Identity;

    fn answer(self, broker: &Broker, Scope { who, .. }: &Scope) -> Result<Identity> {
        let is_near_enough = who.name().is_none_or(|name| may_log_in_from(broker.core(), name, self.0.origin()));
        is_near_enough.then(|| who.clone()).ok_or_else(only_local)
    }
}

/// Like [`authorize`], for a user who signed in earlier and must still be where they may log in from.
pub async fn readmit(ops: &Management, who: &Identity, client: Client) -> Result<Identity> {
    ops.query(who, None, Readmit(client)).await
}

struct Authorize<const ON_REPLICA: bool>(Role);

impl<const ON_REPLICA: bool> UserQuery for Authorize<ON_REPLICA> {
    type Answer = Identity;
    const ON_REPLICA: bool = ON_REPLICA;

    fn role(&self) -> Role {
        self.0
    }

    fn answer(self, _: &Broker, scope: &Scope) -> Result<Identity> {
        Ok(scope.who.clone())
    }
}

/// The identity with the tags that it has now, if it has the role.
pub async fn authorize(ops: &Management, who: &Identity, role: Role) -> Result<Identity> {
    ops.query(who, None, Authorize::<false>(role)).await
}

/// Like [`authorize`], for what a node says about itself whether it leads its cluster or not.
pub(crate) async fn authorize_on_any_node(ops: &Management, who: &Identity, role: Role) -> Result<Identity> {
    ops.query(who, None, Authorize::<true>(role)).await
}
