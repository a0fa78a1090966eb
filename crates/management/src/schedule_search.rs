//! Finding a schedule id at every exchange that the caller may read, whether it is pending or only in the history.

use duemq_broker::Broker;
use duemq_core::{Core, Error as CoreError, Event, ExchangeId, Wait, history, schedules};

use crate::exchanges::ListExchanges;
use crate::schedule_history::HistoryEvent;
use crate::schedules::ScheduleView;
use crate::slices::Budget;
use crate::{Attempt, Identity, Management, Result, Scope, UserCommand};

/// A search ends after this many exchanges that know the id.
pub const MOST_TRACES: usize = 100;
/// About what two look-ups cost that find nothing.
const STEPS_OF_A_LOOK: u64 = 4;

/// What one exchange knows of an id.
pub struct Trace {
    pub vhost: String,
    /// Empty for the default exchange.
    pub exchange: String,
    pub pending: Option<ScheduleView>,
    pub last_event: Option<HistoryEvent>,
}

struct Search {
    id: String,
    left: Vec<ExchangeId>,
    traces: Vec<Trace>,
}

/// What the caller may not read is not there.
fn unless_refused<T: Default>(outcome: std::result::Result<T, CoreError>) -> std::result::Result<T, Wait> {
    match outcome {
        Err(CoreError::Wait(wait)) => Err(wait),
        outcome => Ok(outcome.unwrap_or_default()),
    }
}

fn look_at(core: &mut Core, who: &Identity, exchange: ExchangeId, id: &str) -> Attempt<Option<Trace>> {
    let Some(exchange) = core.exchange(exchange).map(|it| it.definition.clone()) else { return Ok(None) };
    let (caller, name) = (who.caller_in(exchange.vhost), exchange.name.as_bytes());
    let pending = unless_refused(schedules::look_up(core, &caller, name, id))?;
    let events = unless_refused(history::of(core, &caller, name, id))?;
    Ok((pending.is_some() || !events.is_empty()).then(|| Trace {
        vhost: core.catalog().vhosts()[&exchange.vhost].definition.name.clone(),
        exchange: exchange.name.clone(),
        pending: pending.as_ref().map(ScheduleView::of),
        last_event: events.first().map(|stored| HistoryEvent::of(Event::decode(stored))),
    }))
}

impl UserCommand for Search {
    type Outcome = Vec<Trace>;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<Vec<Trace>> {
        let mut budget = Budget::new(broker.core());
        while let Some(exchange) = self.left.last().filter(|_| self.traces.len() < MOST_TRACES) {
            budget.spend_steps(broker.core(), STEPS_OF_A_LOOK)?;
            self.traces.extend(look_at(broker.core_mut(), &scope.who, *exchange, &self.id)?);
            self.left.pop();
        }
        Ok(std::mem::take(&mut self.traces))
    }
}

/// In all of the caller's vhosts, by vhost and exchange. An id is unique only within an exchange.
pub async fn find(ops: &Management, who: &Identity, id: &str) -> Result<Vec<Trace>> {
    let left = ops.query(who, None, ListExchanges).await?;
    let mut traces = ops.command(who, None, Search { id: id.into(), left, traces: Vec::new() }).await?;
    traces.sort_by(|a, b| (&a.vhost, &a.exchange).cmp(&(&b.vhost, &b.exchange)));
    Ok(traces)
}
