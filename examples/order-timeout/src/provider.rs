//! A stand-in payment provider. It keeps its books in memory, and loses or repeats a notice, or fails, on request.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::Result;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use reqwest::{Client, Url};
use serde::Deserialize;
use tokio::net::TcpListener;
use tokio::sync::Mutex;

use crate::orders::OrderId;
use crate::payments::{Payment, http_client};

struct Provider {
    books: Mutex<HashMap<String, Payment>>,
    /// How many more requests to close a payment are to fail.
    failures: AtomicU32,
    http: Client,
    shop: Url,
}

#[derive(Deserialize)]
struct Faults {
    /// How many notices the shop gets, if not one.
    notices: Option<u8>,
}

pub async fn serve(listener: TcpListener, shop: Url) -> Result<()> {
    let router = Router::new()
        .route("/payments/{id}", get(look_up).post(pay))
        .route("/payments/{id}/close", post(close))
        .route("/failures/{count}", post(fail))
        .with_state(Arc::new(Provider { books: Mutex::default(), failures: 0.into(), http: http_client()?, shop }));
    Ok(axum::serve(listener, router).await?)
}

impl Provider {
    /// Paying and closing race here, and the first one stands.
    async fn decide(&self, id: &OrderId, outcome: Payment) -> Payment {
        *self.books.lock().await.entry(id.to_string()).or_insert(outcome)
    }

    async fn notify(&self, id: &OrderId) -> Result<()> {
        self.http.post(self.shop.join(&format!("orders/{id}/payment-notice"))?).send().await?.error_for_status()?;
        Ok(())
    }
}

async fn look_up(State(provider): State<Arc<Provider>>, Path(id): Path<OrderId>) -> Json<Payment> {
    Json(provider.books.lock().await.get(&id.to_string()).copied().unwrap_or(Payment::Open))
}

async fn close(State(provider): State<Arc<Provider>>, Path(id): Path<OrderId>) -> Result<Json<Payment>, StatusCode> {
    match provider.failures.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)) {
        Ok(_) => Err(StatusCode::SERVICE_UNAVAILABLE),
        Err(_) => Ok(Json(provider.decide(&id, Payment::Closed).await)),
    }
}

async fn fail(State(provider): State<Arc<Provider>>, Path(count): Path<u32>) {
    provider.failures.store(count, Relaxed);
}

async fn pay(
    State(provider): State<Arc<Provider>>,
    Path(id): Path<OrderId>,
    Query(faults): Query<Faults>,
) -> (StatusCode, Json<Payment>) {
    if provider.decide(&id, Payment::Paid).await == Payment::Closed {
        return (StatusCode::CONFLICT, Json(Payment::Closed));
    }
    for _ in 0..faults.notices.unwrap_or(1) {
        // A notice that fails is not sent again: it is one more lost notice.
        provider.notify(&id).await.ok();
    }
    (StatusCode::OK, Json(Payment::Paid))
}
