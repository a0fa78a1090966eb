//! What has become of a schedule id.

use duemq_broker::Broker;
use duemq_core::{Event, EventKind};
use serde::Serialize;
use utoipa::ToSchema;

use crate::exchanges::wire_name;
use crate::{Attempt, Identity, Management, Result, Scope, UserCommand};

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct HistoryEvent {
    /// `released`, `cancelled`, `replaced`, `moved` or `undeliverable`.
    pub event: &'static str,
    /// When it happened, in epoch milliseconds.
    pub at: u64,
    /// When the message was due until then.
    pub due: u64,
    /// Who did it. Absent if the broker did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

impl HistoryEvent {
    pub(crate) fn of(Event { kind, at, due, user, .. }: Event) -> Self {
        let event = match kind {
            EventKind::Released => "released",
            EventKind::Cancelled => "cancelled",
            EventKind::Replaced => "replaced",
            EventKind::Moved => "moved",
            EventKind::Undeliverable => "undeliverable",
        };
        Self { event, at, due, user: user.map(String::from) }
    }
}

struct ReadHistory {
    exchange: String,
    id: String,
}

impl UserCommand for ReadHistory {
    type Outcome = Vec<HistoryEvent>;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<Self::Outcome> {
        let caller = scope.caller(broker.core())?;
        let events = duemq_core::history::of(broker.core_mut(), &caller, wire_name(&self.exchange), &self.id)?;
        Ok(events.iter().map(|stored| HistoryEvent::of(Event::decode(stored))).collect())
    }
}

/// The last events of an id, newest first. It tells none that a crash could take back.
pub async fn of(ops: &Management, who: &Identity, vhost: &str, exchange: &str, id: &str) -> Result<Vec<HistoryEvent>> {
    ops.command(who, Some(vhost), ReadHistory { exchange: exchange.into(), id: id.into() }).await
}
