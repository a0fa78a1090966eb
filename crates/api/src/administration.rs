//! The endpoints of vhosts, users, permissions, policies, parameters and definitions.

use axum::extract::Query;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use bytes::Bytes;
use duemq_management::permissions::{self, Grant, TopicGrant};
use duemq_management::policies::{self, NewPolicy, PolicyKind};
use duemq_management::users::{self, NewUser, PasswordChange};
use duemq_management::vhosts::{self, NewVhost};
use duemq_management::{Error, Result, definitions, found, limits, parameters, policy_effects};
use serde::Deserialize;
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::answer::{Imported, Paged};
use crate::{Body, Call, Json, Routes};

#[derive(Deserialize, ToSchema)]
struct UserNames {
    users: Vec<String>,
}

#[derive(Deserialize, ToSchema)]
struct Password {
    password: String,
}

#[derive(serde::Serialize, ToSchema)]
struct PasswordVerdict {
    authenticated: bool,
}

#[derive(serde::Serialize, ToSchema)]
struct PasswordHash {
    ok: String,
}

#[derive(Deserialize, ToSchema)]
struct NewParameter {
    value: Value,
}

#[derive(Deserialize, ToSchema)]
struct NewLimit {
    /// A negative one means none.
    #[schema(value_type = i64)]
    value: Value,
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default)]
struct Reporting {
    /// Answer with what was created, replaced and left, and with the warnings.
    #[param(required = false)]
    #[serde(deserialize_with = "duemq_management::json::flag")]
    report: bool,
}

pub(crate) fn add(routes: &mut Routes) {
    add_vhosts(routes);
    add_users(routes);
    add_limits(routes);
    add_permissions(routes);
    add_policies::<false>(routes, "/policies");
    add_policies::<true>(routes, "/operator-policies");
    add_parameters(routes);
    const DEFINITIONS: &str = "/definitions /definitions/{vhost} /all-configuration";
    routes.get(DEFINITIONS, "Export definitions", |c: Call| async move {
        definitions::export(&c.ops, &c.who, c.path.get("vhost")).await.map(Json)
    });
    routes.post(
        DEFINITIONS,
        "Import definitions, as the body or as the field `file` of a multipart form, if the whole file is right",
        |c: Call<Query<Reporting>, Bytes>| async move {
            let file = uploaded(&c.headers, c.body).await?;
            let report = definitions::import(&c.ops, &c.who, c.path.get("vhost"), file).await?;
            Ok(Imported { report, is_in_body: c.query.report })
        },
    );
}

/// The body, or if that is a multipart form, its field `file`.
async fn uploaded(headers: &HeaderMap, body: Bytes) -> Result<Bytes> {
    let boundary = headers.get(CONTENT_TYPE).and_then(|kind| multer::parse_boundary(kind.to_str().ok()?).ok());
    let Some(boundary) = boundary else { return Ok(body) };
    let mut form = multer::Multipart::new(axum::body::Body::from(body).into_data_stream(), boundary);
    let broken = |error: multer::Error| Error::Invalid(format!("the multipart form cannot be read: {error}"));
    while let Some(field) = form.next_field().await.map_err(broken)? {
        if field.name() == Some("file") {
            return field.bytes().await.map_err(broken);
        }
    }
    Err(Error::Invalid("the multipart form has no field 'file' with the definitions".into()))
}

fn add_vhosts(routes: &mut Routes) {
    const ONE: &str = "/vhosts/{vhost}";
    routes.get("/vhosts", "Vhosts", |c: Call| async move { vhosts::list(&c.ops, &c.who).await.map(Paged) });
    routes.get(ONE, "A vhost", |c: Call| async move { vhosts::get(&c.ops, &c.who, &c.path["vhost"]).await.map(Json) });
    routes.put(ONE, "Create or change a vhost", |c: Call<(), Body<NewVhost>>| async move {
        vhosts::set(&c.ops, &c.who, &c.path["vhost"], c.body.0).await
    });
    routes.delete(
        ONE,
        "Delete a vhost",
        |c: Call| async move { vhosts::delete(&c.ops, &c.who, &c.path["vhost"]).await },
    );
    const PROTECTION: &str = "/vhosts/{vhost}/deletion/protection";
    routes.post(PROTECTION, "Protect a vhost from deletion", |c: Call| async move {
        vhosts::protect(&c.ops, &c.who, &c.path["vhost"], true).await
    });
    routes.delete(PROTECTION, "Lift a vhost's protection", |c: Call| async move {
        vhosts::protect(&c.ops, &c.who, &c.path["vhost"], false).await
    });
}

fn add_limits(routes: &mut Routes) {
    const OF_VHOST: &str = "/vhost-limits/{vhost}/{limit}";
    const OF_USER: &str = "/user-limits/{user}/{limit}";
    routes.get("/vhost-limits /vhost-limits/{vhost}", "Limits by vhost", |c: Call| async move {
        limits::of_vhosts(&c.ops, &c.who, c.path.get("vhost")).await
    });
    let summary = "Set a vhost's max-connections, max-queues or max-held-messages";
    routes.put(OF_VHOST, summary, |c: Call<(), Body<NewLimit>>| async move {
        limits::change_of_vhost(&c.ops, &c.who, &c.path["vhost"], &c.path["limit"], Some(&c.body.0.value)).await
    });
    routes.delete(OF_VHOST, "Clear a vhost's limit", |c: Call| async move {
        limits::change_of_vhost(&c.ops, &c.who, &c.path["vhost"], &c.path["limit"], None).await
    });
    routes.get("/user-limits /user-limits/{user}", "Limits by user", |c: Call| async move {
        limits::of_users(&c.ops, &c.who, c.path.get("user")).await
    });
    routes.put(OF_USER, "Set a user's max-connections or max-channels", |c: Call<(), Body<NewLimit>>| async move {
        limits::change_of_user(&c.ops, &c.who, &c.path["user"], &c.path["limit"], Some(&c.body.0.value)).await
    });
    routes.delete(OF_USER, "Clear a user's limit, or all", |c: Call| async move {
        limits::change_of_user(&c.ops, &c.who, &c.path["user"], &c.path["limit"], None).await
    });
}

fn add_users(routes: &mut Routes) {
    const ONE: &str = "/users/{user}";
    routes.get("/users", "Users", |c: Call| async move { users::list(&c.ops, &c.who).await.map(Paged) });
    routes.get("/users/without-permissions", "Users who may enter no vhost", |c: Call| async move {
        users::list_without_permissions(&c.ops, &c.who).await.map(Paged)
    });
    routes.own(|routes| {
        routes.post(
            "/users/{user}/authenticate",
            "Check a user's password",
            |c: Call<(), Body<Password>>| async move {
                let authenticated =
                    users::is_password(&c.ops, &c.who, &c.path["user"], c.body.0.password.as_bytes()).await?;
                Ok(Json(PasswordVerdict { authenticated }))
            },
        );
        routes.put("/whoami/password", "Change one's own password", |c: Call<(), Body<PasswordChange>>| async move {
            users::change_own_password(&c.ops, &c.who, c.body.0).await
        });
    });
    routes.get("/auth/hash_password/{password}", "A salted SHA-256 hash of a password", |c: Call| async move {
        Ok(Json(PasswordHash { ok: users::hash_password(&c.ops, &c.who, &c.path["password"]).await? }))
    });
    routes.post("/users/bulk-delete", "Delete users", |c: Call<(), Body<UserNames>>| async move {
        users::delete_many(&c.ops, &c.who, c.body.0.users).await.map(drop)
    });
    routes.get(ONE, "A user", |c: Call| async move { users::get(&c.ops, &c.who, &c.path["user"]).await.map(Json) });
    routes.put(ONE, "Create or change a user", |c: Call<(), Body<NewUser>>| async move {
        users::set(&c.ops, &c.who, &c.path["user"], c.body.0).await
    });
    routes.delete(ONE, "Delete a user", |c: Call| async move { users::delete(&c.ops, &c.who, &c.path["user"]).await });
}

fn add_permissions(routes: &mut Routes) {
    const ONE: &str = "/permissions/{vhost}/{user}";
    const TOPIC: &str = "/topic-permissions/{vhost}/{user}";
    routes.get(
        "/permissions /vhosts/{vhost}/permissions /users/{user}/permissions",
        "Permissions",
        |c: Call| async move { permissions::list(&c.ops, &c.who, c.path.get("vhost"), c.path.get("user")).await },
    );
    routes.get(ONE, "A user's permission in a vhost", |c: Call| async move {
        permissions::get(&c.ops, &c.who, &c.path["vhost"], &c.path["user"]).await.map(Json)
    });
    routes.put(ONE, "Set a permission", |c: Call<(), Body<Grant>>| async move {
        permissions::set(&c.ops, &c.who, &c.path["vhost"], &c.path["user"], c.body.0).await
    });
    routes.delete(ONE, "Clear a permission", |c: Call| async move {
        permissions::clear(&c.ops, &c.who, &c.path["vhost"], &c.path["user"]).await
    });
    let lists = "/topic-permissions /vhosts/{vhost}/topic-permissions /users/{user}/topic-permissions";
    routes.get(lists, "Topic permissions", |c: Call| async move {
        permissions::list_topics(&c.ops, &c.who, c.path.get("vhost"), c.path.get("user")).await
    });
    routes.get(TOPIC, "A user's topic permissions in a vhost", |c: Call| async move {
        let all = permissions::list_topics(&c.ops, &c.who, c.path.get("vhost"), c.path.get("user")).await?;
        found(!all.is_empty(), "topic permission for", &c.path["user"]).map(|()| all)
    });
    routes.put(TOPIC, "Set a topic permission", |c: Call<(), Body<TopicGrant>>| async move {
        permissions::set_topic(&c.ops, &c.who, &c.path["vhost"], &c.path["user"], c.body.0).await
    });
    routes.delete(&format!("{TOPIC} {TOPIC}/{{exchange}}"), "Clear topic permissions", |c: Call| async move {
        permissions::clear_topics(&c.ops, &c.who, &c.path["vhost"], &c.path["user"], c.path.get("exchange")).await
    });
}

fn add_policies<const OPERATOR: bool>(routes: &mut Routes, base: &str) {
    const fn kind(operator: bool) -> PolicyKind {
        if operator { PolicyKind::Operator } else { PolicyKind::Ordinary }
    }
    let one = &format!("{base}/{{vhost}}/{{name}}");
    routes.get(&format!("{base} {base}/{{vhost}}"), "Policies", |c: Call| async move {
        policies::list(&c.ops, &c.who, kind(OPERATOR), c.path.get("vhost")).await
    });
    routes.get(one, "A policy", |c: Call| async move {
        policies::get(&c.ops, &c.who, kind(OPERATOR), &c.path["vhost"], &c.path["name"]).await.map(Json)
    });
    routes.put(one, "Set a policy", |c: Call<(), Body<NewPolicy>>| async move {
        policies::set(&c.ops, &c.who, kind(OPERATOR), &c.path["vhost"], &c.path["name"], c.body.0).await
    });
    routes.post(&format!("{one}/preview"), "What a policy would do", |c: Call<(), Body<NewPolicy>>| async move {
        let (vhost, name) = (&c.path["vhost"], &c.path["name"]);
        policy_effects::preview(&c.ops, &c.who, kind(OPERATOR), vhost, name, Some(&c.body.0)).await.map(Json)
    });
    routes.delete(one, "Clear a policy", |c: Call| async move {
        policies::clear(&c.ops, &c.who, kind(OPERATOR), &c.path["vhost"], &c.path["name"]).await
    });
}

fn add_parameters(routes: &mut Routes) {
    const ONE: &str = "/parameters/{component}/{vhost}/{name}";
    const GLOBAL: &str = "/global-parameters/{name}";
    routes.get(
        "/parameters /parameters/{component} /parameters/{component}/{vhost}",
        "Parameters",
        |c: Call| async move { parameters::list(&c.ops, &c.who, c.path.get("component"), c.path.get("vhost")).await },
    );
    routes.get(ONE, "A parameter", |c: Call| async move {
        parameters::get(&c.ops, &c.who, &c.path["component"], &c.path["vhost"], &c.path["name"]).await.map(Json)
    });
    routes.put(ONE, "Set a parameter", |c: Call<(), Body<NewParameter>>| async move {
        parameters::set(&c.ops, &c.who, &c.path["component"], &c.path["vhost"], &c.path["name"], &c.body.0.value).await
    });
    routes.delete(ONE, "Clear a parameter", |c: Call| async move {
        parameters::clear(&c.ops, &c.who, &c.path["component"], &c.path["vhost"], &c.path["name"]).await
    });
    routes.get("/global-parameters", "Global parameters", |c: Call| async move {
        parameters::list_global(&c.ops, &c.who).await
    });
    routes.get(GLOBAL, "A global parameter", |c: Call| async move {
        parameters::get_global(&c.ops, &c.who, &c.path["name"]).await.map(Json)
    });
    routes.put(GLOBAL, "Set a global parameter", |c: Call<(), Body<NewParameter>>| async move {
        parameters::set_global(&c.ops, &c.who, &c.path["name"], &c.body.0.value).await
    });
    routes.delete(GLOBAL, "Clear a global parameter", |c: Call| async move {
        parameters::clear_global(&c.ops, &c.who, &c.path["name"]).await
    });
}
