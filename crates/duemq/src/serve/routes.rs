//! The HTTP listener's routes.

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use duemq_core::DiskState;
use serde_json::{Value, json};

use duemq_engine::Handle;

pub fn router(handle: Handle) -> Router {
    Router::new().route("/api/health/checks/alarms", get(alarms)).with_state(handle)
}

async fn alarms(State(handle): State<Handle>) -> (StatusCode, Json<Value>) {
    let reason = match handle.read(|broker| broker.disk_state()).await {
        Ok(DiskState::Roomy) => return (StatusCode::OK, Json(json!({"status": "ok"}))),
        Ok(_) => "the disk is nearly full".to_owned(),
        Err(stopped) => stopped.to_string(),
    };
    (StatusCode::SERVICE_UNAVAILABLE, Json(json!({"status": "failed", "reason": reason})))
}
