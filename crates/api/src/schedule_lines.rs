//! The endpoints that move held messages in bulk, as JSON Lines.

use axum::extract::Query;
use axum::response::{AppendHeaders, IntoResponse};
use bytes::Bytes;
use duemq_management::schedule_lines::{self, LinesQuery};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{Call, Json, Routes};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Rest {
    /// The `x-next-cursor` header of the answer before. The last answer has none.
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Imported {
    imported: usize,
}

pub(crate) fn add(routes: &mut Routes) {
    const PATH: &str = "/schedule-lines/{vhost}/{exchange}";
    routes.get(PATH, "Export held messages as JSON Lines", |c: Call<Query<Rest>>| async move {
        let (lines, next) =
            schedule_lines::export(&c.ops, &c.who, &c.path["vhost"], &c.path["exchange"], c.query.0.cursor).await?;
        let next = AppendHeaders(next.map(|cursor| ("x-next-cursor", cursor)));
        Ok(([("content-type", "application/jsonl")], next, lines).into_response())
    });
    routes.post(PATH, "Import JSON Lines, up to the first bad one", |c: Call<Query<LinesQuery>, Bytes>| async move {
        let imported =
            schedule_lines::import(&c.ops, &c.who, &c.path["vhost"], &c.path["exchange"], c.body, c.query.0).await?;
        Ok(Json(Imported { imported }))
    });
}
