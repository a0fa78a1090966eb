//! Counts held messages by due time, in slices.
//!
//! A lane tells how many entries it has between two keys without reading them. But it also has those that are
//! cancelled and not swept yet. So a cancelled range of due times is read, and a cancelled group is taken off.

use std::collections::BTreeMap;

use duemq_state::{CancellationId, Cancellations, ExchangeId, GroupScan, Held, Secret, Timer, TimerClock};
use duemq_store::{Census, Key, Scan, StoreError};

use crate::core::Core;
use crate::schedule_page::key_at;

/// After so many entries, the rest of a cancelled range counts as empty. That leaves out what was put there since.
const MOST_READ: usize = 250_000;
const BYTES_WORTH_AN_ENTRY: usize = 256;

/// Some keys of one lane, as they were at one moment.
enum Part {
    Unread(Census),
    /// It ends before `end`. What was put there after the cancellation counts.
    InCancelledRange {
        scan: Scan,
        clock: TimerClock,
        end: Key,
        cancellations: Cancellations,
    },
}

/// The cancelled groups of one exchange. Their sweeps go on while the parts are taken.
struct CancelledGroups {
    cancellations: Cancellations,
    /// As they were before the first of the parts.
    members: Vec<(CancellationId, GroupScan)>,
    /// Those that were counted unread, by their first key. Each has its end, and how far each sweep had got.
    parts: BTreeMap<(TimerClock, Key), (Key, Vec<u64>)>,
}

impl CancelledGroups {
    fn new(core: &Core, exchange: ExchangeId, cancellations: &Cancellations) -> Self {
        let members = cancellations.iter().filter_map(|it| {
            let from = core.cancelling.swept_below(exchange, it.id);
            Some((it.id, core.state.scan_group(exchange, it.id.0.group?, from)?))
        });
        Self { cancellations: cancellations.clone(), members: members.collect(), parts: BTreeMap::new() }
    }

    fn note_part(&mut self, core: &Core, exchange: ExchangeId, clock: TimerClock, from: Key, end: Key) {
        let goes_on = |id| core.state.held(exchange).is_some_and(|held| held.cancellations().contains(id));
        let swept = |id| if goes_on(id) { core.cancelling.swept_below(exchange, *id) } else { u64::MAX };
        self.parts.insert((clock, from), (end, self.members.iter().map(|(id, _)| swept(id)).collect()));
    }

    /// Tells each timer that a part has counted although it is cancelled.
    fn find_counted(self, mut found: impl FnMut(Timer)) -> Result<(), StoreError> {
        for (at, (id, members)) in self.members.into_iter().enumerate() {
            for member in members {
                let (timer, _) = member?;
                let part = self.parts.range((timer.clock, Key::MIN)..=(timer.clock, timer.key)).next_back();
                let was_there = part.is_some_and(|(_, (end, swept))| timer.key < *end && timer.key.minor >= swept[at]);
                let first = self.cancellations.covering(timer, id.0.group);
                if was_there && !timer.is_paused && first.is_some_and(|first| first.id == id) {
                    found(timer);
                }
            }
        }
        Ok(())
    }
}

/// Call [`Self::copy_slice`] on the broker's thread and [`Self::count_slice`] on one that may wait for the disk, in
/// turn, until it [is done](Self::is_done).
pub struct ScheduleCensus {
    pub counts: Vec<u64>,
    /// On each clock.
    bounds: [Vec<Key>; 2],
    /// Each with where to go on.
    left: Vec<(ExchangeId, TimerClock, Key)>,
    slice: Vec<Part>,
    groups: BTreeMap<ExchangeId, CancelledGroups>,
    secret: Secret,
    read: usize,
}

impl ScheduleCensus {
    pub(crate) fn new(core: &Core, exchanges: impl IntoIterator<Item = ExchangeId>, bounds: &[u64]) -> Self {
        Self {
            counts: vec![0; bounds.len().saturating_sub(1)],
            bounds: TimerClock::BOTH.map(|on| bounds.iter().map(|bound| key_at(&core.clock, on, *bound)).collect()),
            left: exchanges.into_iter().flat_map(|id| TimerClock::BOTH.map(|on| (id, on, Key::MIN))).collect(),
            slice: Vec::new(),
            groups: BTreeMap::new(),
            secret: *core.state.secret(),
            read: 0,
        }
    }

    pub fn is_done(&self) -> bool {
        self.left.is_empty() && self.slice.is_empty() && self.groups.is_empty()
    }

    pub fn copy_slice(&mut self, core: &Core) {
        let mut cost = 0;
        while cost < Census::MOST_IN_MEMORY
            && let Some((id, on, from)) = self.left.pop()
        {
            let held = core.state.held(id).filter(|held| held.has_any(on.running()) && held.count() > 0);
            cost += 1 + held.and_then(|held| self.copy_part(core, id, held, on, from)).unwrap_or(0);
        }
    }

    /// Gives its cost, unless nothing is left between the bounds.
    fn copy_part(&mut self, core: &Core, id: ExchangeId, held: &Held, clock: TimerClock, from: Key) -> Option<usize> {
        let (bounds, cancellations) = (&self.bounds[clock as usize], held.cancellations());
        let last = *bounds.last()?;
        let from = Some(from.max(bounds[0])).filter(|from| *from < last)?;
        let ranges = || cancellations.iter().filter(|it| it.id.0.group.is_none()).map(|it| it.id.0.due(clock));
        let (end, cost) = if let Some(range) = ranges().find(|range| range.contains(&from.major)) {
            let scan = (self.read < MOST_READ)
                .then(|| core.state.scan_timers(id, clock.running(), from, Census::MOST_IN_MEMORY))
                .flatten();
            let end = Key::new(range.end().saturating_add(1), 0).min(last);
            let end = scan.as_ref().and_then(Scan::horizon).map_or(end, |horizon| horizon.min(end));
            let part = |scan| Part::InCancelledRange { scan, clock, end, cancellations: cancellations.clone() };
            self.slice.extend(scan.map(part));
            (end, Census::MOST_IN_MEMORY)
        } else {
            let end = ranges().map(|range| Key::new(*range.start(), 0)).filter(|it| *it > from).fold(last, Key::min);
            let census = core.state.count_timers(id, clock, bounds.iter().map(|bound| (*bound).clamp(from, end)))?;
            let (end, cost) = (census.horizon.unwrap_or(end), census.cost + self.counts.len());
            self.slice.push(Part::Unread(census));
            if !cancellations.is_empty() {
                let groups = self.groups.entry(id).or_insert_with(|| CancelledGroups::new(core, id, cancellations));
                groups.note_part(core, id, clock, from, end);
            }
            (end, cost)
        };
        self.left.push((id, clock, end));
        Some(cost + cancellations.iter().len())
    }

    pub fn count_slice(&mut self) -> Result<(), StoreError> {
        for part in std::mem::take(&mut self.slice) {
            match part {
                Part::Unread(census) => {
                    self.counts.iter_mut().zip(census.finish()?).for_each(|(sum, count)| *sum += count);
                }
                Part::InCancelledRange { mut scan, clock, end, cancellations } => {
                    while self.read < MOST_READ
                        && let Some(entry) = scan.next_entry()?.filter(|entry| entry.key < end)
                    {
                        self.read += 1 + entry.value.len() / BYTES_WORTH_AN_ENTRY;
                        let timer = clock.running().timer(entry.key);
                        let is_gone = entry.is_tombstone() || cancellations.cover(&self.secret, timer, &entry.value);
                        *self.count_at(timer) += u64::from(!is_gone);
                    }
                }
            }
        }
        while self.left.is_empty()
            && let Some((_, groups)) = self.groups.pop_first()
        {
            // One may have left ahead of its sweep.
            groups.find_counted(|timer| *self.count_at(timer) = self.count_at(timer).saturating_sub(1))?;
        }
        Ok(())
    }

    /// For a timer between the first bound and the last.
    fn count_at(&mut self, timer: Timer) -> &mut u64 {
        &mut self.counts[self.bounds[timer.clock as usize].partition_point(|bound| *bound <= timer.key) - 1]
    }
}
