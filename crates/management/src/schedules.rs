//! Held messages: list, look up, create, move, pause and cancel.

use duemq_broker::Broker;
use duemq_core::schedules::{Amendment, GroupListing, GroupPage, SchedulePage, ScheduleQuery, ScheduleScan, Scheduled};
use duemq_core::{Message, Repeat, Selection, When};
use duemq_fields::{TableBuf, Value as Field};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use crate::browsing::{Slice, page_limit};
use crate::error::{found, invalid};
use crate::exchanges::wire_name;
use crate::messages::{Encoding, MessageView, Publish, wait_for_room};
use crate::new_schedule::{no_route, optional_paused};
use crate::slices::blocking;
use crate::{
    Attempt, Deed, Due, Error, Identity, Management, NewSchedule, Result, Scope, UserCommand, UserQuery, json,
};

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SchedulesQuery {
    /// Only the members of this group.
    pub group: Option<String>,
    /// The earliest due time, in epoch milliseconds.
    pub from: Option<u64>,
    /// The latest due time.
    pub to: Option<u64>,
    /// 100 unless given, and 1,000 at most.
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

/// Which held messages to cancel. Without any of these it is all.
#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SchedulesFilter {
    /// Only the members of this group.
    pub group: Option<String>,
    /// The earliest due time, in epoch milliseconds.
    pub from: Option<u64>,
    /// The latest due time.
    pub to: Option<u64>,
}

/// A new due time, `paused`, or both.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
pub struct ScheduleChange {
    #[serde(flatten)]
    pub due: Due,
    /// While it is paused, it is not released.
    #[serde(default, deserialize_with = "optional_paused")]
    pub paused: Option<bool>,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Which of a repeat's messages is pending, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub occurrence: Option<u64>,
    /// The repeat ends after this many messages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// The repeat has no occurrence after these epoch milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<u64>,
    /// The milliseconds by which jitter makes each occurrence of a cron expression later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jitter_offset: Option<u64>,
    /// Whether this one is paused, whatever its exchange is.
    pub paused: bool,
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
    pub(crate) fn of(scheduled: &Scheduled) -> Self {
        let message = Message::decode(&scheduled.stored);
        let schedule = message.schedule.unwrap_or_default();
        let (every, cron, timezone) = match schedule.repeat {
            None => (None, None, None),
            Some(Repeat::Every { period }) => (Some(period.0), None, None),
            Some(Repeat::Cron { expression, zone }) => (None, Some(expression.into()), zone.map(String::from)),
        };
        Self {
            id: scheduled.id.clone(),
            due: scheduled.due,
            routing_key: json::text(message.routing_key),
            payload_bytes: message.body.len(),
            every,
            cron,
            timezone,
            group: schedule.group.map(String::from),
            occurrence: schedule.occurrence(),
            count: schedule.series.count.map(u64::from),
            until: schedule.series.until.map(u64::from),
            jitter_offset: Some(schedule.series.offset.0).filter(|offset| *offset > 0),
            paused: scheduled.is_paused,
        }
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

impl ListSchedules {
    fn query(&self) -> ScheduleQuery<'_> {
        let Self { from, to, limit, for_export, .. } = *self;
        ScheduleQuery { from, to, cursor: self.cursor.as_deref(), limit, for_export }
    }
}

impl UserQuery for ListSchedules {
    type Answer = ScheduleScan;

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<ScheduleScan> {
        let core = broker.core();
        Ok(duemq_core::schedules::list(core, &scope.caller(core)?, wire_name(&self.exchange), self.query())?)
    }
}

struct ListGroup(ListSchedules, String);

impl UserQuery for ListGroup {
    type Answer = GroupListing;

    fn answer(self, broker: &Broker, scope: &Scope) -> Result<GroupListing> {
        let (core, Self(list, group)) = (broker.core(), &self);
        Ok(GroupListing::new(core, &scope.caller(core)?, wire_name(&list.exchange), group, list.query())?)
    }
}

impl UserCommand for GroupPage {
    type Outcome = SchedulePage;

    fn run(&mut self, broker: &mut Broker, _: &Scope) -> Attempt<SchedulePage> {
        Ok(self.read(broker.core_mut())?)
    }
}

async fn read_group(ops: &Management, who: &Identity, vhost: &str, query: ListGroup) -> Result<SchedulePage> {
    let listing = ops.query(who, Some(vhost), query).await?;
    ops.command_unsynced(who, vhost, blocking(|| Ok(listing.choose()?)).await?).await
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
    let SchedulesQuery { group, from, to, limit, cursor } = query;
    let (wanted, mut cursor, mut items) = (page_limit(limit)?, cursor.filter(|it| !it.is_empty()), Vec::new());
    loop {
        let limit = wanted - items.len();
        let query = ListSchedules { exchange: exchange.into(), from, to, cursor, limit, for_export: false };
        let part = match group.clone() {
            Some(group) => read_group(ops, who, vhost, ListGroup(query, group)).await?,
            None => read_page(ops, who, vhost, query).await?,
        };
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
    let (message, progress) = schedule.into_message(exchange, id)?;
    let publication = message.into_publication(exchange, mandatory)?;
    wait_for_room(ops).await?;
    let outcome =
        ops.command(who, Some(vhost), Publish { publication, replacing: Some((id.into(), progress)) }).await?;
    if mandatory && !outcome.is_routed {
        return Err(no_route(wire_name(exchange), routing_key.as_bytes()));
    }
    Ok(!outcome.has_replaced)
}

struct Amend {
    exchange: String,
    id: String,
    /// Either `delay` or `at`, or neither.
    due: TableBuf,
    is_paused: Option<bool>,
}

impl UserCommand for Amend {
    type Outcome = bool;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<bool> {
        let field = |name| self.due.as_table().get(name).filter(|value| *value != Field::Void);
        let now = broker.core().clock().epoch_ms();
        let at = field("at").map(|at| When::from_time("at", at, now));
        let when = at.or_else(|| field("delay").map(|delay| When::from_delay("delay", delay, now))).transpose()?;
        let (caller, change) = (scope.caller(broker.core())?, Amendment { when, is_paused: self.is_paused });
        Ok(duemq_core::schedules::amend(broker.core_mut(), &caller, wire_name(&self.exchange), &self.id, change)?)
    }

    fn deed(&self, was_pending: &bool, _: &Scope) -> Option<Deed> {
        let action = match self.is_paused {
            None => "moved a schedule",
            Some(true) => "paused a schedule",
            Some(false) => "resumed a schedule",
        };
        was_pending.then(|| deed(action, &self.exchange, &self.id))
    }
}

/// Moves, pauses or resumes one. A delay of 0 fires it now, unless it or its exchange is paused.
pub async fn change(
    ops: &Management,
    who: &Identity,
    vhost: &str,
    exchange: &str,
    id: &str,
    ScheduleChange { due, paused }: ScheduleChange,
) -> Result<()> {
    match (&due.delay, &due.at, paused) {
        (None, None, None) => invalid!("say when it is due, with either 'delay' or 'at', or whether it is 'paused'"),
        (Some(_), Some(_), _) => invalid!("say when it is due, with either 'delay' or 'at'"),
        _ => {}
    }
    let due = due.without_zone()?;
    let due = json::to_table("the request", &json!({"delay": due.delay, "at": due.at}))?;
    wait_for_room(ops).await?;
    let command = Amend { exchange: exchange.into(), id: id.into(), due, is_paused: paused };
    found(ops.command(who, Some(vhost), command).await?, "pending schedule", id)
}

pub async fn reschedule(
    ops: &Management,
    who: &Identity,
    vhost: &str,
    exchange: &str,
    id: &str,
    due: Due,
) -> Result<()> {
    change(ops, who, vhost, exchange, id, ScheduleChange { due, paused: None }).await
}

pub async fn set_paused(
    ops: &Management,
    who: &Identity,
    vhost: &str,
    exchange: &str,
    id: &str,
    paused: bool,
) -> Result<()> {
    change(ops, who, vhost, exchange, id, ScheduleChange { due: Due::default(), paused: Some(paused) }).await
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

struct CancelSchedules {
    exchange: String,
    filter: SchedulesFilter,
    /// Made once, since it depends on the clocks.
    selection: Option<Selection>,
}

impl UserCommand for CancelSchedules {
    type Outcome = u64;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<u64> {
        let (caller, core, filter) = (scope.caller(broker.core())?, broker.core_mut(), &self.filter);
        let fresh = duemq_core::schedules::selection(core, filter.group.as_deref(), filter.from, filter.to)?;
        let selection = *self.selection.get_or_insert(fresh);
        Ok(duemq_core::schedules::cancel_selected(core, &caller, wire_name(&self.exchange), selection)?)
    }

    fn deed(&self, removed: &u64, _: &Scope) -> Option<Deed> {
        let deed = match &self.filter {
            SchedulesFilter { group: Some(group), .. } => deed("cancelled schedules of a group", &self.exchange, group),
            SchedulesFilter { from: None, to: None, .. } => Deed::new("purged an exchange", &self.exchange),
            _ => Deed::new("cancelled schedules by due time", &self.exchange),
        };
        Some(deed.counting(*removed))
    }
}

/// Cancels all that a listing with this filter has, at once, and gives the number.
pub async fn cancel_all(
    ops: &Management,
    who: &Identity,
    vhost: &str,
    exchange: &str,
    filter: SchedulesFilter,
) -> Result<u64> {
    ops.command(who, Some(vhost), CancelSchedules { exchange: exchange.into(), filter, selection: None }).await
}
