//! Held messages: list, look up, create, move, cancel and purge.

use duemq_broker::Broker;
use duemq_core::schedules::{SchedulePage, ScheduleQuery, ScheduleScan, Scheduled};
use duemq_core::{Message, Repeat, When};
use duemq_fields::{TableBuf, Value as Field};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use crate::browsing::{Slice, page_limit};
use crate::error::{found, invalid};
use crate::exchanges::wire_name;
use crate::messages::{Encoding, MessageView, Publish, wait_for_room};
use crate::new_schedule::no_route;
use crate::slices::blocking;
use crate::{
    Attempt, Deed, Due, Error, Identity, Management, NewSchedule, Result, Scope, UserCommand, UserQuery, json,
};

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SchedulesQuery {
    /// The earliest due time, in epoch milliseconds.
    pub from: Option<u64>,
    /// The latest due time.
    pub to: Option<u64>,
    /// 100 unless given, and 1,000 at most.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ScheduleView {
    /// Its schedule id, or a handle that works in place of one.
    pub id: String,
    /// Epoch milliseconds.
    pub due: u64,
    pub routing_key: String,
    pub payload_bytes: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cron: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ScheduleDetail {
    #[serde(flatten)]
    pub schedule: ScheduleView,
    /// The one that it was published to, which may be another than the one that holds it.
    pub exchange: String,
    pub properties: Value,
    pub payload: String,
    pub payload_encoding: Encoding,
}

impl ScheduleView {
    fn of(scheduled: &Scheduled) -> Self {
        let message = Message::decode(&scheduled.stored);
        let (every, cron, timezone) = match message.schedule.and_then(|schedule| schedule.repeat) {
            None => (None, None, None),
            Some(Repeat::Every { period }) => (Some(period.0), None, None),
            Some(Repeat::Cron { expression, zone }) => (None, Some(expression.into()), zone.map(String::from)),
        };
        let (routing_key, payload_bytes) = (json::text(message.routing_key), message.body.len());
        Self { id: scheduled.id.clone(), due: scheduled.due, routing_key, payload_bytes, every, cron, timezone }
    }
}

/// A page of what an exchange holds.
pub(crate) struct ListSchedules {
    pub exchange: String,
    pub from: Option<u64>,
    pub to: Option<u64>,
    pub cursor: Option<String>,
    pub limit: usize,
    pub for_export: bool,
}

impl UserQuery for ListSchedules {
    type Answer = ScheduleScan;

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<ScheduleScan> {
        let (core, Self { exchange, from, to, cursor, limit, for_export }) = (broker.core(), self);
        let query = ScheduleQuery { from, to, cursor: cursor.as_deref(), limit, for_export };
        Ok(duemq_core::schedules::list(core, &scope.caller(core)?, wire_name(&exchange), query)?)
    }
}

/// It may end before its limit, since it passes only so many cancelled or hidden messages.
pub(crate) async fn read_page(
    ops: &Management,
    who: &Identity,
    vhost: &str,
    query: ListSchedules,
) -> Result<SchedulePage> {
    let scan = ops.query(who, Some(vhost), query).await?;
    blocking(|| Ok(scan.read()?)).await
}

/// A page in due order.
pub async fn list(
    ops: &Management,
    who: &Identity,
    vhost: &str,
    exchange: &str,
    query: SchedulesQuery,
) -> Result<Slice<ScheduleView>> {
    let SchedulesQuery { from, to, limit, cursor } = query;
    let (wanted, mut cursor, mut items) = (page_limit(limit)?, cursor.filter(|it| !it.is_empty()), Vec::new());
    loop {
        let limit = wanted - items.len();
        let query = ListSchedules { exchange: exchange.into(), from, to, cursor, limit, for_export: false };
        let part = read_page(ops, who, vhost, query).await?;
        items.extend(part.items.iter().map(ScheduleView::of));
        cursor = part.next;
        if cursor.is_none() || items.len() == wanted {
            return Ok(Slice { items, next: cursor });
        }
    }
}

struct FindSchedule {
    exchange: String,
    id: String,
}

impl UserCommand for FindSchedule {
    type Outcome = Option<Scheduled>;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<Self::Outcome> {
        let caller = scope.caller(broker.core())?;
        Ok(duemq_core::schedules::look_up(broker.core_mut(), &caller, wire_name(&self.exchange), &self.id)?)
    }
}

pub async fn get(ops: &Management, who: &Identity, vhost: &str, exchange: &str, id: &str) -> Result<ScheduleDetail> {
    let scheduled = ops.command_unsynced(who, vhost, FindSchedule { exchange: exchange.into(), id: id.into() }).await?;
    let scheduled = scheduled.ok_or_else(|| Error::missing("pending schedule", id))?;
    let MessageView { exchange, properties, payload, payload_encoding, .. } =
        MessageView::of(&scheduled.stored, Encoding::String, None);
    Ok(ScheduleDetail { schedule: ScheduleView::of(&scheduled), exchange, properties, payload, payload_encoding })
}

/// Creates or replaces one, by a publish.
pub async fn set(
    ops: &Management,
    who: &Identity,
    vhost: &str,
    exchange: &str,
    id: &str,
    schedule: NewSchedule,
) -> Result<bool> {
    let (mandatory, routing_key) = (schedule.mandatory.unwrap_or(true), schedule.message.routing_key.clone());
    let publication = schedule.into_message(exchange, id)?.into_publication(exchange, mandatory)?;
    wait_for_room(ops).await?;
    let outcome = ops.command(who, Some(vhost), Publish { publication, replacing: Some(id.into()) }).await?;
    if mandatory && !outcome.is_routed {
        return Err(no_route(wire_name(exchange), routing_key.as_bytes()));
    }
    Ok(!outcome.has_replaced)
}

struct Reschedule {
    exchange: String,
    id: String,
    /// Either `delay` or `at`.
    due: TableBuf,
}

impl UserCommand for Reschedule {
    type Outcome = bool;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<bool> {
        let (field, now) =
            (|name| self.due.as_table().get(name).unwrap_or(Field::Void), broker.core().clock().epoch_ms());
        let when = match field("at") {
            Field::Void => When::from_delay("delay", field("delay"), now),
            at => When::from_time("at", at, now),
        };
        let caller = scope.caller(broker.core())?;
        Ok(duemq_core::schedules::reschedule(broker.core_mut(), &caller, wire_name(&self.exchange), &self.id, when?)?)
    }

    fn deed(&self, was_pending: &bool, _: &Scope) -> Option<Deed> {
        was_pending.then(|| deed("moved a schedule", &self.exchange, &self.id))
    }
}

/// A delay of 0 fires it now.
pub async fn reschedule(
    ops: &Management,
    who: &Identity,
    vhost: &str,
    exchange: &str,
    id: &str,
    due: Due,
) -> Result<()> {
    if due.delay.is_some() == due.at.is_some() {
        invalid!("say when it is due, with either 'delay' or 'at'");
    }
    let due = due.without_zone()?;
    let due = json::to_table("the request", &json!({"delay": due.delay, "at": due.at}))?;
    wait_for_room(ops).await?;
    let command = Reschedule { exchange: exchange.into(), id: id.into(), due };
    found(ops.command(who, Some(vhost), command).await?, "pending schedule", id)
}

pub(crate) fn deed(action: &'static str, exchange: &str, id: &str) -> Deed {
    Deed::new(action, format!("{exchange}/{id}"))
}

struct CancelSchedule {
    exchange: String,
    id: String,
}

impl UserCommand for CancelSchedule {
    type Outcome = bool;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<bool> {
        let caller = scope.caller(broker.core())?;
        Ok(duemq_core::schedules::cancel(broker.core_mut(), &caller, wire_name(&self.exchange), &self.id)?)
    }

    fn deed(&self, was_pending: &bool, _: &Scope) -> Option<Deed> {
        was_pending.then(|| deed("cancelled a schedule", &self.exchange, &self.id))
    }
}

pub async fn cancel(ops: &Management, who: &Identity, vhost: &str, exchange: &str, id: &str) -> Result<()> {
    let command = CancelSchedule { exchange: exchange.into(), id: id.into() };
    found(ops.command(who, Some(vhost), command).await?, "pending schedule", id)
}

struct PurgeSchedules {
    exchange: String,
}

impl UserCommand for PurgeSchedules {
    type Outcome = u64;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<u64> {
        let caller = scope.caller(broker.core())?;
        Ok(duemq_core::schedules::purge(broker.core_mut(), &caller, wire_name(&self.exchange))?)
    }

    fn deed(&self, removed: &u64, _: &Scope) -> Option<Deed> {
        Some(Deed::new("purged an exchange", &self.exchange).counting(*removed))
    }
}

/// Gives the number of messages that it removed.
pub async fn purge(ops: &Management, who: &Identity, vhost: &str, exchange: &str) -> Result<u64> {
    ops.command(who, Some(vhost), PurgeSchedules { exchange: exchange.into() }).await
}
