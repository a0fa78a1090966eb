//! Held messages: list, look up, create, move, cancel, purge and count by due time.

use duemq_core::{Caller, Message, Repeat, ScheduleQuery, Scheduled, When};
use duemq_wire::Value as Field;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};

use super::new_schedule::no_route;
use super::{Due, Encoding, MessageView, NewSchedule, Slice, exchange_id, exchange_ids, own, page_limit, wire_name};
use crate::error::{found, invalid};
use crate::management::aside;
use crate::{Error, Identity, Management, Result, Role, json};

const MOST_BUCKETS: u64 = 1000;
/// Exchanges whose count one visit to the broker's thread starts.
const CENSUS_SLICE: usize = 64;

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

impl ScheduleView {
    fn of(scheduled: &Scheduled) -> Self {
        let message = Message::decode(&scheduled.stored);
        let (every, cron, timezone) = match message.schedule.and_then(|schedule| schedule.repeat) {
            None => (None, None, None),
            Some(Repeat::Every(period)) => (Some(period.0), None, None),
            Some(Repeat::Cron { expression, zone }) => (None, Some(expression.into()), zone.map(String::from)),
        };
        let (routing_key, payload_bytes) = (json::text(message.routing_key), message.body.len());
        Self { id: scheduled.id.clone(), due: scheduled.due, routing_key, payload_bytes, every, cron, timezone }
    }
}

impl Management {
    /// A page in due order.
    pub async fn schedules(
        &self,
        who: &Identity,
        vhost: &str,
        exchange: &str,
        query: SchedulesQuery,
    ) -> Result<Slice<ScheduleView>> {
        let (SchedulesQuery { from, to, mut cursor, .. }, wanted) = (query.clone(), page_limit(query.limit)?);
        let mut items = Vec::new();
        // One visit to the broker's thread passes only so many cancelled or hidden messages.
        loop {
            own!(vhost, exchange);
            let limit = wanted - items.len();
            let part = self.read(who, Role::Management, move |broker, who| {
                let query = ScheduleQuery {
                    from,
                    to,
                    cursor: cursor.as_deref().filter(|it| !it.is_empty()),
                    limit,
                    for_export: false,
                };
                Ok(broker.schedules(&who.caller(broker, &vhost)?, wire_name(&exchange), query)?)
            });
            let part = part.await?;
            items.extend(part.items.iter().map(ScheduleView::of));
            cursor = part.next;
            if cursor.is_none() || items.len() == wanted {
                return Ok(Slice { items, next: cursor });
            }
        }
    }

    pub async fn schedule(&self, who: &Identity, vhost: &str, exchange: &str, id: &str) -> Result<ScheduleDetail> {
        own!(vhost, exchange, id);
        let scheduled = self.read(who, Role::Management, move |broker, who| {
            let scheduled = broker.schedule(&who.caller(broker, &vhost)?, wire_name(&exchange), &id)?;
            scheduled.ok_or_else(|| Error::missing("pending schedule", &id))
        });
        let scheduled = scheduled.await?;
        let MessageView { exchange, properties, payload, payload_encoding, .. } =
            MessageView::of(&scheduled.stored, Encoding::String, None);
        Ok(ScheduleDetail { schedule: ScheduleView::of(&scheduled), exchange, properties, payload, payload_encoding })
    }

    /// Creates or replaces one, by a publish.
    pub async fn set_schedule(
        &self,
        who: &Identity,
        vhost: &str,
        exchange: &str,
        id: &str,
        schedule: NewSchedule,
    ) -> Result<bool> {
        let (mandatory, routing_key) = (schedule.mandatory.unwrap_or(true), schedule.message.routing_key.clone());
        let message = schedule.into_message(exchange, id)?;
        match self.publish_as(who, vhost, exchange, message, mandatory, Some(id.into())).await? {
            (false, _) if mandatory => Err(no_route(wire_name(exchange), routing_key.as_bytes())),
            (_, was_pending) => Ok(!was_pending),
        }
    }

    /// A delay of 0 fires it now.
    pub async fn move_schedule(&self, who: &Identity, vhost: &str, exchange: &str, id: &str, due: Due) -> Result<()> {
        own!(vhost, exchange, id);
        if due.delay.is_some() == due.at.is_some() {
            invalid!("say when it is due, with either 'delay' or 'at'");
        }
        let due = due.without_zone()?;
        let fields = json::to_table("the request", &json!({"delay": due.delay, "at": due.at}))?;
        self.wait_for_room().await?;
        self.write(who, Role::Management, move |broker, who| {
            let field = |name| fields.as_table().get(name).unwrap_or(Field::Void);
            let when = match field("at") {
                Field::Void => When::from_delay("delay", field("delay"), broker.epoch_ms()),
                at => When::from_time("at", at, broker.epoch_ms()),
            };
            let was_pending = broker.move_schedule(&who.caller(broker, &vhost)?, wire_name(&exchange), &id, when?)?;
            found(was_pending, "pending schedule", &id)
        })
        .await
    }

    pub async fn cancel_schedule(&self, who: &Identity, vhost: &str, exchange: &str, id: &str) -> Result<()> {
        own!(vhost, exchange, id);
        self.write(who, Role::Management, move |broker, who| {
            let was_pending = broker.cancel_schedule(&who.caller(broker, &vhost)?, wire_name(&exchange), &id)?;
            found(was_pending, "pending schedule", &id)
        })
        .await
    }

    /// Gives the number of messages that it removed.
    pub async fn purge_schedules(&self, who: &Identity, vhost: &str, exchange: &str) -> Result<u64> {
        own!(vhost, exchange);
        self.write(who, Role::Management, move |broker, who| {
            Ok(broker.purge_schedules(&who.caller(broker, &vhost)?, wire_name(&exchange))?)
        })
        .await
    }

    /// Counts what falls due at one exchange, or at all whose schedules the caller may read. No message is read.
    pub async fn timeline(
        &self,
        who: &Identity,
        vhost: Option<&str>,
        exchange: Option<&str>,
        query: TimelineQuery,
    ) -> Result<Timeline> {
        let (vhost, exchange) = (vhost.map(String::from), exchange.map(String::from));
        let survey = self.read(who, Role::Management, move |broker, who| {
            let Some((vhost, name)) = vhost.as_deref().zip(exchange.as_deref()) else {
                return Ok((broker.epoch_ms(), exchange_ids(broker, who, vhost.as_deref())?));
            };
            if !broker.may_see_all_schedules(&who.caller(broker, vhost)?, wire_name(name)) {
                return Err(Error::Forbidden(format!("read access to exchange '{}' refused", name.escape_debug())));
            }
            Ok((broker.epoch_ms(), vec![exchange_id(broker, who, vhost, name)?]))
        });
        let (now, ids) = survey.await?;
        let (from, step, buckets) =
            (query.from.unwrap_or(now), query.step.unwrap_or(60_000), query.buckets.unwrap_or(60));
        let end = step.checked_mul(buckets).and_then(|span| from.checked_add(span)).filter(|end| *end < 1 << 53);
        if step == 0 || !(1..=MOST_BUCKETS).contains(&buckets) || end.is_none() {
            invalid!("a timeline has 1 to {MOST_BUCKETS} buckets of 1 ms or more, not {buckets} of {step} from {from}");
        }
        let holders = self.gather(ids, |broker, id, holders| {
            let exchange = broker.state().exchanges.get(&id).filter(|it| it.messages_delayed() > 0)?;
            holders.push(exchange.definition.clone());
            Some(())
        });
        let mut counts = vec![0; buckets as usize];
        for slice in holders.await?.chunks(CENSUS_SLICE).map(<[_]>::to_vec) {
            let bounds: Vec<_> = (0..=buckets).map(|bucket| from + bucket * step).collect();
            let census = self.read(who, Role::Management, move |broker, who| {
                let caller = |vhost| Caller::new(vhost, who.name().map(Into::into));
                let readable =
                    slice.iter().filter(|it| broker.may_see_all_schedules(&caller(it.vhost), it.name.as_bytes()));
                Ok(broker.schedule_census(readable.map(|it| it.id), &bounds))
            });
            let census = census.await?;
            let found = aside(|| census.finish().map_err(|error| Error::Unavailable(error.to_string()))).await?;
            counts.iter_mut().zip(found).for_each(|(sum, count)| *sum += count);
        }
        Ok(Timeline { from, step, counts })
    }
}
