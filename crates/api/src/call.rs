//! A request as a handler gets it: authenticated, with its query and its body read.

use axum::body::HttpBody;
use axum::extract::{FromRequestParts, Query, RawPathParams, Request};
use axum::http::header::CONNECTION;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use duemq_management::{Error, Identity, ListQuery, Management, Result, json};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::openapi::path::Parameter;
use utoipa::openapi::{RefOr, Schema};
use utoipa::{IntoParams, ToSchema};

use crate::access::identify;
use crate::answer::{Failed, Shape};
use crate::body::read_body;
use crate::routes::Schemas;
use crate::vocabulary::Vocabulary;

const MOST_COLUMNS: usize = 200;

pub struct Call<Q = (), B = ()> {
    pub ops: Management,
    pub who: Identity,
    pub path: PathValues,
    pub list: ListQuery,
    pub query: Q,
    pub headers: HeaderMap,
    pub body: B,
}

/// The decoded values of the path's `{names}`. Indexing by a name that the path lacks gives `""`.
pub struct PathValues(RawPathParams);

impl PathValues {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find_map(|(key, value)| (key == name).then_some(value))
    }
}

impl std::ops::Index<&str> for PathValues {
    type Output = str;

    fn index(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }
}

pub(crate) fn read_query<T: DeserializeOwned>(uri: &Uri) -> Result<T> {
    Query::try_from_uri(uri).map(|Query(it)| it).map_err(|rejection| Error::Invalid(rejection.body_text()))
}

/// An endpoint's own part of the query.
pub trait Parameters: Sized + Send + 'static {
    fn read(request: &Parts) -> Result<Self>;
    fn describe() -> Vec<Parameter>;
}

impl Parameters for () {
    fn read(_: &Parts) -> Result<()> {
        Ok(())
    }

    fn describe() -> Vec<Parameter> {
        Vec::new()
    }
}

impl<T: DeserializeOwned + IntoParams + Send + 'static> Parameters for Query<T> {
    fn read(request: &Parts) -> Result<Self> {
        read_query(&request.uri).map(Query)
    }

    fn describe() -> Vec<Parameter> {
        T::into_params(|| None)
    }
}

/// An endpoint's body.
pub trait Input: Sized + Send + 'static {
    const MOST_BYTES: usize;

    fn read(body: Bytes) -> Result<Self>;
    fn describe(schemas: &mut Schemas) -> Option<RefOr<Schema>>;
}

/// RabbitMQ's endpoints ignore a body where none is needed.
impl Input for () {
    const MOST_BYTES: usize = 1 << 20;

    fn read(_: Bytes) -> Result<()> {
        Ok(())
    }

    fn describe(_: &mut Schemas) -> Option<RefOr<Schema>> {
        None
    }
}

/// `MIB` is the limit on its size.
pub struct Body<T, const MIB: usize = 1>(pub T);

impl<T: DeserializeOwned + ToSchema + Send + 'static, const MIB: usize> Input for Body<T, MIB> {
    const MOST_BYTES: usize = MIB << 20;

    fn read(body: Bytes) -> Result<Self> {
        json::parse(&body).map(Self)
    }

    fn describe(schemas: &mut Schemas) -> Option<RefOr<Schema>> {
        Some(schemas.of::<T>())
    }
}

/// A file of JSON, which the operation reads.
impl Input for Bytes {
    const MOST_BYTES: usize = 64 << 20;

    fn read(body: Bytes) -> Result<Self> {
        Ok(body)
    }

    fn describe(schemas: &mut Schemas) -> Option<RefOr<Schema>> {
        Some(schemas.of::<serde_json::Value>())
    }
}

/// Describes the part of a [`ListQuery`] that single objects take too.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it is only described")]
pub(crate) struct Columns {
    /// The only fields to show, with commas between them and dots for one inside another.
    columns: Option<String>,
}

impl<Q: Parameters, B: Input> Call<Q, B> {
    /// The body is read only once the user is known.
    pub(crate) async fn read(
        ops: Management,
        request: Request,
        vocabulary: Option<&Vocabulary>,
    ) -> std::result::Result<(Self, Shape), Box<Response>> {
        let (mut parts, body) = request.into_parts();
        // An unread body may end the connection, so the client is told not to send its next request on it.
        let closing = (!body.is_end_stream()).then_some([(CONNECTION, "close")]);
        let refuse = |error: Error| Box::new((closing.clone(), Failed(error)).into_response());
        let who = identify(&parts, &ops).await.map_err(refuse)?;
        let path = RawPathParams::from_request_parts(&mut parts, &()).await;
        let path = PathValues(path.map_err(|rejection| refuse(Error::Invalid(rejection.body_text())))?);
        let Query(list): Query<ListQuery> = Parameters::read(&parts).map_err(refuse)?;
        if list.columns.as_ref().is_some_and(|columns| columns.split(',').count() > MOST_COLUMNS) {
            return Err(refuse(Error::Invalid(format!("a request may name {MOST_COLUMNS} columns at most"))));
        }
        let ops = ops.with_sampling(read_query(&parts.uri).unwrap_or_default());
        let query = Q::read(&parts).map_err(refuse)?;
        let body = read_body(body, B::MOST_BYTES).await?;
        let known = vocabulary.map_or(Ok(()), |vocabulary| vocabulary.check(&parts.uri, &body));
        let body = known.and_then(|()| B::read(body)).map_err(|error| Box::new(Failed(error).into_response()))?;
        let shape = Shape { list: list.clone(), method: parts.method };
        Ok((Self { ops, who, path, list, query, headers: parts.headers, body }, shape))
    }
}
