//! From the protocol header to an open connection.

use std::net::IpAddr;

use duemq_store::BatchIndex;
use duemq_wire::{Method, PROTOCOL_HEADER, Table, TableBuf, Value};

use super::connection::{Pause, Phase, control};
use super::{Event, Login};
use crate::broker::Broker;
use crate::ids::ConnectionId;
use crate::refusal::{Result, refusal, refuse, shown};

const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];
const LEAST_FRAME_MAX: u32 = 4096;

/// The mechanism's name, the user and the password.
fn credentials<'a>(mechanism: &[u8], response: &'a [u8]) -> Result<(&'static str, &'a [u8], &'a [u8])> {
    let (name, fields) = match mechanism {
        b"PLAIN" => {
            let mut parts = response.splitn(3, |byte| *byte == 0).skip(1);
            ("PLAIN", parts.next().zip(parts.next()))
        }
        b"AMQPLAIN" => {
            let field = |name| Table::parse(response).ok()?.get(name)?.as_text();
            ("AMQPLAIN", field("LOGIN").zip(field("PASSWORD")))
        }
        other => refuse!(CommandInvalid, "unknown authentication mechanism '{}'; use PLAIN or AMQPLAIN", shown(other)),
    };
    let (user, password) =
        fields.ok_or_else(|| refusal!(AccessRefused, "the {name} response has no user name and password"))?;
    Ok((name, user, password))
}

/// The client's choice, where 0 leaves it to the broker.
fn negotiate<T: Copy + Ord + Default + std::fmt::Display>(name: &str, asked: T, offered: T) -> Result<T> {
    match (asked == T::default(), offered == T::default()) {
        (true, _) => Ok(offered),
        (false, false) if asked > offered => {
            refuse!(NotAllowed, "negotiated {name} = {asked} is higher than the maximum allowed value ({offered})")
        }
        _ => Ok(asked),
    }
}

impl Broker {
    /// Whether a user may log in from this address, given the right password.
    pub fn may_log_in_from(&self, user: &str, address: IpAddr) -> bool {
        address.to_canonical().is_loopback() || !self.config.loopback_users.iter().any(|name| name == user)
    }

    pub(super) fn greet(&mut self, id: ConnectionId, header: &[u8; 8]) {
        // The second is what clients of the 0-9 draft send, which RabbitMQ takes too.
        if *header != PROTOCOL_HEADER && header != b"AMQP\x01\x01\x00\x09" {
            let connection = self.sessions.connection(id).name();
            tracing::info!(
                connection,
                "closing a connection: it began with '{}', and DueMQ speaks only AMQP 0-9-1",
                header.escape_ascii()
            );
            self.end_session(id, Phase::Finished);
            return self.answer(id, BatchIndex::default(), |out, _| out.extend_from_slice(&PROTOCOL_HEADER));
        }
        let capabilities =
            CAPABILITIES.into_iter().fold(TableBuf::default(), |all, name| all.with(name, Value::Bool(true)));
        let properties = TableBuf::default()
            .with("capabilities", Value::Table(capabilities.as_table()))
            .with("cluster_name", Value::Text(self.config.cluster_name.as_bytes()))
            .with("product", Value::Text(self.config.product.as_bytes()))
            .with("version", Value::Text(self.config.version.as_bytes()))
            .with("platform", Value::Text(b"DueMQ (Rust)"))
            .with("duemq_version", Value::Text(env!("CARGO_PKG_VERSION").as_bytes()));
        self.sessions.connection(id).phase = Phase::AwaitingStartOk;
        let (server_properties, mechanisms, locales) = (properties.as_table(), b"PLAIN AMQPLAIN", b"en_US");
        self.say(
            control(id),
            Method::ConnectionStart { version_major: 0, version_minor: 9, server_properties, mechanisms, locales },
        );
    }

    /// A method on channel 0.
    pub(super) fn connection_method(&mut self, id: ConnectionId, method: Method) -> Result<()> {
        match (self.sessions.connection(id).phase, method) {
            (_, Method::ConnectionClose { .. }) => {
                self.end_session(id, Phase::Closed);
                // Once the client has its answer, its acknowledgements are on disk.
                let after = self.store.journal.latest();
                self.say_after(control(id), after, Method::ConnectionCloseOk);
            }
            (Phase::AwaitingCloseOk, Method::ConnectionCloseOk) => self.drop_connection(id),
            (Phase::AwaitingCloseOk, _) => {}
            (Phase::AwaitingStartOk, Method::ConnectionStartOk { client_properties, mechanism, response, .. }) => {
                self.start_login(id, client_properties, mechanism, response)?;
            }
            (Phase::AwaitingTuneOk, Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }) => {
                self.tune(id, channel_max, frame_max, heartbeat)?;
            }
            (Phase::AwaitingOpen, Method::ConnectionOpen { virtual_host }) => self.enter_vhost(id, virtual_host)?,
            (Phase::Running, Method::ConnectionBlocked { .. } | Method::ConnectionUnblocked) => {}
            (Phase::Running, Method::ConnectionUpdateSecret { .. }) => {
                self.say(control(id), Method::ConnectionUpdateSecretOk)
            }
            (_, other) if other.ids().0 == 10 => refuse!(CommandInvalid, "unexpected {} at this point", other.name()),
            (_, other) => refuse!(ChannelError, "{} cannot be sent on channel 0", other.name()),
        }
        Ok(())
    }

    fn start_login(&mut self, id: ConnectionId, properties: Table, mechanism: &[u8], response: &[u8]) -> Result<()> {
        let connection = self.sessions.connection(id);
        connection.client_properties = properties.into();
        if mechanism == b"EXTERNAL" && connection.endpoints.are_in_process() {
            connection.mechanism = "EXTERNAL";
            let user = match response.strip_prefix(b"user:") {
                Some(name) => Some(String::from_utf8_lossy(name).into()),
                None if response == b"operator" => None,
                None => refuse!(AccessRefused, "the EXTERNAL response names nobody"),
            };
            self.admit(id, user);
            return Ok(());
        }
        let (mechanism, name, password) = credentials(mechanism, response)?;
        let name = String::from_utf8_lossy(name).into_owned();
        connection.mechanism = mechanism;
        connection.phase = Phase::Authenticating;
        connection.pause = Some(Pause::Login);
        let (peer, user) = (connection.endpoints.peer, self.state.users.get(&name).cloned());
        let login = Login { connection: id, peer, name, password: password.to_vec(), user };
        self.sessions.events.push_back(Event::Login(Box::new(login)));
        Ok(())
    }

    /// The answer to an [`Event::Login`]: whether the password is the user's.
    pub fn logged_in(&mut self, login: &Login, password_matches: bool) {
        let id = login.connection;
        let Some(connection) = self.connection(id).filter(|connection| connection.phase == Phase::Authenticating)
        else {
            return;
        };
        // The user may have been changed while the password was checked.
        let hash = |user: Option<&std::sync::Arc<crate::User>>| user.map(|user| user.password_hash.clone());
        let is_valid = password_matches
            && login.user.is_some()
            && hash(login.user.as_ref()) == hash(self.state.users.get(&login.name));
        if !is_valid || !self.may_log_in_from(&login.name, login.peer.ip()) {
            let why = if is_valid {
                "this user can only connect from the broker's own host"
            } else {
                "wrong user name or password"
            };
            let refusal = refusal!(
                AccessRefused,
                "Login was refused using authentication mechanism {}: {why}",
                connection.mechanism
            );
            tracing::warn!(connection = connection.name(), user = ?login.user.as_ref().map(|user| &user.name), "refused a login: {why}");
            return match connection.understands("authentication_failure_close") {
                true => self.close_connection(id, &refusal),
                false => self.drop_connection(id),
            };
        }
        self.sessions.connection(id).pause = None;
        self.sessions.events.push_back(Event::Resume(id));
        self.admit(id, Some(login.name.as_str().into()));
    }

    /// `None` is the operator.
    fn admit(&mut self, id: ConnectionId, user: Option<std::sync::Arc<str>>) {
        let connection = self.sessions.connection(id);
        connection.caller.user = user;
        connection.phase = Phase::AwaitingTuneOk;
        let crate::Limits { channel_max, frame_max, heartbeat, .. } = self.config.limits;
        self.say(control(id), Method::ConnectionTune { channel_max, frame_max, heartbeat });
    }

    fn tune(&mut self, id: ConnectionId, channel_max: u16, frame_max: u32, heartbeat: u16) -> Result<()> {
        let frame_max = negotiate("frame_max", frame_max, self.config.limits.frame_max)?;
        if frame_max < LEAST_FRAME_MAX {
            refuse!(
                NotAllowed,
                "negotiated frame_max = {frame_max} is lower than the minimum allowed value ({LEAST_FRAME_MAX})"
            );
        }
        let channel_max = negotiate("channel_max", channel_max, self.config.limits.channel_max)?;
        let connection = self.sessions.connection(id);
        (connection.frame_max, connection.channel_max, connection.heartbeat) = (frame_max, channel_max, heartbeat);
        connection.phase = Phase::AwaitingOpen;
        Ok(())
    }

    fn enter_vhost(&mut self, id: ConnectionId, name: &[u8]) -> Result<()> {
        let connection = self.sessions.connection(id);
        let Some(vhost) = str::from_utf8(name).ok().and_then(|name| self.state.vhost_named(name)) else {
            refuse!(NotAllowed, "vhost {} not found", shown(name));
        };
        let user = connection.caller.user.as_deref();
        if let Some(user) = user.filter(|user| !vhost.permissions.contains_key(*user)) {
            refuse!(NotAllowed, "access to vhost '{}' refused for user '{}'", shown(name), shown(user.as_bytes()));
        }
        tracing::debug!(connection = connection.name(), ?user, vhost = ?vhost.definition.name, "opened a connection");
        connection.caller.vhost = vhost.definition.id;
        connection.phase = Phase::Running;
        self.schedule_heartbeat(id);
        self.say(control(id), Method::ConnectionOpenOk);
        Ok(())
    }
}
