//! The stored form of timers, their indexes and their history. What few schedules use comes last, and is left out
//! where it is not used.

use duemq_store::LaneId;

use super::codec::{Input, Stored, stored_enum, stored_struct};
use crate::held::{Cancellation, Cancellations, HeldCounters, Member, Names, Pending, Selection, Timer, Track};
use crate::history::{Event, EventKind, Period, Periods};
use crate::message::{Repeat, Schedule, Series};

stored_enum!(Repeat<'a> { 0 => Every { period }, 1 => Cron { expression, zone } });
stored_enum!(EventKind { 0 => Released {}, 1 => Cancelled {}, 2 => Replaced {}, 3 => Moved {}, 4 => Undeliverable {} });

stored_struct!(Series { sent, count, until, offset });
stored_struct!(Member<'a> { hash, timer, stored, id, routing_key });
stored_struct!(Selection { group, delays, dates });
stored_struct!(Cancellation { id, at, user });
stored_struct!(Event<'a> { kind, at, due, user, routing_key });
stored_struct!(Period { lane, events, earliest, latest });

impl Stored<'_> for Timer {
    #[inline(always)]
    fn put(&self, out: &mut Vec<u8>) {
        (self.track().index() as u8, self.key).put(out);
    }

    #[inline]
    fn take(input: &mut Input) -> Option<Self> {
        Some(Track::ALL.get(usize::from(input.take::<u8>()?))?.timer(input.take()?))
    }
}

/// The number of hashes, then those.
impl Stored<'_> for Option<Names> {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        match *self {
            None => out.push(0),
            Some(Names { id, group: None }) => (1u8, id).put(out),
            Some(Names { id, group: Some(group) }) => (2u8, (id, group)).put(out),
        }
    }

    fn take(input: &mut Input) -> Option<Self> {
        match input.take::<u8>()? {
            0 => Some(None),
            1 => Some(Some(Names { id: input.take()?, group: None })),
            2 => Some(Some(Names { id: input.take()?, group: Some(input.take()?) })),
            _ => None,
        }
    }
}

impl<'a> Stored<'a> for Schedule<'a> {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        (self.id, self.repeat).put(out);
        if self.group.is_some() || self.series != Series::default() {
            (self.group, self.series).put(out);
        }
    }

    #[inline]
    fn take(input: &mut Input<'a>) -> Option<Self> {
        let ((id, repeat), (group, series)) = (input.take()?, input.take_if_any()?);
        Some(Self { id, repeat, group, series })
    }
}

impl Stored<'_> for Pending {
    #[inline]
    fn put(&self, out: &mut Vec<u8>) {
        (self.timer, (self.stored, self.routing_key_hash)).put(out);
        if self.group.is_some() {
            self.group.put(out);
        }
    }

    #[inline]
    fn take(input: &mut Input) -> Option<Self> {
        let (timer, (stored, routing_key_hash)) = input.take()?;
        Some(Self { timer, stored, routing_key_hash, group: input.take_if_any()? })
    }
}

impl Stored<'_> for Cancellations {
    fn put(&self, out: &mut Vec<u8>) {
        Vec::from_iter(self.iter().cloned()).put(out);
    }

    fn take(input: &mut Input) -> Option<Self> {
        let mut all = Self::default();
        input.list(|input| input.take().map(|it| all.add(it))).map(|_| all)
    }
}

impl Stored<'_> for Periods {
    fn put(&self, out: &mut Vec<u8>) {
        (Vec::from(self.all.clone()), (self.is_open, (self.forgotten_until, self.events))).put(out);
    }

    fn take(input: &mut Input) -> Option<Self> {
        let (all, (is_open, (forgotten_until, events))): (Vec<_>, _) = input.take()?;
        Some(Self { all: all.into(), is_open, forgotten_until, events })
    }
}

pub(crate) struct HeldImage {
    pub counters: HeldCounters,
    pub delays: LaneId,
    pub dates: LaneId,
    pub ids: LaneId,
    pub paused: Option<(LaneId, LaneId)>,
    pub groups: Option<LaneId>,
    pub cancellations: Cancellations,
}

impl HeldImage {
    pub fn new(counters: HeldCounters, delays: LaneId, dates: LaneId, ids: LaneId) -> Self {
        Self { counters, delays, dates, ids, paused: None, groups: None, cancellations: Cancellations::default() }
    }

    /// All that format 1 has.
    pub(super) fn take_first_part(input: &mut Input) -> Option<Self> {
        let mut it = HeldCounters { next_serial: input.take()?, ..HeldCounters::default() };
        ((it.counts[0], it.counts[1]), (it.stored[0], it.stored[1])) = input.take()?;
        it.with_id = input.take()?;
        Some(Self::new(it, input.take()?, input.take()?, input.take()?))
    }
}

impl Stored<'_> for HeldImage {
    fn put(&self, out: &mut Vec<u8>) {
        let HeldCounters { next_serial, counts, stored, with_id, with_group, cancelled } = self.counters;
        [next_serial, counts[0], counts[1], stored[0], stored[1], with_id].iter().for_each(|number| number.put(out));
        (self.delays, (self.dates, self.ids)).put(out);
        if self.paused.is_some() || self.groups.is_some() || !self.cancellations.is_empty() {
            [counts[2], counts[3], stored[2], stored[3], with_group, cancelled].iter().for_each(|it| it.put(out));
            (self.paused, self.groups).put(out);
            self.cancellations.put(out);
        }
    }

    fn take(input: &mut Input) -> Option<Self> {
        let mut image = Self::take_first_part(input)?;
        if !input.rest.is_empty() {
            let it = &mut image.counters;
            ((it.counts[2], it.counts[3]), (it.stored[2], it.stored[3])) = input.take()?;
            (it.with_group, it.cancelled) = input.take()?;
            ((image.paused, image.groups), image.cancellations) = input.take()?;
        }
        Some(image)
    }
}
