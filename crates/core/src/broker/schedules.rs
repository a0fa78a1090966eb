//! Looking at held messages and changing them from outside: list, look up, move, cancel, purge and count.
//! To create or replace one, publish it; [`Broker::replace_schedule`] also understands handles.

use bytes::Bytes;
use duemq_store::{Census, Entry, Key, StoreError};

use super::publish::clash;
use super::{Access, Broker, Caller, Publication, Published, Resource};
use crate::ids::ExchangeId;
use crate::message::{Message, Schedule, without_bcc};
use crate::record::{Record, Source};
use crate::refusal::{Result, refusal, refuse, shown};
use crate::state::{Timer, TimerClock};
use crate::timing::When;

/// A page ends early after this many entries or bytes, cancelled and hidden ones included.
const PAGE_WORK: (usize, usize) = (20_000, 32 << 20);
const HANDLE_PREFIX: &str = "~";

/// A message that an exchange holds.
pub struct Scheduled {
    /// Its schedule id, or a handle that works in place of one.
    pub id: String,
    /// Epoch milliseconds.
    pub due: u64,
    /// For [`Message::decode`].
    pub stored: Bytes,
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

pub struct SchedulePage {
    pub items: Vec<Scheduled>,
    /// `None` on the last page. Another page may have fewer items than the limit, or none.
    pub next: Option<String>,
}

/// A count of held messages by due time. Finish it away from the broker's thread.
pub struct ScheduleCensus {
    buckets: usize,
    lanes: Vec<Census>,
}

impl ScheduleCensus {
    pub fn finish(self) -> std::result::Result<Vec<u64>, StoreError> {
        self.lanes.into_iter().try_fold(vec![0; self.buckets], |sums, lane| {
            Ok(sums.iter().zip(lane.finish()?).map(|(a, b)| a + b).collect())
        })
    }
}

fn numbers<const N: usize>(text: &str) -> Option<[u64; N]> {
    text.split('-').map(|number| number.parse().ok()).collect::<Option<Vec<u64>>>()?.try_into().ok()
}

fn handle(timer: Timer) -> String {
    format!("{HANDLE_PREFIX}{}-{}-{}", timer.clock as u8, timer.key.major, timer.key.minor)
}

fn timer_of(handle: &str) -> Option<Timer> {
    let [clock, due, serial] = numbers(handle.strip_prefix(HANDLE_PREFIX)?)?;
    Some(Timer { clock: *TimerClock::BOTH.get(usize::try_from(clock).ok()?)?, key: Key::new(due, serial) })
}

impl Broker {
    /// On the default exchange, what a user may see goes by the queue that each message is for.
    fn readable_exchange(&self, caller: &Caller, name: &[u8]) -> Result<ExchangeId> {
        if !name.is_empty() {
            self.authorize(caller, Access::Read, Resource::Exchange(name))?;
        }
        self.find_exchange(caller, name)
    }

    fn writable_exchange(&self, caller: &Caller, name: &[u8]) -> Result<ExchangeId> {
        self.authorize(caller, Access::Write, Resource::Exchange(name))?;
        self.find_exchange(caller, name)
    }

    fn may_see(&self, caller: &Caller, exchange: ExchangeId, stored: &[u8]) -> bool {
        let (definition, key) = (&self.state.exchanges[&exchange].definition, Message::decode(stored).routing_key);
        match definition.name.is_empty() {
            true => self.allows(caller, Access::Read, Resource::Queue(key)),
            false => self.authorize_topic(caller, Access::Read, definition, key).is_ok(),
        }
    }

    fn has_all_topics(&self, caller: &Caller, access: Access, exchange: ExchangeId) -> bool {
        let permission = self.topic_permission(caller, &self.state.exchanges[&exchange].definition);
        permission.is_none_or(|it| it.pattern(access).allows_all())
    }

    /// Whether the caller may see everything that the exchange holds.
    pub fn may_see_all_schedules(&self, caller: &Caller, exchange: &[u8]) -> bool {
        let reads_all = |user| {
            self.vhost_of(caller).is_ok_and(|it| it.permissions.get(user).is_some_and(|it| it.read.allows_all()))
        };
        match exchange {
            b"" => caller.user.as_deref().is_none_or(reads_all),
            name => {
                self.allows(caller, Access::Read, Resource::Exchange(name))
                    && self
                        .find_exchange(caller, name)
                        .ok()
                        .is_none_or(|id| self.has_all_topics(caller, Access::Read, id))
            }
        }
    }

    fn key_at(&self, clock: TimerClock, epoch_ms: u64) -> Key {
        Key::new(if clock == TimerClock::Steady { self.clock.moment_of(epoch_ms).0 } else { epoch_ms }, 0)
    }

    fn scheduled(&self, timer: Timer, stored: Bytes, shows_bcc: bool) -> Scheduled {
        let stored = if shows_bcc { stored } else { without_bcc(stored) };
        let id = Message::decode(&stored).schedule.map_or_else(|| handle(timer), |schedule| schedule.id.to_owned());
        Scheduled { id, due: self.epoch_ms_of(timer), stored }
    }

    /// A page of held messages in due order.
    pub fn schedules(&self, caller: &Caller, exchange: &[u8], query: ScheduleQuery) -> Result<SchedulePage> {
        let id = self.readable_exchange(caller, exchange)?;
        let mut from = match query.cursor.map(|cursor| (cursor, numbers(cursor))) {
            None => TimerClock::BOTH.map(|clock| query.from.map_or(Key::MIN, |from| self.key_at(clock, from))),
            Some((_, Some([a, b, c, d]))) => [Key::new(a, b), Key::new(c, d)],
            Some((cursor, None)) => {
                refuse!(PreconditionFailed, "invalid cursor '{}': pass the 'next' of a page", shown(cursor.as_bytes()))
            }
        };
        let mut page = SchedulePage { items: Vec::new(), next: None };
        let Some(held) = &self.state.exchanges[&id].held else { return Ok(page) };
        let mut lanes =
            TimerClock::BOTH.map(|clock| (clock, held.timers(clock).scan(from[clock as usize], 0).peekable()));
        let (mut work, shows_bcc) = ((0, 0), query.for_export && self.is_administrator(caller));
        loop {
            let heads =
                lanes.iter_mut().filter_map(|(clock, lane)| Some(Timer { clock: *clock, key: lane.peek()?.key }));
            let first = heads.min_by_key(|timer| (self.epoch_ms_of(*timer), timer.key.minor));
            let Some(timer) = first.filter(|timer| query.to.is_none_or(|to| self.epoch_ms_of(*timer) <= to)) else {
                return Ok(page);
            };
            let Some(Entry { value, .. }) = lanes[timer.clock as usize].1.next() else { return Ok(page) };
            let is_shown = !value.is_empty() && self.may_see(caller, id, &value);
            if (is_shown && page.items.len() >= query.limit) || work.0 >= PAGE_WORK.0 || work.1 >= PAGE_WORK.1 {
                page.next = Some(format!("{}-{}-{}-{}", from[0].major, from[0].minor, from[1].major, from[1].minor));
                return Ok(page);
            }
            work = (work.0 + 1, work.1 + value.len());
            from[timer.clock as usize] = timer.key.next();
            page.items.extend(is_shown.then(|| self.scheduled(timer, value, shows_bcc)));
        }
    }

    /// Finds a pending message by its id or its handle, and says how it would leave.
    fn find_timer(&mut self, exchange: ExchangeId, id: &str) -> Option<(Timer, Bytes, Source)> {
        let hash = self.state.secret_hash(id.as_bytes());
        let held = self.state.exchange(exchange).held.as_mut()?;
        let named = held.pending(hash).map(|pending| pending.timer);
        let timer = named.or_else(|| timer_of(id))?;
        let stored = held.lane(timer.clock).get(timer.key)?.value;
        let from = Source::Held { exchange, timer, stored: stored.len() as u32, id: named.map(|_| hash) };
        (named.is_some() || Message::decode(&stored).schedule.is_none()).then_some((timer, stored, from))
    }

    pub fn schedule(&mut self, caller: &Caller, exchange: &[u8], id: &str) -> Result<Option<Scheduled>> {
        let exchange = self.readable_exchange(caller, exchange)?;
        let found = self.find_timer(exchange, id);
        Ok(found
            .filter(|(_, stored, _)| self.may_see(caller, exchange, stored))
            .map(|(timer, stored, _)| self.scheduled(timer, stored, false)))
    }

    /// Finds a pending message that the caller could have published.
    fn own_timer(&mut self, caller: &Caller, exchange: ExchangeId, id: &str) -> Result<Option<(Timer, Bytes, Source)>> {
        let found = self.find_timer(exchange, id);
        if let Some((_, stored, _)) = &found {
            self.authorize_topic(
                caller,
                Access::Write,
                &self.state.exchanges[&exchange].definition,
                Message::decode(stored).routing_key,
            )?;
        }
        Ok(found)
    }

    /// Publishes a message whose schedule id is `id`, which may be a handle. Also says whether `id` was pending.
    pub fn replace_schedule(
        &mut self,
        caller: &Caller,
        id: &str,
        publication: Publication,
    ) -> Result<(Published, bool)> {
        let exchange = self.writable_exchange(caller, publication.exchange)?;
        let found = self.find_timer(exchange, id);
        let was_pending = found.is_some();
        // The publish itself replaces a message that has an id.
        let Some((_, stored, from @ Source::Held { id: None, .. })) = found else {
            return Ok((self.publish_schedule(caller, publication)?, was_pending));
        };
        let routing_key = Message::decode(&stored).routing_key;
        self.authorize_topic(caller, Access::Write, &self.state.exchanges[&exchange].definition, routing_key)?;
        if publication.exchange.is_empty() && routing_key != publication.routing_key {
            return Err(clash(id, publication.routing_key));
        }
        let outcome = self.publish_schedule(caller, publication)?;
        if outcome == Published::Accepted || (outcome == Published::Unroutable && !publication.mandatory) {
            self.cancel_timer(from);
            self.remove_if_unused([exchange]);
        }
        Ok((outcome, true))
    }

    /// Gives a pending message another due time, or releases it now. Returns whether it was pending.
    pub fn move_schedule(&mut self, caller: &Caller, exchange: &[u8], id: &str, when: When) -> Result<bool> {
        let exchange = self.writable_exchange(caller, exchange)?;
        let Some((_, stored, from)) = self.own_timer(caller, exchange, id)? else { return Ok(false) };
        if when == When::Now {
            let timer = Timer { clock: TimerClock::Steady, key: Key::new(self.clock.now().0, 0) };
            self.release(from, exchange, timer, &stored);
            self.remove_if_unused([exchange]);
        } else {
            // A handle names a due time, so it becomes the message's id in order to go on working.
            let message = Message::decode(&stored);
            let schedule = message.schedule.or(Some(Schedule { id, repeat: None }));
            let (clock, due) = self.timer_for(exchange, when);
            self.start_timer(from, exchange, clock, due, &Message { schedule, ..message });
        }
        Ok(true)
    }

    /// Returns whether it was pending.
    pub fn cancel_schedule(&mut self, caller: &Caller, exchange: &[u8], id: &str) -> Result<bool> {
        let exchange = self.writable_exchange(caller, exchange)?;
        let Some((.., from)) = self.own_timer(caller, exchange, id)? else { return Ok(false) };
        self.cancel_timer(from);
        self.remove_if_unused([exchange]);
        Ok(true)
    }

    /// Discards all that the exchange holds, and gives the number.
    pub fn purge_schedules(&mut self, caller: &Caller, name: &[u8]) -> Result<u64> {
        let exchange = self.writable_exchange(caller, name)?;
        if name.is_empty() && !self.may_see_all_schedules(caller, name) {
            return Err(refusal!(AccessRefused, "purging the default exchange needs read access to every queue"));
        }
        if !self.has_all_topics(caller, Access::Write, exchange) {
            return Err(refusal!(AccessRefused, "purging a topic exchange needs write access to every topic"));
        }
        let count = self.state.exchange(exchange).messages_delayed();
        self.change(Record::PurgeExchange(exchange), true);
        self.remove_if_unused([exchange]);
        Ok(count)
    }

    /// Starts counting what these exchanges hold between each pair of neighbouring `bounds`, which are
    /// rising epoch milliseconds. No message is scanned.
    pub fn schedule_census(&self, exchanges: impl IntoIterator<Item = ExchangeId>, bounds: &[u64]) -> ScheduleCensus {
        let holders = exchanges.into_iter().filter_map(|id| self.state.exchanges.get(&id)?.held.as_ref());
        let lanes = holders.flat_map(|held| {
            TimerClock::BOTH.into_iter().filter(|clock| held.has_any(*clock)).map(move |clock| (held, clock))
        });
        let lanes =
            lanes.map(|(held, clock)| held.timers(clock).census(bounds.iter().map(|bound| self.key_at(clock, *bound))));
        ScheduleCensus { buckets: bounds.len().saturating_sub(1), lanes: lanes.collect() }
    }
}
