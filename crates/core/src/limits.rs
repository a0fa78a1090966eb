//! Limits by vhost and by user, and the counts that they are held against.
//!
//! As in RabbitMQ, a vhost's limits are one of its parameters, and a user's are a part of the user. A limit refuses
//! only what is new: lowering it closes and deletes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use duemq_pattern::Pattern;
use duemq_state::{IdMap, LimitValues, Parameter, UNDELIVERABLE_QUEUE, Vhost, VhostId};

use crate::config::Config;
use crate::core::Core;
use crate::error::{Result, refuse, shown};

/// The component and the name of the parameter with a vhost's limits.
pub const COMPONENT: &str = "vhost-limits";
pub const PARAMETER: &str = "limits";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Connections,
    Channels,
    Queues,
    /// In all of a vhost's exchanges together. It is DueMQ's own.
    HeldMessages,
}

impl Limit {
    pub const OF_VHOST: &[Self] = &[Self::Connections, Self::Queues, Self::HeldMessages];
    pub const OF_USER: &[Self] = &[Self::Connections, Self::Channels];

    pub fn name(self) -> &'static str {
        match self {
            Self::Connections => "max-connections",
            Self::Channels => "max-channels",
            Self::Queues => "max-queues",
            Self::HeldMessages => "max-held-messages",
        }
    }

    /// The one of the `known` that has this name.
    pub fn named(name: &str, known: &[Self]) -> Result<Self> {
        let Some(limit) = known.iter().find(|limit| limit.name() == name) else {
            let names: Vec<_> = known.iter().map(|limit| limit.name()).collect();
            refuse!(
                Invalid,
                "'{}' is not a recognised limit; expected one of {}",
                name.escape_debug(),
                names.join(", ")
            );
        };
        Ok(*limit)
    }

    /// `None` if it limits nothing.
    pub fn value_in(self, values: &LimitValues) -> Option<u64> {
        values.get(self.name()).and_then(|value| u64::try_from(*value).ok())
    }
}

/// The limits that a new vhost gets if the pattern matches its name.
#[derive(Clone, Debug)]
pub struct DefaultLimits {
    pub pattern: Pattern,
    pub values: LimitValues,
}

/// Those of the first pattern that matches.
pub fn defaults_for<'c>(config: &'c Config, vhost: &str) -> Option<&'c LimitValues> {
    let matching = config.default_vhost_limits.iter().find(|it| it.pattern.matches(vhost));
    matching.map(|it| &it.values).filter(|values| !values.is_empty())
}

/// The parameter that gives a vhost these limits.
pub fn parameter(vhost: VhostId, values: &LimitValues, user: Option<&str>) -> Parameter {
    let json = serde_json::Value::from_iter(values.clone()).to_string();
    Parameter {
        vhost: Some(vhost),
        component: COMPONENT.into(),
        name: PARAMETER.into(),
        json,
        user: user.map(Into::into),
    }
}

fn is_parameter(parameter: &Parameter) -> bool {
    parameter.component == COMPONENT && parameter.name == PARAMETER
}

/// `None` if it has none.
pub fn of_vhost(core: &Core, vhost: VhostId) -> Option<&LimitValues> {
    core.usage.limited.get(&vhost).map(|it| &it.values)
}

/// The queues that count against a vhost's limit. The broker makes the undeliverable one whatever the limit.
pub fn queue_count(vhost: &Vhost) -> u64 {
    (vhost.queues.len() - usize::from(vhost.queues.contains_key(UNDELIVERABLE_QUEUE.as_bytes()))) as u64
}

struct LimitedVhost {
    values: LimitValues,
    /// How many messages it held when they were last counted, and how many the broker had taken to hold by then.
    counted: Option<(u64, u64)>,
}

#[derive(Clone, Copy, Default)]
struct UserCounts {
    connections: u64,
    channels: u64,
}

/// What each vhost and user has open, and the limits of the vhosts that have any.
#[derive(Default)]
pub(crate) struct Usage {
    limited: IdMap<VhostId, LimitedVhost>,
    connections: IdMap<VhostId, u64>,
    /// Those who have a connection.
    users: BTreeMap<Arc<str>, UserCounts>,
}

impl Usage {
    /// To be called for each parameter that is set or cleared.
    pub fn follow(&mut self, parameter: &Parameter, is_set: bool) {
        let Some(vhost) = parameter.vhost.filter(|_| is_parameter(parameter)) else { return };
        match serde_json::from_str::<LimitValues>(&parameter.json) {
            Ok(values) if is_set && !values.is_empty() => {
                self.limited.insert(vhost, LimitedVhost { values, counted: None });
            }
            _ => _ = self.limited.remove(&vhost),
        }
    }

    pub fn add_connection(&mut self, vhost: VhostId, user: Option<&Arc<str>>) {
        *self.connections.entry(vhost).or_default() += 1;
        if let Some(user) = user {
            self.users.entry(user.clone()).or_default().connections += 1;
        }
    }

    /// Its channels must be closed.
    pub fn remove_connection(&mut self, vhost: VhostId, user: Option<&str>) {
        let in_vhost = self.connections.get_mut(&vhost).expect("the connection was counted");
        *in_vhost -= 1;
        if *in_vhost == 0 {
            self.connections.remove(&vhost);
        }
        let Some(user) = user else { return };
        let counts = self.of_user(user);
        counts.connections -= 1;
        if counts.connections == 0 {
            self.users.remove(user);
        }
    }

    pub fn add_channel(&mut self, user: &str) {
        self.of_user(user).channels += 1;
    }

    pub fn remove_channels(&mut self, user: &str, count: u64) {
        self.of_user(user).channels -= count;
    }

    fn of_user(&mut self, user: &str) -> &mut UserCounts {
        self.users.get_mut(user).expect("the user has a connection")
    }
}

fn vhost_limit(core: &Core, vhost: VhostId, limit: Limit) -> Option<u64> {
    limit.value_in(of_vhost(core, vhost)?)
}

/// The user's limit, if so many are open already.
fn reached_by(core: &Core, user: &str, limit: Limit, open: fn(&UserCounts) -> u64) -> Option<u64> {
    let most = limit.value_in(&core.catalog().users().get(user)?.limits)?;
    (core.usage.users.get(user).map_or(0, open) >= most).then_some(most)
}

pub(crate) fn check_connection(core: &Core, vhost: &Vhost, user: Option<&str>) -> Result<()> {
    let (id, name) = (vhost.definition.id, shown(user.unwrap_or_default().as_bytes()));
    let open = || core.usage.connections.get(&id).copied().unwrap_or(0);
    if let Some(most) = vhost_limit(core, id, Limit::Connections).filter(|most| open() >= *most) {
        let vhost = shown(vhost.definition.name.as_bytes());
        refuse!(Exhausted, "access to vhost '{vhost}' refused for user '{name}': connection limit ({most}) is reached");
    }
    match user.and_then(|user| reached_by(core, user, Limit::Connections, |it| it.connections)) {
        Some(most) => {
            refuse!(Exhausted, "connection refused for user '{name}': user connection limit ({most}) is reached")
        }
        None => Ok(()),
    }
}

pub(crate) fn check_channel(core: &Core, user: &str) -> Result<()> {
    let Some(most) = reached_by(core, user, Limit::Channels, |it| it.channels) else { return Ok(()) };
    let user = shown(user.as_bytes());
    refuse!(
        Exhausted,
        "number of channels opened for user '{user}' has reached the maximum allowed user limit of ({most})"
    )
}

pub fn check_queue(core: &Core, vhost: &Vhost, queue: &[u8]) -> Result<()> {
    let reached = vhost_limit(core, vhost.definition.id, Limit::Queues).filter(|most| queue_count(vhost) >= *most);
    let Some(most) = reached else { return Ok(()) };
    let (queue, vhost) = (shown(queue), shown(vhost.definition.name.as_bytes()));
    refuse!(Invalid, "cannot declare queue '{queue}': queue limit in vhost '{vhost}' ({most}) is reached")
}

/// Refuses a publisher who would have the vhost hold so many `more` messages.
#[inline]
pub(crate) fn check_held(core: &mut Core, vhost: VhostId, more: i64) -> Result<()> {
    if more > 0 && !core.usage.limited.is_empty() { check_room(core, vhost, more.unsigned_abs()) } else { Ok(()) }
}

/// The exchanges are counted only when all that the broker took since the last count could have filled the vhost.
fn check_room(core: &mut Core, id: VhostId, more: u64) -> Result<()> {
    let Core { usage, state, statistics, work, .. } = core;
    let Some(LimitedVhost { values, counted }) = usage.limited.get_mut(&id) else { return Ok(()) };
    let Some(most) = Limit::HeldMessages.value_in(values) else { return Ok(()) };
    if counted.is_some_and(|(held, taken)| held + (statistics.held - taken) + more <= most) {
        return Ok(());
    }
    let vhost = &state.catalog().vhosts()[&id];
    let held = vhost.exchanges.values().map(|exchange| state.held_count(*exchange)).sum();
    *counted = Some((held, statistics.held));
    *work += vhost.exchanges.len() as u64 / 8;
    if held + more > most {
        let vhost = shown(vhost.definition.name.as_bytes());
        refuse!(Invalid, "cannot hold the message: limit of held messages in vhost '{vhost}' ({most}) is reached");
    }
    Ok(())
}
