//! How many held messages fall due when.

use std::collections::HashSet;

use duemq_broker::Broker;
use duemq_core::schedules::ScheduleCensus;
use duemq_core::{ExchangeId, LiveExchange};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::error::invalid;
use crate::exchanges::wire_name;
use crate::slices::blocking;
use crate::{Error, Identity, Management, Result, Scope, UserQuery};

const MOST_BUCKETS: u64 = 1000;
/// The buckets, of all exchanges together, whose count one query starts.
const SLICE_BUCKETS: u64 = 4000;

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

/// Counts what falls due at one exchange, or at all whose schedules the caller may read. No message is read.
pub async fn get(
    ops: &Management,
    who: &Identity,
    vhost: Option<&str>,
    exchange: Option<&str>,
    query: TimelineQuery,
) -> Result<Timeline> {
    let (now, holders) = ops.query(who, vhost, ListHolders { exchange: vhost.and(exchange).map(String::from) }).await?;
    let (from, step, buckets) = (query.from.unwrap_or(now), query.step.unwrap_or(60_000), query.buckets.unwrap_or(60));
    let end = step.checked_mul(buckets).and_then(|span| from.checked_add(span)).filter(|end| *end < 1 << 53);
    if step == 0 || !(1..=MOST_BUCKETS).contains(&buckets) || end.is_none() {
        invalid!("a timeline has 1 to {MOST_BUCKETS} buckets of 1 ms or more, not {buckets} of {step} from {from}");
    }
    let mut counts = vec![0; buckets as usize];
    for slice in holders.chunks((SLICE_BUCKETS / buckets.max(60)) as usize) {
        let bounds = (0..=buckets).map(|bucket| from + bucket * step).collect();
        let census = ops.query(who, vhost, BeginCount { exchanges: slice.to_vec(), bounds }).await?;
        counts.iter_mut().zip(blocking(|| Ok(census.finish()?)).await?).for_each(|(sum, count)| *sum += count);
    }
    Ok(Timeline { from, step, counts })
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
