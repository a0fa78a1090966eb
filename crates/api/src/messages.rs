//! The endpoints of messages: in queues, and held by exchanges.

use axum::extract::Query;
use duemq_management::browsing::{self, BrowseQuery};
use duemq_management::messages::{self, GetRequest, NewMessage};
use duemq_management::replay::{self, Selection};
use duemq_management::schedule_history::{self, HistoryEvent};
use duemq_management::schedules::{self, ScheduleChange, SchedulesFilter, SchedulesQuery};
use duemq_management::timeline::{self, TimelineQuery};
use duemq_management::{Error, NewSchedule, Result, exchanges};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Body, Call, Json, Routes};

/// Room for the largest usual message in base64.
const MESSAGE_MIB: usize = 24;

#[derive(Serialize, ToSchema)]
struct Routed {
    /// Whether it reached a queue or is held.
    routed: bool,
}

#[derive(Serialize, ToSchema)]
struct Discarded {
    discarded: u64,
}

#[derive(Serialize, ToSchema)]
struct Expired {
    expired: u64,
}

#[derive(Serialize, ToSchema)]
struct Cancelled {
    cancelled: u64,
}

#[derive(Serialize, ToSchema)]
struct History {
    /// Newest first.
    items: Vec<HistoryEvent>,
}

/// Either of the two.
#[derive(Deserialize, ToSchema)]
struct Chosen {
    /// As browsing gives them.
    positions: Option<Vec<String>>,
    #[serde(default)]
    all: bool,
}

impl Chosen {
    fn selection(self) -> Result<Selection> {
        match (self.positions, self.all) {
            (Some(positions), false) => Ok(Selection::Positions(positions)),
            (None, true) => Ok(Selection::All),
            _ => Err(Error::Invalid(r#"say which messages, with either "positions": [...] or "all": true"#.into())),
        }
    }
}

pub(crate) fn add(routes: &mut Routes) {
    add_queued(routes);
    routes.own(add_browsing);
    routes.own(add_schedules);
}

fn add_queued(routes: &mut Routes) {
    routes.post(
        "/exchanges/{vhost}/{exchange}/publish",
        "Publish",
        |c: Call<(), Body<NewMessage, MESSAGE_MIB>>| async move {
            Ok(Json(Routed {
                routed: messages::publish(&c.ops, &c.who, &c.path["vhost"], &c.path["exchange"], c.body.0).await?,
            }))
        },
    );
    routes.post("/queues/{vhost}/{queue}/get", "Take messages", |c: Call<(), Body<GetRequest>>| async move {
        messages::get(&c.ops, &c.who, &c.path["vhost"], &c.path["queue"], c.body.0).await
    });
}

fn add_browsing(routes: &mut Routes) {
    routes.get(
        "/queues/{vhost}/{queue}/messages",
        "Browse without consuming",
        |c: Call<Query<BrowseQuery>>| async move {
            browsing::list(&c.ops, &c.who, &c.path["vhost"], &c.path["queue"], &c.query).await.map(Json)
        },
    );
    routes.post("/queues/{vhost}/{queue}/replay", "Send messages back", |c: Call<(), Body<Chosen>>| async move {
        replay::replay(&c.ops, &c.who, &c.path["vhost"], &c.path["queue"], c.body.0.selection()?).await.map(Json)
    });
    routes.post("/queues/{vhost}/{queue}/discard", "Remove messages", |c: Call<(), Body<Chosen>>| async move {
        let discarded =
            replay::discard(&c.ops, &c.who, &c.path["vhost"], &c.path["queue"], c.body.0.selection()?).await?;
        Ok(Json(Discarded { discarded }))
    });
    routes.post(
        "/queues/{vhost}/{queue}/expire",
        "End the TTL of messages now",
        |c: Call<(), Body<Chosen>>| async move {
            let expired =
                replay::expire(&c.ops, &c.who, &c.path["vhost"], &c.path["queue"], c.body.0.selection()?).await?;
            Ok(Json(Expired { expired }))
        },
    );
}

fn add_schedules(routes: &mut Routes) {
    const ALL: &str = "/schedules/{vhost}/{exchange}";
    const ONE: &str = "/schedules/{vhost}/{exchange}/{id}";
    routes.get(ALL, "Held messages in due order", |c: Call<Query<SchedulesQuery>>| async move {
        schedules::list(&c.ops, &c.who, &c.path["vhost"], &c.path["exchange"], c.query.0).await.map(Json)
    });
    routes.delete(ALL, "Cancel what the same `GET` would list", |c: Call<Query<SchedulesFilter>>| async move {
        let cancelled = schedules::cancel_all(&c.ops, &c.who, &c.path["vhost"], &c.path["exchange"], c.query.0).await?;
        Ok(Json(Cancelled { cancelled }))
    });
    routes.get(ONE, "A held message", |c: Call| async move {
        schedules::get(&c.ops, &c.who, &c.path["vhost"], &c.path["exchange"], &c.path["id"]).await.map(Json)
    });
    routes.put(ONE, "Create or replace a schedule", |c: Call<(), Body<NewSchedule, MESSAGE_MIB>>| async move {
        schedules::set(&c.ops, &c.who, &c.path["vhost"], &c.path["exchange"], &c.path["id"], c.body.0).await
    });
    routes.patch(ONE, "Move, fire, pause or resume a held message", |c: Call<(), Body<ScheduleChange>>| async move {
        schedules::change(&c.ops, &c.who, &c.path["vhost"], &c.path["exchange"], &c.path["id"], c.body.0).await
    });
    routes.delete(ONE, "Cancel a held message", |c: Call| async move {
        schedules::cancel(&c.ops, &c.who, &c.path["vhost"], &c.path["exchange"], &c.path["id"]).await
    });
    routes.get(&format!("{ONE}/history"), "What has become of an id", |c: Call| async move {
        let items = schedule_history::of(&c.ops, &c.who, &c.path["vhost"], &c.path["exchange"], &c.path["id"]).await?;
        Ok(Json(History { items }))
    });
    routes.put("/exchanges/{vhost}/{exchange}/pause", "Release nothing for now", |c: Call| async move {
        exchanges::set_paused(&c.ops, &c.who, &c.path["vhost"], &c.path["exchange"], true).await
    });
    routes.put("/exchanges/{vhost}/{exchange}/resume", "Release what is due again", |c: Call| async move {
        exchanges::set_paused(&c.ops, &c.who, &c.path["vhost"], &c.path["exchange"], false).await
    });
    let timelines = "/timeline /timeline/{vhost} /timeline/{vhost}/{exchange}";
    routes.get(timelines, "When held messages fall due and TTLs run out", |c: Call<Query<TimelineQuery>>| async move {
        timeline::get(&c.ops, &c.who, c.path.get("vhost"), c.path.get("exchange"), c.query.0).await.map(Json)
    });
}
