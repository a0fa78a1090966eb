//! Lists a group in due order. Its index is sorted on a thread that may wait for the disk, and then the messages of one
//! page are looked up.

use std::collections::BTreeMap;

use duemq_state::{Cancellations, ExchangeId, GroupScan, Selection, Timer};
use duemq_store::StoreError;

use crate::access::{Caller, Visible};
use crate::clock::Clock;
use crate::core::Core;
use crate::error::{Error, Result, Wait};
use crate::schedule_page::{PAGE_BYTES, SchedulePage, ScheduleQuery, Scheduled, read_cursor, selection};
use crate::work::{Budget, TURN_STEPS};

/// While one message is being read, so many behind it start their reads too.
const READS_AHEAD: usize = 16;

/// A due time in epoch milliseconds, and a serial number.
type Place = [u64; 2];

/// A page of a group that is still to be chosen.
pub struct GroupListing {
    scan: Option<GroupScan>,
    selection: Selection,
    cancellations: Cancellations,
    visible: Visible,
    from: Place,
    limit: usize,
    clock: Clock,
    page: GroupPage,
}

/// A page whose messages are still to be read.
pub struct GroupPage {
    exchange: ExchangeId,
    /// With one more than the page shows, if there is one.
    timers: BTreeMap<Place, Timer>,
    left: usize,
    items: Vec<Scheduled>,
    bytes: usize,
}

impl GroupListing {
    pub fn new(core: &Core, caller: &Caller, exchange: &[u8], group: &str, query: ScheduleQuery) -> Result<Self> {
        let (exchange, visible) = core.access(caller).readable_exchange(exchange)?;
        let selection = selection(core, Some(group), query.from, query.to)?;
        let (timers, items, left) = (BTreeMap::new(), Vec::new(), query.limit);
        Ok(Self {
            scan: selection.group.and_then(|group| core.state.scan_group(exchange, group, 0)),
            selection,
            cancellations: core.state.held(exchange).map(|held| held.cancellations().clone()).unwrap_or_default(),
            visible,
            from: query.cursor.map(read_cursor).transpose()?.unwrap_or_default(),
            limit: query.limit,
            clock: core.clock.clone(),
            page: GroupPage { exchange, timers, left, items, bytes: 0 },
        })
    }

    pub fn choose(mut self) -> Result<GroupPage, StoreError> {
        for member in self.scan.into_iter().flatten() {
            let (timer, routing_key) = member?;
            let place = [self.clock.epoch_ms_on(timer.clock, timer.key.major), timer.key.minor];
            let is_pending = self.cancellations.covering(timer, self.selection.group).is_none();
            let is_selected = place >= self.from && self.selection.includes(timer, self.selection.group);
            if is_pending && is_selected && self.visible.includes(&routing_key) {
                self.page.timers.insert(place, timer);
                if self.page.timers.len() - 1 > self.limit {
                    self.page.timers.pop_last();
                }
            }
        }
        Ok(self.page)
    }
}

impl GroupPage {
    /// It goes on where the last call had to wait. A message that has left meanwhile is left out.
    pub fn read(&mut self, core: &mut Core) -> Result<SchedulePage, Error> {
        let (mut budget, clock) = (Budget(TURN_STEPS), core.clock.clone());
        while self.left > 0
            && self.bytes < PAGE_BYTES
            && let Some(&timer) = self.timers.values().next()
        {
            let Some(mut held) = core.state.read_held(self.exchange) else { return Ok(SchedulePage::default()) };
            if budget.is_spent() {
                return Err(Wait::Turn.into());
            }
            let stored = held.message(timer).inspect_err(|_| {
                self.timers.values().skip(1).take(READS_AHEAD).for_each(|timer| _ = held.message(*timer));
            })?;
            let bytes = stored.as_ref().map_or(0, |stored| stored.len());
            let is_shown = |it: &bytes::Bytes| !held.is_cancelled(timer, it);
            let item = stored.filter(is_shown).map(|stored| Scheduled::new(&clock, timer, stored, false));
            self.items.extend(item);
            self.timers.pop_first();
            (self.left, self.bytes) = (self.left - 1, self.bytes + bytes);
            budget.spend(bytes);
        }
        let next = self.timers.keys().next().map(|[due, serial]| format!("{due}-{serial}"));
        Ok(SchedulePage { items: std::mem::take(&mut self.items), next })
    }
}
