//! Logging in, for every protocol: the SASL mechanisms, entering a vhost, and a token's renewal and end.
//!
//! A protocol offers [`mechanisms`], passes the client's choice to [`start`], and hears of the outcome in
//! [`Protocol::logged_in`]. It then calls [`enter_vhost`]. It passes a new token to [`update_secret`], and hears of that
//! in [`Protocol::secret_updated`]. When a token expires, it gets [`Protocol::close`].

use std::net::SocketAddr;
use std::sync::Arc;

use duemq_core::{
    Caller, ConnectionId, Core, Mechanism, Moment, Principal, Refusal, RefusalKind, Span, User, connections, shown,
};
use duemq_fields::Table;
use duemq_token::Verdict;

use crate::context::Context;
use crate::hub::Event;
use crate::protocol::Protocol;
use crate::transport::Pause;

/// Who has logged in, or why nobody has.
pub(crate) type Outcome = Result<Principal, String>;

/// A password or token to check, which takes too long for the broker's thread. Answer with
/// [`crate::Sessions::logged_in`].
pub struct Login {
    pub connection: ConnectionId,
    pub peer: SocketAddr,
    pub name: String,
    pub secret: Vec<u8>,
    /// `None` if there is no such user.
    pub user: Option<Arc<User>>,
}

impl Login {
    pub(crate) fn outcome(&self, core: &Core, verdict: Verdict) -> Outcome {
        // The user may have been changed while the password was checked.
        let users = self.user.as_ref().zip(connections::user_to_log_in(core, &self.name));
        let is_current = users.is_some_and(|(then, now)| then.password_hash == now.password_hash);
        match verdict {
            Verdict::RightPassword if is_current => Ok(Principal::User(self.name.as_str().into())),
            Verdict::RightPassword | Verdict::WrongPassword => Err("wrong user name or password".into()),
            Verdict::Token(token) => Ok(Principal::Bearer(token)),
            Verdict::BadToken(why) => Err(why),
        }
    }
}

fn forbidden(text: impl Into<String>) -> Refusal {
    Refusal { kind: RefusalKind::Forbidden, text: text.into() }
}

/// What this client is offered. With TLS that has `EXTERNAL` even without a certificate, so that the refusal says why.
pub fn mechanisms(context: &Context) -> Vec<&'static str> {
    let (rules, is_tls) = (&context.core.config().logins, context.transport().endpoints.tls);
    let offered = rules.mechanisms.iter().filter(|mechanism| match mechanism {
        Mechanism::External => is_tls,
        Mechanism::Anonymous => rules.anonymous.is_some(),
        Mechanism::Plain | Mechanism::AmqPlain => true,
    });
    offered.map(|mechanism| mechanism.name()).collect()
}

/// Stops reading from the connection until [`Protocol::logged_in`], and gives the mechanism's name.
///
/// It refuses at once only a mechanism that is not offered.
pub fn start(context: &mut Context, mechanism: &[u8], response: &[u8]) -> Result<&'static str, Refusal> {
    let (offered, is_in_process) = (mechanisms(context), context.transport().endpoints.are_in_process());
    let mechanism = match Mechanism::ALL.into_iter().find(|it| it.name().as_bytes() == mechanism) {
        Some(Mechanism::External) if is_in_process => Mechanism::External,
        Some(known) if offered.contains(&known.name()) => known,
        _ => {
            let (asked, offered) = (shown(mechanism), offered.join(", "));
            return Err(forbidden(format!(
                "unknown authentication mechanism '{asked}'; those on offer are: {offered}"
            )));
        }
    };
    let anonymous = context.core.config().logins.anonymous.clone().filter(|_| mechanism == Mechanism::Anonymous);
    let credentials = match mechanism {
        Mechanism::Plain => {
            let mut parts = response.splitn(3, |byte| *byte == 0).skip(1);
            parts.next().zip(parts.next())
        }
        Mechanism::AmqPlain => {
            let field = |name| Table::parse(response).ok()?.get(name)?.as_text();
            field("LOGIN").zip(field("PASSWORD"))
        }
        Mechanism::Anonymous => anonymous.as_ref().map(|(name, password)| (name.as_bytes(), password.as_bytes())),
        Mechanism::External => None,
    };
    match credentials {
        Some((name, secret)) => check(context, String::from_utf8_lossy(name).into_owned(), secret),
        None if mechanism != Mechanism::External => {
            decide(context, Err("the response has no user name and password".into()))
        }
        None if is_in_process => decide(context, vouched_for(response)),
        None => decide(context, certified(context)),
    }
    Ok(mechanism.name())
}

/// The reverse of [`crate::Endpoints::vouch_for`].
fn vouched_for(response: &[u8]) -> Outcome {
    match response.strip_prefix(b"user:") {
        Some(name) => Ok(Principal::User(String::from_utf8_lossy(name).into())),
        None if response == b"operator" => Ok(Principal::Operator),
        None => Err("the response names nobody".into()),
    }
}

fn certified(context: &Context) -> Outcome {
    let certificate = context.transport().certificate.as_ref().ok_or("the client presented no certificate")?;
    let name = certificate.login_name.as_deref().ok_or("the certificate lacks what ssl_cert_login_from asks for")?;
    match connections::user_to_log_in(context.core, name) {
        Some(_) => Ok(Principal::User(name.into())),
        None => Err(format!("the certificate names the user '{}', who does not exist", shown(name.as_bytes()))),
    }
}

fn check(context: &mut Context, name: String, secret: &[u8]) {
    let (transport, user) = (&mut *context.writer.transport, connections::user_to_log_in(context.core, &name).cloned());
    transport.pause = Some(Pause::Login);
    let login = Login { connection: transport.id, peer: transport.endpoints.peer, name, secret: secret.to_vec(), user };
    context.writer.hub.events.push_back(Event::Login(Box::new(login)));
}

/// For an outcome that takes no check. The protocol gets it like any other.
fn decide(context: &mut Context, outcome: Outcome) {
    context.writer.transport.pause = Some(Pause::Login);
    context.writer.hub.decided.push_back((context.writer.transport.id, outcome));
}

/// Opens the connection in the core, for whoever has logged in.
pub fn enter_vhost(context: &mut Context, vhost: &[u8]) -> Result<Caller, Refusal> {
    let transport = &*context.writer.transport;
    let who = transport.principal.as_ref().ok_or_else(|| forbidden("the client has not logged in"))?;
    connections::open(context.core, transport.id, who, vhost)
}

/// Stops reading from an open connection until [`Protocol::secret_updated`].
///
/// A login without a token has nothing that expires, so as in RabbitMQ its new secret is not looked at.
pub fn update_secret(context: &mut Context, secret: &[u8]) {
    match context.transport().principal.clone() {
        Some(Principal::Bearer(_)) => check(context, String::new(), secret),
        who => decide(context, who.ok_or_else(|| "the client has not logged in".into())),
    }
}

/// Gives the protocol the outcome that it waits for. `user` is for the log, and so must be a name that exists.
pub(crate) fn finish(protocol: &mut impl Protocol, context: &mut Context, outcome: Outcome, user: Option<&str>) {
    if context.transport().pause != Some(Pause::Login) {
        return;
    }
    context.writer.resume();
    if context.transport().principal.is_some() {
        let renewed = outcome.and_then(|who| renew(context, who));
        let refused = |why| forbidden(format!("New secret was refused: {why}"));
        return protocol.secret_updated(context, renewed.map_err(refused));
    }
    match outcome.and_then(|who| admit(context, who)) {
        Ok(name) => protocol.logged_in(context, Ok(name)),
        Err(why) => {
            tracing::warn!(connection = context.transport().name(), ?user, "refused a login: {why}");
            protocol.logged_in(context, Err(&why));
        }
    }
}

fn admit(context: &mut Context, who: Principal) -> Result<Option<Arc<str>>, String> {
    let (name, endpoints) = (who.name().cloned(), context.transport().endpoints);
    let is_too_far = |name| !connections::may_log_in_from(context.core, name, endpoints.peer.ip());
    if !endpoints.are_in_process() && name.as_deref().is_some_and(is_too_far) {
        return Err("this user can only connect from the broker's own host".into());
    }
    remember(context, who);
    Ok(name)
}

fn renew(context: &mut Context, who: Principal) -> Result<Caller, String> {
    let caller = connections::renew(context.core, context.writer.transport.id, &who).map_err(|it| it.text)?;
    remember(context, who);
    Ok(caller)
}

fn remember(context: &mut Context, who: Principal) {
    let (clock, transport) = (context.core.clock(), &mut *context.writer.transport);
    // Both clocks are cut to whole milliseconds, and the end must not come early.
    let left = |end: u64| Span(end.saturating_sub(clock.epoch_ms()).min(1 << 48) + 1);
    let end = who.token().and_then(|token| token.expires_epoch_ms);
    transport.token_ends = end.map_or(Moment::NEVER, |end| clock.now().after(left(end)));
    transport.principal = Some(who);
}

pub(crate) fn expire(protocol: &mut impl Protocol, context: &mut Context) {
    context.writer.transport.token_ends = Moment::NEVER;
    protocol.close(context, &Refusal { kind: RefusalKind::Expired, text: "credential expired".into() });
}
