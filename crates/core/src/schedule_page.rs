//! Lists held messages as they were at one moment, on a thread that may wait for the disk.

use bytes::Bytes;
use duemq_fields::Value;
use duemq_state::{Cancellations, Message, Secret, Selection, Timer, TimerClock, Track, without_bcc};
use duemq_store::{Entry, Key, Scan, StoreError};

use crate::access::{Caller, Visible};
use crate::clock::Clock;
use crate::core::Core;
use crate::error::{Result, refusal, shown};
use crate::timing::schedule_name;

/// A page ends early after this many entries or bytes, cancelled and hidden ones included.
const PAGE_ENTRIES: usize = 20_000;
pub(crate) const PAGE_BYTES: usize = 32 << 20;
const HANDLE_PREFIX: &str = "~";

/// A message that an exchange holds.
pub struct Scheduled {
    /// Its schedule id, or a handle that works in place of one.
    pub id: String,
    /// Epoch milliseconds.
    pub due: u64,
    pub is_paused: bool,
    /// For [`Message::decode`].
    pub stored: Bytes,
}

impl Scheduled {
    pub(crate) fn new(clock: &Clock, timer: Timer, stored: Bytes, shows_bcc: bool) -> Self {
        let handle = || format!("{HANDLE_PREFIX}{}-{}-{}", timer.clock as u8, timer.key.major, timer.key.minor);
        Self {
            id: Message::decode(&stored).schedule.map_or_else(handle, |schedule| schedule.id.to_owned()),
            due: clock.epoch_ms_on(timer.clock, timer.key.major),
            is_paused: timer.is_paused,
            stored: if shows_bcc { stored } else { without_bcc(stored) },
        }
    }
}

fn numbers<const N: usize>(text: &str) -> Option<[u64; N]> {
    text.split('-').map(|number| number.parse().ok()).collect::<Option<Vec<u64>>>()?.try_into().ok()
}

pub(crate) fn read_cursor<const N: usize>(cursor: &str) -> Result<[u64; N]> {
    numbers(cursor)
        .ok_or_else(|| refusal!(Invalid, "invalid cursor '{}': pass the 'next' of a page", shown(cursor.as_bytes())))
}

pub(crate) fn timer_of(handle: &str) -> Option<Timer> {
    let [clock, due, serial] = numbers(handle.strip_prefix(HANDLE_PREFIX)?)?;
    Some(TimerClock::BOTH.get(usize::try_from(clock).ok()?)?.running().timer(Key::new(due, serial)))
}

pub(crate) fn key_at(clock: &Clock, on: TimerClock, epoch_ms: u64) -> Key {
    Key::new(if on == TimerClock::Steady { clock.moment_on(TimerClock::System, epoch_ms).0 } else { epoch_ms }, 0)
}

/// The messages of a group, or of any, that are due in a range of epoch milliseconds with both ends.
pub fn selection(core: &Core, group: Option<&str>, from: Option<u64>, to: Option<u64>) -> Result<Selection> {
    let group = group.map(|group| schedule_name("group", Value::Text(group.as_bytes()))).transpose()?;
    let [delays, dates] = TimerClock::BOTH.map(|on| {
        let at = |epoch_ms| key_at(&core.clock, on, epoch_ms).major;
        (from.map_or(0, at), to.map_or(u64::MAX, at))
    });
    Ok(Selection { group: group.map(|group| core.state.secret_hash(group.as_bytes())), delays, dates })
}

#[derive(Clone, Copy, Debug)]
pub struct ScheduleQuery<'a> {
    /// The range of due times in epoch milliseconds, with both ends.
    pub from: Option<u64>,
    pub to: Option<u64>,
    /// The `next` of the page before.
    pub cursor: Option<&'a str>,
    pub limit: usize,
    /// Keeps `BCC` headers if the caller is an administrator, so that an import routes as the original would.
    pub for_export: bool,
}

#[derive(Default)]
pub struct SchedulePage {
    pub items: Vec<Scheduled>,
    /// `None` on the last page. Another page may have fewer items than the limit, or none.
    pub next: Option<String>,
}

/// The timers of one track.
struct Timeline {
    track: Track,
    scan: Option<Scan>,
    head: Option<Entry>,
    /// All below this key are listed.
    from: Key,
}

impl Timeline {
    fn empty(track: Track) -> Self {
        Self { track, scan: None, head: None, from: Key::MIN }
    }

    /// The next timer. Without a head, it is where the scan has ended early.
    fn peek(&mut self) -> Result<Option<Timer>, StoreError> {
        let Some(scan) = &mut self.scan else { return Ok(None) };
        if self.head.is_none() {
            self.head = scan.next_entry()?;
        }
        Ok(self.head.as_ref().map(|head| head.key).or(scan.horizon()).map(|key| self.track.timer(key)))
    }
}

/// A page that is still to be read.
pub struct ScheduleScan {
    timelines: [Timeline; 4],
    cancellations: Cancellations,
    secret: Secret,
    clock: Clock,
    visible: Visible,
    shows_bcc: bool,
    to: Option<u64>,
    limit: usize,
}

impl ScheduleScan {
    pub(crate) fn new(core: &Core, caller: &Caller, exchange: &[u8], query: ScheduleQuery) -> Result<Self> {
        let (id, visible) = core.access(caller).readable_exchange(exchange)?;
        let from = match query.cursor.map(read_cursor::<8>).transpose()? {
            None => Track::ALL.map(|on| query.from.map_or(Key::MIN, |from| key_at(&core.clock, on.clock, from))),
            Some(numbers) => std::array::from_fn(|at| Key::new(numbers[2 * at], numbers[2 * at + 1])),
        };
        // Beside the page itself, this leaves room for some that are cancelled or hidden.
        let most = query.limit.saturating_add(if visible.is_everything() { 1000 } else { 10_000 }).min(PAGE_ENTRIES);
        let timeline = |track: Track| {
            let from = from[track.index()];
            Timeline { track, scan: core.state.scan_timers(id, track, from, most), head: None, from }
        };
        let held = core.state.held(id).filter(|held| held.count() > 0);
        Ok(Self {
            timelines: Track::ALL.map(|track| held.map_or(Timeline::empty(track), |_| timeline(track))),
            cancellations: held.map(|held| held.cancellations().clone()).unwrap_or_default(),
            secret: *core.state.secret(),
            clock: core.clock.clone(),
            shows_bcc: query.for_export && core.access(caller).is_administrator(),
            visible,
            to: query.to,
            limit: query.limit,
        })
    }

    /// The held messages in due order.
    pub fn read(mut self) -> Result<SchedulePage, StoreError> {
        let (mut items, mut bytes) = (Vec::new(), 0);
        let due = |timer: &Timer| self.clock.epoch_ms_on(timer.clock, timer.key.major);
        for _ in 0..PAGE_ENTRIES {
            let [a, b, c, d] = self.timelines.each_mut().map(Timeline::peek);
            let first = [a?, b?, c?, d?].into_iter().flatten().min_by_key(|timer| (due(timer), timer.key.minor));
            let Some(timer) = first.filter(|timer| self.to.is_none_or(|to| due(timer) <= to)) else {
                return Ok(SchedulePage { items, next: None });
            };
            let timeline = &mut self.timelines[timer.track().index()];
            let Some(Entry { value, .. }) = timeline.head.take().filter(|_| bytes < PAGE_BYTES) else { break };
            let is_shown = !value.is_empty()
                && !self.cancellations.cover(&self.secret, timer, &value)
                && self.visible.includes(Message::decode(&value).routing_key);
            if is_shown && items.len() >= self.limit {
                break;
            }
            bytes += value.len();
            timeline.from = timer.key.next();
            items.extend(is_shown.then(|| Scheduled::new(&self.clock, timer, value, self.shows_bcc)));
        }
        let next = self.timelines.map(|Timeline { from, .. }| format!("{}-{}", from.major, from.minor));
        Ok(SchedulePage { items, next: Some(next.join("-")) })
    }
}
