//! The table of endpoints. Adding a handler also describes it, from its types, in the OpenAPI document.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Query, Request, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, Method};
use axum::middleware::{Next, from_fn, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, any, get};
use bytes::Bytes;
use duemq_management::{Error, ListQuery, Management, Result};
use utoipa::openapi::path::{HttpMethod, Operation, OperationBuilder, ParameterBuilder, ParameterIn};
use utoipa::openapi::request_body::RequestBodyBuilder;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{
    ComponentsBuilder, Content, Info, OpenApiBuilder, Paths, Ref, RefOr, Required, ResponseBuilder, Schema,
    SecurityRequirement,
};
use utoipa::{PartialSchema, ToSchema};

use crate::answer::{Answer, Failed, Failure};
use crate::call::{Call, Columns, Input, Parameters};
use crate::guard;
use crate::vocabulary::Vocabulary;

const JSON: &str = "application/json";
const STRICTNESS: &str = "DueMQ's own: a query parameter or body field that is not listed here is refused.";

/// The named schemas of the document.
#[derive(Default)]
pub struct Schemas(Vec<(String, RefOr<Schema>)>);

impl Schemas {
    /// Generic types share a name whatever their parameter, so those are written out in place.
    pub fn of<T: ToSchema>(&mut self) -> RefOr<Schema> {
        T::schemas(&mut self.0);
        if std::any::type_name::<T>().contains('<') {
            return T::schema();
        }
        self.0.push((T::name().into(), T::schema()));
        Ref::from_schema_name(T::name()).into()
    }

    pub(crate) fn find(&self, reference: &Ref) -> Option<&RefOr<Schema>> {
        let wanted = reference.ref_location.rsplit('/').next()?;
        self.0.iter().find_map(|(name, schema)| (name == wanted).then_some(schema))
    }
}

#[derive(Default)]
pub struct Routes {
    handlers: BTreeMap<String, MethodRouter<Management>>,
    paths: Paths,
    schemas: Schemas,
    /// Whether the endpoints that are being added are DueMQ's own.
    are_own: bool,
}

macro_rules! methods {
    ($($name:ident $filter:ident $method:ident,)*) => {$(
        /// `paths` are one or more below `/api`, with spaces between them.
        pub fn $name<Q: Parameters, B: Input, A: Answer, F: Future<Output = Result<A>> + Send + 'static>(
            &mut self,
            paths: &str,
            summary: &str,
            handler: fn(Call<Q, B>) -> F,
        ) {
            for path in paths.split_whitespace() {
                self.add((MethodFilter::$filter, HttpMethod::$method), &format!("/api{path}"), summary, handler);
            }
        }
    )*};
}

impl Routes {
    methods! { get GET Get, put PUT Put, post POST Post, patch PATCH Patch, delete DELETE Delete, }

    /// Adds endpoints that RabbitMQ does not have. Unlike its own, they refuse what they do not know.
    pub fn own(&mut self, add: impl FnOnce(&mut Self)) {
        self.are_own = true;
        add(self);
        self.are_own = false;
    }

    pub(crate) fn add<Q: Parameters, B: Input, A: Answer, F: Future<Output = Result<A>> + Send + 'static>(
        &mut self,
        (filter, method): (MethodFilter, HttpMethod),
        path: &str,
        summary: &str,
        handler: fn(Call<Q, B>) -> F,
    ) {
        let mut operation = self.describe::<Q, B, A>(path, method == HttpMethod::Get);
        operation.summary = Some(summary.into());
        operation.description = self.are_own.then(|| STRICTNESS.into());
        let vocabulary = self.are_own.then(|| Arc::new(Vocabulary::of(&operation, &self.schemas)));
        self.paths.add_path_operation(path, vec![method], operation);
        let serve = move |State(management): State<Management>, request: Request| async move {
            match Call::read(management, request, vocabulary.as_deref()).await {
                Ok((call, shape)) => {
                    let answer = handler(call).await.and_then(|answer| answer.respond(&shape));
                    answer.unwrap_or_else(|error| shape.failure(error))
                }
                Err(refusal) => *refusal,
            }
        };
        let others = self.handlers.remove(path).unwrap_or_default();
        self.handlers.insert(path.into(), others.on(filter, serve));
    }

    /// An endpoint that needs no login.
    pub(crate) fn open(&mut self, path: &str, summary: &str, handler: MethodRouter<Management>) {
        let operation = OperationBuilder::new().summary(Some(summary)).securities(Some([]));
        let operation = operation.response("200", ResponseBuilder::new().description("Success"));
        self.paths.add_path_operation(path, vec![HttpMethod::Get], operation);
        self.handlers.insert(path.into(), handler);
    }

    fn describe<Q: Parameters, B: Input, A: Answer>(&mut self, path: &str, is_get: bool) -> Operation {
        let names = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let in_path = names.map(|name| {
            let parameter = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Path);
            parameter.required(Required::True).schema(Some(String::schema())).build()
        });
        let listing = (is_get && A::IS_LIST).then(Query::<ListQuery>::describe).into_iter().flatten();
        // No list of DueMQ's own has pages, or names to filter by.
        let listing = listing.filter(|parameter| !self.are_own || parameter.name.starts_with("sort"));
        let columns = (is_get && A::HAS_COLUMNS).then(Query::<Columns>::describe).into_iter().flatten();
        let body = B::describe(&mut self.schemas)
            .map(|schema| RequestBodyBuilder::new().content(JSON, Content::new(Some(schema))).build());
        let mut operation = OperationBuilder::new()
            .tag(path.split('/').nth(2).filter(|_| path.starts_with("/api")).unwrap_or("metrics"))
            .parameters(Some(in_path.chain(Q::describe()).chain(listing).chain(columns)))
            .request_body(body);
        let outcomes = A::describe(&mut self.schemas).into_iter();
        let outcomes = outcomes.map(|(status, meaning, schema)| (status.as_str().to_owned(), meaning, schema));
        let failure = ("default".into(), "Why it failed", Some(self.schemas.of::<Failure>()));
        for (status, meaning, schema) in outcomes.chain([failure]) {
            let mut response = ResponseBuilder::new().description(meaning).build();
            response.content.extend(schema.map(|schema| (JSON.into(), Content::new(Some(schema)))));
            operation = operation.response(status, response);
        }
        operation.build()
    }

    /// With the guard in front, which needs a `ConnectInfo<SocketAddr>` on each request.
    /// Like RabbitMQ, it takes each path with a slash at its end too.
    pub fn into_router(self, management: Management) -> Router {
        let components = ComponentsBuilder::new()
            .schemas_from_iter(self.schemas.0)
            .security_scheme("basic", SecurityScheme::Http(Http::new(HttpAuthScheme::Basic)))
            .security_scheme("bearer", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
        let document = OpenApiBuilder::new()
            .info(Info::new("DueMQ management API", env!("CARGO_PKG_VERSION")))
            .paths(self.paths)
            .components(Some(components.build()))
            .security(Some(["basic", "bearer"].map(|scheme| SecurityRequirement::new(scheme, [""; 0]))));
        let document = Bytes::from(document.build().to_json().expect("the document has only plain data"));
        let router = Router::new()
            .route("/api/openapi.json", get(move || async move { ([(CONTENT_TYPE, JSON)], document) }))
            .route("/api/{*unknown}", any(|| async { Failed(Error::Missing("such endpoint".into())) }));
        let router = self.handlers.iter().fold(router, |router, (path, handler)| {
            let (slashed, member) = (format!("{path}/"), format!("{path}/{{"));
            let alias = match self.handlers.keys().any(|other| other.starts_with(&member)) {
                true => handler.clone().layer(from_fn(refuse_delete)),
                false => handler.clone(),
            };
            router.route(&slashed, alias).route(path, handler.clone())
        });
        router
            .route_layer(from_fn_with_state(management.clone(), guard))
            .route_layer(map_response(mark))
            .with_state(management)
    }
}

/// A slash at the end may stand before an empty name, and deleting that must not delete the whole collection.
async fn refuse_delete(request: Request, next: Next) -> Response {
    match *request.method() {
        Method::DELETE => {
            Failed(Error::Missing("such endpoint: the last name in the path is empty".into())).into_response()
        }
        _ => next.run(request).await,
    }
}

/// Answers hold users' text and secrets, so a browser must neither keep them nor take them for a page.
async fn mark(mut response: Response) -> Response {
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
