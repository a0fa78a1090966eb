//! The query parameters and body fields that one of DueMQ's own endpoints knows. It refuses all others.
//!
//! They are read from the endpoint's description, so what the OpenAPI document lists is exactly what is accepted.

use std::collections::BTreeMap;

use axum::http::Uri;
use duemq_management::Result;
use duemq_management::json::{self, check_known};
use serde::de::IgnoredAny;
use utoipa::openapi::path::{Operation, ParameterIn};
use utoipa::openapi::{RefOr, Schema};

use crate::Schemas;
use crate::call::read_query;

pub(crate) struct Vocabulary {
    parameters: Vec<String>,
    /// `None` if the body is a file, which the operation reads.
    fields: Option<Vec<String>>,
}

fn fields_of(schema: &RefOr<Schema>, schemas: &Schemas) -> Vec<String> {
    match schema {
        RefOr::Ref(named) => schemas.find(named).map(|schema| fields_of(schema, schemas)).unwrap_or_default(),
        RefOr::T(Schema::AllOf(parts)) => parts.items.iter().flat_map(|part| fields_of(part, schemas)).collect(),
        RefOr::T(Schema::Object(object)) => object.properties.keys().cloned().collect(),
        RefOr::T(_) => Vec::new(),
    }
}

impl Vocabulary {
    pub fn of(operation: &Operation, schemas: &Schemas) -> Self {
        let parameters = operation.parameters.iter().flatten().filter(|it| it.parameter_in == ParameterIn::Query);
        let body = operation.request_body.as_ref().and_then(|body| body.content.values().next()?.schema.as_ref());
        let fields = match body {
            Some(schema) => Some(fields_of(schema, schemas)).filter(|fields| !fields.is_empty()),
            None => Some(Vec::new()),
        };
        Self { parameters: parameters.map(|it| it.name.clone()).collect(), fields }
    }

    pub fn check(&self, uri: &Uri, body: &[u8]) -> Result<()> {
        let query: Vec<(String, String)> = read_query(uri)?;
        check_known("query parameter", query.iter().map(|(name, _)| name), &self.parameters)?;
        let Some(fields) = &self.fields else { return Ok(()) };
        check_known("field", json::parse::<BTreeMap<String, IgnoredAny>>(body)?.keys(), fields)
    }
}
