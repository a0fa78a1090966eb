//! Reading the bodies of requests, within limits for each and for all together.

use std::error::Error;
use std::time::Duration;

use axum::BoxError;
use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::sync::Semaphore;

use crate::answer::{Failed, failure};

/// A client has this long to send a body.
pub const BODY_TIME: Duration = Duration::from_secs(60);
/// Each body may always have this much, so that others cannot use up its share.
const FREE_BYTES: usize = 64 << 10;
const SHARED_MIB: usize = 512;
static SHARED_BYTES: Semaphore = Semaphore::const_new(SHARED_MIB << 20);

#[derive(Debug, thiserror::Error)]
#[error("the requests that are being received have reached the limit of {SHARED_MIB} MiB; try again")]
struct NoRoom;

/// The same bytes, which count against the limit of all bodies until the last one is read.
pub fn rationed(body: Body) -> Body {
    let (mut size, mut shares) = (0, Vec::new());
    Body::from_stream(body.into_data_stream().map(move |piece| -> Result<Bytes, BoxError> {
        let piece = piece?;
        size += piece.len();
        if size > FREE_BYTES {
            shares.push(SHARED_BYTES.try_acquire_many(piece.len().try_into()?).map_err(|_| NoRoom)?);
        }
        Ok(piece)
    }))
}

/// The refusal, if that limit is why a body could not be read.
pub fn lack_of_room(error: &(dyn Error + 'static)) -> Option<duemq_management::Error> {
    let lack = std::iter::successors(Some(error), |it| (*it).source()).find(|it| it.is::<NoRoom>())?;
    Some(duemq_management::Error::Unavailable(lack.to_string()))
}

pub(crate) async fn read_body(body: Body, most: usize) -> Result<Bytes, Box<Response>> {
    let too_large = || {
        let reason = format!("the body is cut short, or has more than the {most} bytes that this request may have");
        failure(StatusCode::PAYLOAD_TOO_LARGE, "payload_too_large", &reason)
    };
    if body.size_hint().lower() > most as u64 {
        return Err(too_large().into());
    }
    Err(Box::new(match tokio::time::timeout(BODY_TIME, axum::body::to_bytes(rationed(body), most)).await {
        Ok(Ok(bytes)) => return Ok(bytes),
        Ok(Err(error)) => lack_of_room(&error).map_or_else(too_large, |lack| Failed(lack).into_response()),
        Err(_) => failure(StatusCode::REQUEST_TIMEOUT, "timeout", "the body took more than a minute"),
    }))
}
