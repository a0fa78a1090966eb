//! From what an operation gives to a status code and a body, and to their description.

use axum::http::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use duemq_management::definitions::ImportReport;
use duemq_management::health::Health;
use duemq_management::{Error, ListQuery, Page, Result};
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;
use utoipa::openapi::schema::{ArrayBuilder, OneOfBuilder};
use utoipa::openapi::{RefOr, Schema};

use crate::routes::Schemas;

/// What a request says about the form of its answer.
pub struct Shape {
    pub(crate) list: ListQuery,
    pub(crate) method: Method,
}

/// A status code, what it means, and the schema of its body.
pub(crate) type Outcome = (StatusCode, &'static str, Option<RefOr<Schema>>);

pub trait Answer {
    /// Whether it can be paged, filtered and sorted.
    const IS_LIST: bool = false;
    /// Whether `columns` can narrow it.
    const HAS_COLUMNS: bool = true;

    fn respond(self, shape: &Shape) -> Result<Response>;
    fn describe(schemas: &mut Schemas) -> Vec<Outcome>;
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Failure<'a> {
    error: &'a str,
    reason: &'a str,
}

fn json(status: StatusCode, body: &impl Serialize) -> Response {
    let body = serde_json::to_vec(body).expect("a view has only plain data");
    (status, [(CONTENT_TYPE, "application/json")], body).into_response()
}

pub(crate) fn failure(status: StatusCode, error: &str, reason: &str) -> Response {
    json(status, &Failure { error, reason })
}

/// An operation's error as an answer.
pub(crate) struct Failed(pub Error);

impl IntoResponse for Failed {
    fn into_response(self) -> Response {
        let text = self.0.to_string();
        let (status, error, reason) = match self.0 {
            Error::Invalid(_) => (StatusCode::BAD_REQUEST, "bad_request", &*text),
            Error::InvalidPaging(_) => (StatusCode::BAD_REQUEST, "invalid_pagination_parameters", &*text),
            Error::PageOutOfRange(_) => (StatusCode::BAD_REQUEST, "page_out_of_range", &*text),
            Error::Unauthenticated => (StatusCode::UNAUTHORIZED, "not_authorized", "Not_Authorized"),
            Error::Forbidden(_) => (StatusCode::UNAUTHORIZED, "not_authorised", &*text),
            Error::PublishRefused(_) => {
                (StatusCode::BAD_REQUEST, "bad_request", &*format!("403 ACCESS_REFUSED - {text}"))
            }
            Error::Missing(_) => (StatusCode::NOT_FOUND, "Object Not Found", "Not Found"),
            Error::NoVhost(_) => (StatusCode::NOT_FOUND, "not_found", "vhost_not_found"),
            Error::NotFound(_) => (StatusCode::NOT_FOUND, "not_found", &*text),
            Error::Protected(_) => (StatusCode::PRECONDITION_FAILED, "precondition_failed", &*text),
            Error::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "service_unavailable", &*text),
        };
        let mut response = failure(status, error, reason);
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"DueMQ\""));
        }
        response
    }
}

/// Copies the field at a dotted path, if there is one. In a list it does so for each item.
fn pick(from: &Value, path: &str, to: &mut Value) {
    if let Value::Array(items) = from {
        if !to.is_array() {
            *to = vec![Value::Object(Map::new()); items.len()].into();
        }
        return items.iter().zip(to.as_array_mut().into_iter().flatten()).for_each(|(from, to)| pick(from, path, to));
    }
    let (name, rest) = path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)));
    let Some((field, to)) = from.get(name).zip(to.as_object_mut()) else { return };
    match rest.filter(|_| field.is_object() || field.is_array()) {
        Some(rest) => pick(field, rest, to.entry(name).or_insert_with(|| Map::new().into())),
        None => _ = to.insert(name.into(), field.clone()),
    }
}

impl Shape {
    fn columns(&self) -> Option<&str> {
        self.list.columns.as_deref().filter(|columns| !columns.is_empty())
    }

    /// As in RabbitMQ, only a request that makes something is told that it was the vhost that is missing.
    pub(crate) fn failure(&self, error: Error) -> Response {
        Failed(match error {
            Error::NoVhost(name) if matches!(self.method, Method::GET | Method::DELETE) => Error::Missing(name),
            other => other,
        })
        .into_response()
    }

    fn page<T: Serialize>(&self, page: &Page<T>) -> Response {
        if self.list.page.is_some() { json(StatusCode::OK, page) } else { json(StatusCode::OK, &page.items) }
    }
}

fn narrowed(view: &impl Serialize, columns: &str) -> Value {
    let (whole, mut part) = (serde_json::json!(view), Value::Object(Map::new()));
    columns.split(',').for_each(|path| pick(&whole, path.trim(), &mut part));
    part
}

impl Answer for () {
    fn respond(self, _: &Shape) -> Result<Response> {
        Ok(StatusCode::NO_CONTENT.into_response())
    }

    fn describe(_: &mut Schemas) -> Vec<Outcome> {
        vec![(StatusCode::NO_CONTENT, "Done, and on disk", None)]
    }
}

/// Whether something is new.
impl Answer for bool {
    fn respond(self, _: &Shape) -> Result<Response> {
        Ok(if self { StatusCode::CREATED } else { StatusCode::NO_CONTENT }.into_response())
    }

    fn describe(_: &mut Schemas) -> Vec<Outcome> {
        vec![(StatusCode::CREATED, "Created, and on disk", None), (StatusCode::NO_CONTENT, "It was there before", None)]
    }
}

/// One object.
pub struct Json<T>(pub T);

impl<T: Serialize + ToSchema> Answer for Json<T> {
    fn respond(self, shape: &Shape) -> Result<Response> {
        Ok(match shape.columns() {
            Some(columns) => json(StatusCode::OK, &narrowed(&self.0, columns)),
            None => json(StatusCode::OK, &self.0),
        })
    }

    fn describe(schemas: &mut Schemas) -> Vec<Outcome> {
        vec![(StatusCode::OK, "Success", Some(schemas.of::<T>()))]
    }
}

/// A list that the operation has filtered, sorted and paged.
impl<T: Serialize + ToSchema> Answer for Page<T> {
    const IS_LIST: bool = true;

    fn respond(self, shape: &Shape) -> Result<Response> {
        Ok(match shape.columns() {
            Some(columns) => shape.page(&self.map(|item| narrowed(&item, columns))),
            None => shape.page(&self),
        })
    }

    fn describe(schemas: &mut Schemas) -> Vec<Outcome> {
        let list = ArrayBuilder::new().items(schemas.of::<T>());
        let either = OneOfBuilder::new().item(list).item(schemas.of::<Page<Value>>());
        vec![(StatusCode::OK, "The list or, with `page`, a page of the same items", Some(either.into()))]
    }
}

/// As in RabbitMQ, most lists come whole, whatever page is asked for.
impl<T: Serialize + ToSchema> Answer for Vec<T> {
    const IS_LIST: bool = true;

    fn respond(self, shape: &Shape) -> Result<Response> {
        let list = ListQuery { page: None, ..shape.list.clone() };
        Paged(self).respond(&Shape { list, method: shape.method.clone() })
    }

    fn describe(schemas: &mut Schemas) -> Vec<Outcome> {
        let list = ArrayBuilder::new().items(schemas.of::<T>());
        vec![(StatusCode::OK, "The whole list: `page` is ignored", Some(list.into()))]
    }
}

/// A list that is yet to be filtered, sorted and paged.
pub(crate) struct Paged<T>(pub Vec<T>);

impl<T: Serialize + ToSchema> Answer for Paged<T> {
    const IS_LIST: bool = true;

    fn respond(self, shape: &Shape) -> Result<Response> {
        if shape.list.page.is_none() && shape.list.sort.is_none() && !shape.list.sort_reverse {
            return Page::whole(self.0).respond(shape);
        }
        let rows: Vec<Value> = self.0.iter().map(|item| serde_json::json!(item)).collect();
        shape.list.select(&rows, Value::clone)?.respond(shape)
    }

    fn describe(schemas: &mut Schemas) -> Vec<Outcome> {
        Page::<T>::describe(schemas)
    }
}

pub(crate) fn health_response(health: Health) -> Response {
    json(if health.is_ok() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, &health)
}

impl Answer for Health {
    fn respond(self, _: &Shape) -> Result<Response> {
        Ok(health_response(self))
    }

    fn describe(schemas: &mut Schemas) -> Vec<Outcome> {
        let schema = Some(schemas.of::<Self>());
        vec![(StatusCode::OK, "It passed", schema.clone()), (StatusCode::SERVICE_UNAVAILABLE, "It failed", schema)]
    }
}

/// Something that a POST has made, by its address relative to the request's.
pub(crate) struct Located(pub String);

impl Answer for Located {
    fn respond(self, _: &Shape) -> Result<Response> {
        Ok((StatusCode::CREATED, [("location", self.0)]).into_response())
    }

    fn describe(_: &mut Schemas) -> Vec<Outcome> {
        vec![(StatusCode::CREATED, "On disk. `Location` says where it is", None)]
    }
}

/// Scripts expect RabbitMQ's 204, which has no body, so the whole report comes only when it is asked for.
pub(crate) struct Imported {
    pub report: ImportReport,
    pub is_in_body: bool,
}

impl Answer for Imported {
    fn respond(self, _: &Shape) -> Result<Response> {
        let summary = [("x-imported", self.report.summary())];
        Ok(match self.is_in_body {
            true => (summary, json(StatusCode::OK, &self.report)).into_response(),
            false => (StatusCode::NO_CONTENT, summary).into_response(),
        })
    }

    fn describe(schemas: &mut Schemas) -> Vec<Outcome> {
        vec![
            (StatusCode::NO_CONTENT, "On disk. `X-Imported` counts what was created, replaced and left", None),
            (StatusCode::OK, "The same, with `report=true`", Some(schemas.of::<ImportReport>())),
        ]
    }
}

/// Anything else.
impl Answer for Response {
    const HAS_COLUMNS: bool = false;

    fn respond(self, _: &Shape) -> Result<Response> {
        Ok(self)
    }

    fn describe(_: &mut Schemas) -> Vec<Outcome> {
        vec![(StatusCode::OK, "Success", None)]
    }
}
