//! Recovery and salvage each have their own reading of the records. On a whole folder they must find the same.

use std::sync::Arc;

use bytes::Bytes;
use duemq_state::{
    Attempts, Catalog, DeathReason, DeliveryState, ExchangeId, Moment, Position, QueueId, Remains, Saved, State,
    Target, Track,
};
use duemq_store::{Cold, Entry, Key, LogOwner, Sizes};

use crate::disk::Disk;
use crate::node::SALT;

#[derive(Debug, PartialEq)]
enum Place {
    Queue { priority: u8, deadline: Moment, state: Option<(DeliveryState, u32, u32)>, is_offered: bool },
    DeadLetters(DeathReason),
    Held(usize, Key),
}

type Listing = Vec<(Place, Bytes)>;

fn in_queue(priority: u8, deadline: Moment, state: Option<(DeliveryState, Attempts)>, is_offered: bool) -> Place {
    let state = state.map(|(state, Attempts { returns, failures })| (state, returns, failures));
    Place::Queue { priority, deadline, state, is_offered }
}

/// A difference is a panic.
pub fn compare_with_recovery(disk: &Disk, sizes: Sizes) {
    let remains = Remains::read(disk).expect("the folder is whole");
    let (mut state, _) = State::open(Arc::new(disk.copy()), sizes, SALT, LogOwner::Store).expect("the folder is whole");
    let findings = remains.findings();
    // A crash between the first two renames leaves the folder without that.
    let is_whole = findings.damage.iter().all(|damage| damage.file == "manifest-copy") && !findings.has_log_gap;
    assert!(is_whole && findings.homeless + findings.dropped_definitions == 0, "salvage finds {findings:?}");
    assert_eq!(definitions(remains.catalog()), definitions(state.catalog()), "salvage differs from recovery");
    assert_eq!(remains.last_id(), state.last_id(), "salvage differs from recovery");

    let catalog = state.catalog();
    let queues = catalog.queues().iter().filter(|(_, it)| it.definition.survives_restart()).map(|(id, _)| *id);
    let (queues, exchanges) = (Vec::from_iter(queues), Vec::from_iter(catalog.exchanges().keys().copied()));
    let held = Vec::from_iter(exchanges.into_iter().map(|id| (id.0, held(&state, id))));
    for (owner, recovered) in queues.into_iter().map(|id| (id.0, queued(&mut state, id))).chain(held) {
        assert_eq!(salvaged(&remains, owner), recovered, "salvage differs from recovery");
    }
}

fn definitions(catalog: &Catalog) -> Vec<String> {
    let mut all = Vec::from_iter(catalog.definitions().iter().map(|definition| format!("{definition:?}")));
    all.sort();
    all
}

fn salvaged(remains: &Remains, owner: u64) -> Listing {
    let mut listing = Listing::new();
    let mut save = |Saved { target, message, state, may_have_been_delivered, is_doubtful }| {
        assert!(!is_doubtful, "salvage doubts a message");
        let place = match target {
            Target::Queue { priority, deadline, .. } => {
                in_queue(priority, deadline.unwrap_or(Moment::NEVER), state, may_have_been_delivered)
            }
            Target::DeadLetters { reason, .. } => Place::DeadLetters(reason),
            Target::Held { timer, .. } => Place::Held(timer.track().index(), timer.key),
        };
        listing.push((place, message));
        Ok(())
    };
    if remains.owners().any(|id| id == owner) {
        assert_eq!(remains.visit(owner, &mut save).expect("nothing fails"), 0, "salvage misses messages");
    }
    listing.sort_by_key(|(place, _)| if let Place::Held(track, key) = place { Some((*track, *key)) } else { None });
    listing
}

fn held(state: &State, exchange: ExchangeId) -> Listing {
    let cancellations = &state.held(exchange).map(|held| held.cancellations().clone()).unwrap_or_default();
    let on = |track: Track| {
        let entries = state.scan_timers(exchange, track, Key::MIN, usize::MAX).into_iter().flatten();
        let timers = entries.map(|entry| entry.expect("the runs are intact")).filter(|entry| !entry.is_tombstone());
        let pending = timers.filter(move |it| !cancellations.cover(state.secret(), track.timer(it.key), &it.value));
        pending.map(move |Entry { key, value, .. }| (Place::Held(track.index(), key), value))
    };
    Track::ALL.into_iter().flat_map(on).collect()
}

fn wait_for<T>(state: &mut State, read: impl Fn(&mut State) -> Result<T, Cold>) -> T {
    loop {
        match read(state) {
            Ok(found) => return found,
            Err(_) => state.read_here(),
        }
    }
}

fn queued(state: &mut State, queue: QueueId) -> Listing {
    let ready = state.scan_backlog(queue, None, usize::MAX).map(|it| it.expect("the runs are intact"));
    let fresh = ready.filter(|it| it.attempts.is_none()).map(|it| (it.position, it.deadline, None, it.stored));
    let mut messages: Vec<(Position, _, _, _)> = fresh.collect();
    for (position, it) in Vec::from_iter(state.backlog(queue).all_unsettled().map(|(position, it)| (position, *it))) {
        let stored = wait_for(state, |state| state.read_backlog(queue).stored(position));
        messages.push((position, it.deadline, Some((it.state, it.attempts)), stored));
    }
    messages.sort_by_key(|(position, ..)| *position);
    let mut listing = Listing::from_iter(messages.into_iter().map(|(at, deadline, unsettled, stored)| {
        let is_offered = at.sequence() < state.backlog(queue).counters(at.priority()).offered;
        (in_queue(at.priority(), deadline, unsettled, is_offered), stored)
    }));
    let mut from = Key::MIN;
    while let Some(entry) = wait_for(state, |state| state.read_backlog(queue).dead_letter_from(from)) {
        from = entry.key.next();
        listing.extend((!entry.is_tombstone()).then(|| (Place::DeadLetters(DeathReason::of(entry.key)), entry.value)));
    }
    listing
}
