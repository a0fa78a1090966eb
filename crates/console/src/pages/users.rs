//! Users: list, inspect, add, change and delete.

use std::sync::Arc;

use duemq_management::Role;
use duemq_management::users::{self, NewUser, UserView};
use duemq_wire::printable;

use super::{ADMINISTRATION, Section, permissions};
use crate::failure::Result;
use crate::input::Problem;
use crate::routes::{Done, done};
use crate::view::form::{Field, Form};
use crate::view::{Column, Empty, Inline, Page, Tone, format};
use crate::visit::Visit;

pub const SECTION: Section = Section {
    label: "Users",
    group: ADMINISTRATION,
    icon: "M9 2.5a3 3 0 1 0 0 6 3 3 0 0 0 0-6zM3 15.5c0-3 2.5-4.5 6-4.5s6 1.5 6 4.5",
    path: "/users",
    role: Role::Administrator,
    needs_vhost: false,
    routes: |routes| {
        permissions::routes(routes).page("/users", list).page("/user", show).form("/user/edit", ask, set).form(
            "/user/delete",
            ask_delete,
            delete,
        )
    },
};

fn tags(user: &UserView) -> Inline {
    Inline::words(user.tags.iter().map(|tag| Inline::badge(printable(tag), Tone::Neutral)))
}

async fn list(visit: Arc<Visit>) -> Result<Page> {
    let page = visit.page_of(users::list(&visit.api, &visit.who).await?, |user| user.name.clone())?;
    let granted = duemq_management::permissions::list(&visit.api, &visit.who, None, None).await?;
    let row = |user: &UserView| {
        let vhosts: Vec<_> = granted.iter().filter(|it| it.user == user.name).map(|it| it.vhost.as_str()).collect();
        vec![
            Inline::link(&user.name, visit.about("/user", &user.name)),
            tags(user),
            if vhosts.is_empty() {
                Inline::badge("none", Tone::Warn)
            } else {
                Inline::name(format::shortened(&vhosts.join(", "), 120))
            },
            if user.password_hash.is_empty() { "None" } else { "Set" }.into(),
        ]
    };
    let columns = ["Name", "Tags", "Virtual hosts", "Password"].map(Column::text);
    let card = visit.list("user", &page, columns, row, Empty::new("No users", "Add one for each application."));
    let page = Page::new("Users", "Tags open the console and the API. Permissions open virtual hosts.");
    Ok(page.action("New user", visit.href("/user/edit", &[]), Tone::Accent).with(card))
}

async fn show(visit: Arc<Visit>) -> Result<Page> {
    let user = users::get(&visit.api, &visit.who, visit.name()).await?;
    Ok(Page::new(&user.name, Inline::words(["User".into(), tags(&user)]))
        .action("Change password or tags", visit.about("/user/edit", &user.name), Tone::Neutral)
        .action("Delete", visit.about("/user/delete", &user.name), Tone::Bad)
        .with_all(permissions::cards(&visit).await?))
}

async fn ask(visit: Arc<Visit>) -> Result<Form> {
    let (password, again) = (Field::password("password", "Password"), Field::password("again", "Password again"));
    let tags = Field::text("tags", "Tags").hint(
        "With commas between them: management, policymaker, monitoring or administrator. An application needs none.",
    );
    let Some(name) = visit.query.given("name") else {
        let fields = [Field::text("name", "Name").required(), password.required(), again.required(), tags];
        return Ok(Form::new("New user", "Add user", fields).back(visit.href("/users", &[])));
    };
    let user = users::get(&visit.api, &visit.who, name).await?;
    let fields = [
        password.hint("Leave it empty to keep the present one. A new one signs the user out."),
        again,
        tags.initial(user.tags.join(", ")),
    ];
    Ok(Form::new("Change a user", "Save user", fields).lead(Inline::name(name)).back(visit.about("/user", name)))
}

async fn set(visit: Arc<Visit>) -> Result<Done> {
    let sent = &visit.sent;
    let name = visit.name_or_new(users::get(&visit.api, &visit.who, sent.get("name")).await.is_ok())?;
    if sent.get("password") != sent.get("again") {
        return Err(Problem::at("password", "The two passwords differ. Enter them again.").into());
    }
    let tags = sent.get("tags").split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(String::from).collect();
    let user = NewUser { password: sent.given("password").map(String::from), tags: Some(tags), ..NewUser::default() };
    users::set(&visit.api, &visit.who, name, user).await?;
    done(visit.about("/user", name), "The user was saved.")
}

async fn ask_delete(visit: Arc<Visit>) -> Result<Form> {
    let name = users::get(&visit.api, &visit.who, visit.name()).await?.name;
    let own = (visit.who.name() == Some(&name)).then(|| Inline::badge("This is you.", Tone::Bad));
    let outcome = [Inline::code(&name), "loses all permissions, is signed out, and has all connections closed.".into()];
    Ok(Form::confirm("Delete this user?", "Delete", outcome.into_iter().chain(own)).back(visit.about("/user", &name)))
}

async fn delete(visit: Arc<Visit>) -> Result<Done> {
    users::delete(&visit.api, &visit.who, visit.name()).await?;
    done(visit.href("/users", &[]), "The user was deleted.")
}
