//! How many held messages fall due when, and how many TTLs run out.

use std::collections::HashSet;

use duemq_broker::Broker;
use duemq_core::schedules::ScheduleCensus;
use duemq_core::{ExchangeId, LiveExchange, LiveQueue, Resource, Right, Span, TtlCensus};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::error::invalid;
use crate::exchanges::wire_name;
use crate::slices::blocking;
use crate::{Error, Identity, Management, Result, Scope, UserQuery};

const MOST_BUCKETS: u64 = 1000;
/// The exchanges for which one query checks the permission.
const SLICE_EXCHANGES: usize = 500;

/// Equal steps of time.
#[derive(Clone, Copy, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TimelineQuery {
    /// Epoch milliseconds. Now unless given.
    pub from: Option<u64>,
    /// Milliseconds in a bucket. A minute unless given.
    pub step: Option<u64>,
    /// 60 unless given, and 1,000 at most.
    pub buckets: Option<u64>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Timeline {
    pub from: u64,
    pub step: u64,
    /// The held messages that fall due in each step.
    pub counts: Vec<u64>,
    /// The messages whose TTL runs out in each step, in queues that have a dead-letter exchange.
    pub expiries: Vec<u64>,
    /// Whether `expiries` is partly from a sample, because there are too many messages with mixed TTLs to read.
    pub expiries_estimated: bool,
}

/// The time in epoch milliseconds, and the exchange that is named, or else all that hold messages.
struct ListHolders {
    exchange: Option<String>,
}

impl UserQuery for ListHolders {
    type Answer = (u64, Vec<ExchangeId>);

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<Self::Answer> {
        let (core, now) = (broker.core(), broker.core().clock().epoch_ms());
        let Some(name) = &self.exchange else {
            let vhosts: HashSet<_> = scope.vhosts(core)?.iter().map(|vhost| vhost.definition.id).collect();
            let is_in_scope =
                |id: &ExchangeId| core.exchange(*id).is_some_and(|it| vhosts.contains(&it.definition.vhost));
            return Ok((now, core.state().holders().filter(is_in_scope).collect()));
        };
        if !core.access(&scope.caller(core)?).sees_all_schedules(wire_name(name)) {
            return Err(Error::Forbidden(format!("read access to exchange '{}' refused", name.escape_debug())));
        }
        Ok((now, vec![scope.exchange(core, name)?.definition.id]))
    }
}

struct BeginCount {
    exchanges: Vec<ExchangeId>,
    bounds: Vec<u64>,
}

impl UserQuery for BeginCount {
    type Answer = ScheduleCensus;

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<ScheduleCensus> {
        let core = broker.core();
        let is_readable = |id: &ExchangeId| {
            core.exchange(*id).is_some_and(|LiveExchange { definition, .. }| {
                core.access(&scope.who.caller_in(definition.vhost)).sees_all_schedules(definition.name.as_bytes())
            })
        };
        Ok(duemq_core::schedules::count(core, self.exchanges.into_iter().filter(is_readable), &self.bounds))
    }
}

struct CopyHeld(ScheduleCensus);

impl UserQuery for CopyHeld {
    type Answer = ScheduleCensus;

    fn answer(mut self, broker: &Broker, _: &Scope) -> Result<ScheduleCensus> {
        self.0.copy_slice(broker.core());
        Ok(self.0)
    }
}

struct BeginTtlCensus {
    from: u64,
    step: Span,
    buckets: usize,
}

impl UserQuery for BeginTtlCensus {
    type Answer = TtlCensus;

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<TtlCensus> {
        let queues = scope.vhosts(broker.core())?.into_iter().flat_map(|vhost| vhost.queues.values().copied());
        Ok(TtlCensus::new(broker.core(), queues, self.from, self.step, self.buckets))
    }
}

struct CopyTtls {
    census: TtlCensus,
    /// Only queues that dead-letter to this one count.
    exchange: Option<String>,
}

impl UserQuery for CopyTtls {
    type Answer = TtlCensus;

    fn answer(mut self, broker: &Broker, scope: &Scope) -> Result<TtlCensus> {
        self.census.copy_slice(broker.core(), |LiveQueue { definition, settings, .. }| {
            let (caller, queue) = (scope.who.caller_in(definition.vhost), Resource::Queue(definition.name.as_bytes()));
            let is_chosen = |target: &[u8]| self.exchange.as_deref().is_none_or(|name| wire_name(name) == target);
            settings.dead_lettering.as_ref().is_some_and(|it| is_chosen(&it.exchange))
                && broker.core().access(&caller).authorize(Right::Read, queue).is_ok()
        });
        Ok(self.census)
    }
}

/// Counts what falls due at one exchange or expires into it, or else at all that the caller may read.
pub async fn get(
    ops: &Management,
    who: &Identity,
    vhost: Option<&str>,
    exchange: Option<&str>,
    query: TimelineQuery,
) -> Result<Timeline> {
    let exchange = vhost.and(exchange).map(String::from);
    let (now, holders) = ops.query(who, vhost, ListHolders { exchange: exchange.clone() }).await?;
    let (from, step, buckets) = (query.from.unwrap_or(now), query.step.unwrap_or(60_000), query.buckets.unwrap_or(60));
    let end = step.checked_mul(buckets).and_then(|span| from.checked_add(span)).filter(|end| *end < 1 << 53);
    if step == 0 || !(1..=MOST_BUCKETS).contains(&buckets) || end.is_none() {
        invalid!("a timeline has 1 to {MOST_BUCKETS} buckets of 1 ms or more, not {buckets} of {step} from {from}");
    }
    let mut counts = vec![0; buckets as usize];
    for slice in holders.chunks(SLICE_EXCHANGES) {
        let bounds = (0..=buckets).map(|bucket| from + bucket * step).collect();
        let mut held = ops.query(who, vhost, BeginCount { exchanges: slice.to_vec(), bounds }).await?;
        while !held.is_done() {
            let mut census = ops.query(who, vhost, CopyHeld(held)).await?;
            held = blocking(move || Ok(census.count_slice().map(|()| census)?)).await?;
        }
        counts.iter_mut().zip(held.counts).for_each(|(sum, count)| *sum += count);
    }
    let mut ttls = ops.query(who, vhost, BeginTtlCensus { from, step: Span(step), buckets: counts.len() }).await?;
    while !ttls.is_done() {
        let mut census = ops.query(who, vhost, CopyTtls { census: ttls, exchange: exchange.clone() }).await?;
        ttls = blocking(move || Ok(census.count_slice().map(|()| census)?)).await?;
    }
    Ok(Timeline { from, step, counts, expiries: ttls.forecast.counts, expiries_estimated: ttls.forecast.is_estimated })
}

struct CountLeftOut;

impl UserQuery for CountLeftOut {
    type Answer = u64;

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<u64> {
        let (core, caller) = (broker.core(), scope.caller(broker.core())?);
        let is_hidden = |id: &ExchangeId| {
            core.exchange(*id).is_some_and(|LiveExchange { definition, .. }| {
                definition.vhost == caller.vhost && !core.access(&caller).sees_all_schedules(definition.name.as_bytes())
            })
        };
        Ok(core.state().holders().filter(is_hidden).map(|id| core.state().held_count(id)).sum())
    }
}

/// How many messages are held by the exchanges that a vhost's timeline passes over for this caller.
pub async fn left_out(ops: &Management, who: &Identity, vhost: &str) -> Result<u64> {
    ops.query(who, Some(vhost), CountLeftOut).await
}
