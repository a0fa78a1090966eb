//! A publication as a protocol hands it over, and once it is read and authorized.

use duemq_fields::{Properties, TableBuf};
use duemq_state::{Editor, ExchangeDefinition, ExchangeId, Message};
use duemq_store::Key;

use crate::access::{Access, Caller, Resource, Right};
use crate::arrival::Arrival;
use crate::core::Core;
use crate::error::{Refusal, Result, refusal, refuse, shown};
use crate::history;
use crate::release::{schedule_hashes, stamp_schedule};
use crate::routing::{Address, check_routing_key};
use crate::timing::{Progress, ScheduleAction, Timing, is_instruction};

#[derive(Clone, Copy, Debug)]
pub struct Publication<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    /// As [`Properties::parse`] takes them.
    pub properties: &'a [u8],
    pub body: &'a [u8],
    pub mandatory: bool,
}

/// A publication that outlasts the buffer that it came in.
#[derive(Default)]
pub struct OwnedPublication {
    pub exchange: Vec<u8>,
    pub routing_key: Vec<u8>,
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
    pub mandatory: bool,
}

impl OwnedPublication {
    pub fn borrow(&self) -> Publication<'_> {
        let Self { exchange, routing_key, properties, body, mandatory } = self;
        Publication { exchange, routing_key, properties, body, mandatory: *mandatory }
    }
}

impl Publication<'_> {
    pub fn to_owned(self) -> OwnedPublication {
        let [exchange, routing_key, properties, body] = self.parts().map(Vec::from);
        OwnedPublication { exchange, routing_key, properties, body, mandatory: self.mandatory }
    }

    /// What it takes once it is owned.
    pub fn memory(&self) -> u64 {
        (size_of::<OwnedPublication>() + self.parts().iter().map(|part| part.len()).sum::<usize>()) as u64
    }

    fn parts(&self) -> [&[u8]; 4] {
        [self.exchange, self.routing_key, self.properties, self.body]
    }
}

#[inline]
pub fn check_body_size(core: &Core, size: u64) -> Result<()> {
    match core.config.limits.max_message_size {
        most if size > most => refuse!(Invalid, "message size {size} is larger than configured max size {most}"),
        _ => Ok(()),
    }
}

/// Finds an exchange that the caller may publish to, and that is not internal.
#[inline(always)]
fn entry<'a>(access: Access<'a>, name: &[u8]) -> Result<&'a ExchangeDefinition> {
    let definition = access.exchange(access.writable_exchange(name)?);
    if definition.internal {
        refuse!(Forbidden, "cannot publish to internal {}", access.describe(Resource::Exchange(name)));
    }
    Ok(definition)
}

/// Refuses an exchange that every publish of the caller's would be refused at.
pub fn check_exchange(core: &Core, caller: &Caller, name: &[u8]) -> Result<()> {
    entry(core.access(caller), name).map(drop)
}

pub(crate) fn clash(id: &str, routing_key: &[u8]) -> Refusal {
    let (id, key) = (shown(id.as_bytes()), shown(routing_key));
    refusal!(Invalid, "schedule id '{id}' is pending on the default exchange with another routing key than '{key}'")
}

pub(super) struct Request<'a> {
    pub message: Message<'a>,
    pub properties: Properties<'a>,
    pub mandatory: bool,
    pub exchange: ExchangeId,
    pub address: Address<'a>,
    pub timing: Timing<'a>,
    pub arrival: Arrival,
    /// The hashes of the schedule id and of the routing key.
    pub id: Option<(Key, u32)>,
    /// The hash of the group.
    pub group: Option<Key>,
    pub epoch_ms: u64,
}

impl<'a> Request<'a> {
    pub fn parse(core: &Core, caller: &Caller, publication: Publication<'a>) -> Result<Self> {
        Self::read(core, caller, publication, Properties::parse(publication.properties)?)
    }

    #[inline(always)]
    pub fn read(
        core: &Core,
        caller: &Caller,
        publication: Publication<'a>,
        properties: Properties<'a>,
    ) -> Result<Self> {
        let Publication { exchange: name, routing_key, properties: raw, body, mandatory } = publication;
        check_body_size(core, body.len() as u64)?;
        let (access, epoch_ms) = (core.access(caller), core.clock.epoch_ms());
        let definition = entry(access, name)?;
        let exchange = definition.id;
        if let Some(claimed) = properties.user_id {
            access.check_user_id(claimed)?;
        }
        let mut address = Address::read(routing_key, raw, properties.headers)?;
        for key in &address.keys {
            check_routing_key(key)?;
            access.authorize_topic(Right::Write, definition, key)?;
        }
        let has_bcc = address.has_bcc;
        let message = Message { exchange: name, routing_key, properties: raw, body, has_bcc, ..Message::default() };
        let timing = Timing::read(address.headers, epoch_ms, definition.delayed)?;
        let id = timing.id.as_deref().map(|id| schedule_hashes(core, id, routing_key));
        address.lot = id.map(|(id, _)| id.minor);
        let group = timing.group.as_deref().map(|group| core.state.secret_hash(group.as_bytes()));
        if timing.action == ScheduleAction::Once && !history::is_on(core) {
            refuse!(
                Invalid,
                "invalid x-schedule-mode 'once': it needs the history, and the setting schedule_history is 0"
            );
        }
        let arrival = Arrival::read(&message, &properties)?;
        Ok(Self { message, properties, mandatory, exchange, address, timing, arrival, id, group, epoch_ms })
    }

    /// For a schedule that goes on from where it was. One that a pause has made overdue goes on waiting.
    pub fn take_up(&mut self, core: &Core, progress: Progress) -> Result<()> {
        if progress.is_paused || core.catalog().exchanges()[&self.exchange].definition.is_paused {
            self.timing.hold_if_overdue(self.address.headers, self.epoch_ms);
        }
        self.timing.take_up(progress)
    }

    /// Whether it has a schedule id or a group.
    pub fn is_named(&self) -> bool {
        self.id.is_some() || self.group.is_some()
    }

    /// The message as it enters a queue without having been held.
    #[inline(always)]
    pub fn due_now<'m>(&'m self, editor: &'m mut Editor, table: &mut TableBuf) -> Message<'m> {
        if !self.timing.has_instructions {
            return self.message;
        }
        let schedule = self.timing.schedule();
        let properties = stamp_schedule(editor, table, &self.properties, schedule, self.epoch_ms, is_instruction);
        Message { properties, ..self.message }
    }
}
