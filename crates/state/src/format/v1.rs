//! Reads what only format 1 wrote: definitions as fields in a fixed order, and all of the state in one piece.

use std::sync::Arc;

use duemq_store::{LaneId, Object, StoreError};

use super::codec::Input;
use super::objects::{BacklogImage, Globals, Image, PAGE_LEN};
use super::schedules::HeldImage;
use crate::backlog::{LevelCounters, Unsettled};
use crate::definition::{
    Binding, Definition, ExchangeDefinition, Parameter, Permission, Policy, QueueDefinition, TopicPermission, User,
    VhostDefinition,
};
use crate::ids::{QueueId, VhostId};
use crate::record::{Record, Target};

const DEFINE: u8 = 6;
const REMOVE: u8 = 7;
/// A definition of this kind followed that of each vhost that must not be deleted.
const PROTECTION: u8 = 9;

/// Reads these fields of a struct in turn.
macro_rules! fields {
    ($input:ident, $name:ident { $($field:ident),* $(; $($absent:ident),*)? }) => {
        $name { $($field: $input.take()?,)* $($($absent: Default::default()),*)? }
    };
}

pub(super) fn record(number: u8, input: &mut Input) -> Option<Record> {
    match number {
        DEFINE => definition(input, &[DEFINE, PROTECTION]).map(|definition| Record::Define { definition }),
        REMOVE => definition(input, &[DEFINE, PROTECTION]).map(|definition| Record::Remove { definition }),
        _ => None,
    }
}

pub(super) fn target(number: u8, input: &mut Input) -> Option<Target> {
    (number == 0).then_some(())?;
    Some(Target::Queue { queue: input.take()?, priority: input.take()?, deadline: input.take()?, copies: false })
}

/// `protection` is how the protection of a vhost starts, which is taken with the vhost.
fn definition(input: &mut Input, protection: &[u8]) -> Option<Definition> {
    Some(match input.take::<u8>()? {
        0 => {
            let mut vhost = fields!(input, VhostDefinition { id, name, description, tags, default_queue_kind; is_protected_from_deletion });
            if let Some(rest) = input.rest.strip_prefix(protection) {
                input.rest = rest;
                vhost.is_protected_from_deletion = input.take::<VhostId>()? == vhost.id;
            }
            Definition::Vhost(Arc::new(vhost))
        }
        1 => Definition::Exchange(Arc::new(exchange(input)?)),
        2 => Definition::Queue(Arc::new(queue(input)?)),
        3 => binding(input)?,
        4 => Definition::Policy(Arc::new(fields!(
            input,
            Policy { vhost, name, operator, pattern, apply_to, priority, definition }
        ))),
        5 => Definition::User(Arc::new(fields!(input, User { name, password_hash, hashing_algorithm, tags; limits }))),
        6 => Definition::Permission(Arc::new(fields!(input, Permission { vhost, user, configure, write, read }))),
        7 => Definition::TopicPermission(Arc::new(fields!(
            input,
            TopicPermission { vhost, user, exchange, write, read }
        ))),
        8 => Definition::Parameter(Arc::new(fields!(input, Parameter { vhost, component, name, json, user }))),
        _ => return None,
    })
}

fn exchange(input: &mut Input) -> Option<ExchangeDefinition> {
    Some(
        fields!(input, ExchangeDefinition { id, vhost, name, kind, delayed, durable, auto_delete, internal, arguments; was_bound, is_paused, resumed }),
    )
}

fn queue(input: &mut Input) -> Option<QueueDefinition> {
    Some(
        fields!(input, QueueDefinition { id, vhost, name, kind, durable, exclusive, auto_delete, arguments; is_paused }),
    )
}

fn binding(input: &mut Input) -> Option<Definition> {
    Some(Definition::Binding(Arc::new(fields!(input, Binding { source, destination, routing_key, arguments }))))
}

fn defined(definition: Definition) -> Image {
    Image::Definition { definition, is_removed: false }
}

pub(crate) fn upgrade_state(state: &[u8]) -> Result<Vec<Object>, StoreError> {
    let (mut input, mut images) = (Input { rest: state, owner: None }, Vec::new());
    match snapshot(&mut input, &mut images).filter(|()| input.rest.is_empty()) {
        Some(()) => Ok(images.iter().map(Image::object).collect()),
        None => Err(StoreError::damaged("manifest", "its state is not of format 1")),
    }
}

fn snapshot(input: &mut Input, images: &mut Vec<Image>) -> Option<()> {
    let mut globals = Globals { last_id: input.take()?, clock: input.take()?, secret: input.take()?, next_serial: 0 };
    let mut left = input.take::<u64>()?;
    while left > 0 {
        // What follows the last one is no definition, whatever its first byte.
        let definition = definition(input, if left > 1 { &[PROTECTION] } else { &[0xff; 11] })?;
        left -= 1 + u64::from(matches!(&definition, Definition::Vhost(it) if it.is_protected_from_deletion));
        images.push(defined(definition));
    }
    input.list(|input| {
        let (exchange, bindings) = (exchange(input)?, input.list(binding)?);
        let (id, was_bound) = (exchange.id, input.take()?);
        let held = if input.take()? { Some(HeldImage::take_first_part(input)?) } else { None };
        globals.next_serial = held.as_ref().map_or(0, |held| held.counters.next_serial).max(globals.next_serial);
        images.push(defined(Definition::Exchange(Arc::new(ExchangeDefinition { was_bound, ..exchange }))));
        images.extend(bindings.into_iter().map(defined));
        images.extend(held.map(|held| Image::Held(id, Some(held))));
        Some(())
    })?;
    input.list(|input| {
        let queue = queue(input)?;
        if input.take()? {
            backlog(input, queue.id, images)?;
        }
        images.push(defined(Definition::Queue(Arc::new(queue))));
        Some(())
    })?;
    images.push(Image::Globals(globals));
    Some(())
}

fn backlog(input: &mut Input, queue: QueueId, images: &mut Vec<Image>) -> Option<()> {
    let counts = input.take()?;
    let levels = input.list(|input| {
        let level: (LevelCounters, LaneId) = input.take()?;
        let unsettled: Vec<(u64, Unsettled)> = input.take()?;
        for page in unsettled.chunk_by(|first, second| first.0 / PAGE_LEN == second.0 / PAGE_LEN) {
            let (priority, deliveries) = (level.0.priority, page.to_vec());
            images.push(Image::Unsettled { queue, priority, page: page[0].0 / PAGE_LEN, deliveries });
        }
        Some(level)
    })?;
    let image = BacklogImage {
        counts,
        levels,
        expiries: Some(input.take()?),
        dead_letters: input.take()?,
        arrivals: Vec::new(),
    };
    images.push(Image::Backlog(queue, Some(image)));
    Some(())
}
