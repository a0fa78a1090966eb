//! The shop's HTTP API.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use serde::Deserialize;

use crate::orders::{CustomerId, OrderId};
use crate::shop::{Placement, Shop};

pub fn router(shop: Arc<Shop>) -> Router {
    Router::new()
        .route("/seats", get(free_seats))
        .route("/orders/{id}", get(show_order).put(place_order))
        .route("/orders/{id}/payment-notice", post(payment_notice))
        .route("/customers/{id}", delete(close_account))
        .with_state(shop)
}

#[derive(Deserialize)]
struct NewOrder {
    seat: u32,
    customer: Option<CustomerId>,
}

type Reply = Result<Response, Failure>;

async fn free_seats(State(shop): State<Arc<Shop>>) -> Reply {
    Ok(Json(shop.orders.free_seats(shop.settings.seats).await?).into_response())
}

async fn place_order(State(shop): State<Arc<Shop>>, Path(id): Path<OrderId>, Json(new): Json<NewOrder>) -> Reply {
    let (seat, seats) = (new.seat, shop.settings.seats);
    Ok(match shop.place(&id, seat, new.customer).await? {
        Placement::Placed(order) => (StatusCode::CREATED, Json(order)).into_response(),
        Placement::Repeated(order) => Json(order).into_response(),
        Placement::IdTaken => refuse(StatusCode::CONFLICT, format!("order {id} is for another seat: use a new id")),
        Placement::SeatTaken => refuse(StatusCode::CONFLICT, format!("seat {seat} is taken: see /seats")),
        Placement::NoSuchSeat => {
            refuse(StatusCode::UNPROCESSABLE_ENTITY, format!("there is no seat {seat}: choose from 1 to {seats}"))
        }
    })
}

async fn show_order(State(shop): State<Arc<Shop>>, Path(id): Path<OrderId>) -> Reply {
    Ok(match shop.orders.get(id.clone()).await? {
        Some(order) => Json(order).into_response(),
        None => refuse(StatusCode::NOT_FOUND, format!("there is no order {id}")),
    })
}

async fn payment_notice(State(shop): State<Arc<Shop>>, Path(id): Path<OrderId>) -> Reply {
    shop.check_payment(&id).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn close_account(State(shop): State<Arc<Shop>>, Path(customer): Path<CustomerId>) -> Reply {
    shop.close_account(&customer).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

fn refuse(status: StatusCode, reason: String) -> Response {
    (status, reason + "\n").into_response()
}

/// The database or the provider failed. The cause goes to the log, not to the customer.
struct Failure(anyhow::Error);

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Failure {
        Failure(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        eprintln!("a request failed: {:#}", self.0);
        refuse(StatusCode::SERVICE_UNAVAILABLE, "the shop cannot answer now: send the same request again".into())
    }
}
