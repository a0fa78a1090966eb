//! Users: list, inspect, add, change and delete.

use std::sync::Arc;

use duemq_management::Role;
use duemq_management::limits::Limit;
use duemq_management::users::{self, NewUser, UserView};
use duemq_wire::printable;

use super::account::read_password;
use super::{ADMINISTRATION, Section, limits, permissions};
use crate::failure::Result;
use crate::input::{Input, Problem};
use crate::routes::{Done, done};
use crate::view::form::{Field, Form};
use crate::view::{Card, Column, Empty, Facts, Inline, Page, Tone, format};
use crate::visit::Visit;

pub const SECTION: Section = Section {
    label: "Users",
    group: ADMINISTRATION,
    icon: "M9 2.5a3 3 0 1 0 0 6 3 3 0 0 0 0-6zM3 15.5c0-3 2.5-4.5 6-4.5s6 1.5 6 4.5",
    path: "/users",
    role: Role::Administrator,
    needs_vhost: false,
    routes: |routes| {
        permissions::routes(routes)
            .page("/users", list)
            .page("/user", show)
            .form("/user/edit", ask, set)
            .form("/user/limits", limits::ask_of_user, limits::set_of_user)
            .form("/user/delete", ask_delete, delete)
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
    let limits = Card::new("Limits", Facts::default().with("Now", limits::summary(Limit::OF_USER, Some(&user.limits))));
    Ok(Page::new(&user.name, Inline::words(["User".into(), tags(&user)]))
        .action("Change password or tags", visit.about("/user/edit", &user.name), Tone::Neutral)
        .action("Delete", visit.about("/user/delete", &user.name), Tone::Bad)
        .with_all(permissions::cards(&visit).await?)
        .with(limits.tool(Inline::Button("Set limits", visit.about("/user/limits", &user.name), Tone::Neutral))))
}

/// Each with what it opens.
const TAGS: [(&str, &str); 5] = [
    ("management", "The console and the API, for the user's own virtual hosts. An application needs no tag."),
    ("policymaker", "Also policies and shovels."),
    ("monitoring", "Also all connections, charts and nodes."),
    ("administrator", "Everything, users and permissions included."),
    ("impersonator", "Publishing with another user's name as user_id."),
];

fn tag_fields(own: &[String]) -> impl Iterator<Item = Field> {
    let others: Vec<_> = own.iter().map(String::as_str).filter(|tag| TAGS.iter().all(|it| it.0 != *tag)).collect();
    let others = Field::text("tags", "Other tags").initial(others.join(", "));
    let choices = TAGS.map(|(tag, hint)| Field::checkbox(tag, tag, own.iter().any(|it| it == tag)).hint(hint));
    choices.into_iter().chain([others.hint("With commas between them. They mean nothing to DueMQ.")])
}

fn read_tags(sent: &Input) -> Result<Vec<String>> {
    let is_known = |word: &&str| TAGS.iter().any(|(tag, _)| tag.eq_ignore_ascii_case(word));
    if let Some(tag) = sent.get("tags").split([',', ' ', ';']).find(is_known) {
        return Err(Problem::at("tags", format!("Take “{tag}” out of the other tags, and tick it above.")).into());
    }
    let others = sent.get("tags").split(',').map(str::trim).filter(|tag| !tag.is_empty());
    Ok(TAGS.iter().map(|it| it.0).filter(|tag| sent.is_set(tag)).chain(others).map(String::from).collect())
}

async fn ask(visit: Arc<Visit>) -> Result<Form> {
    let (password, again) =
        (Field::password("password", "Password"), Field::password("password_again", "Password again"));
    let Some(name) = visit.query.given("name") else {
        let mut fields = vec![Field::text("name", "Name").required(), password.required(), again.required()];
        fields.extend(tag_fields(&[]));
        return Ok(Form::new("New user", "Add user", fields).back(visit.href("/users", &[])));
    };
    let mut fields =
        vec![password.hint("Leave it empty to keep the present one. A new one signs the user out."), again];
    fields.extend(tag_fields(&users::get(&visit.api, &visit.who, name).await?.tags));
    Ok(Form::new("Change a user", "Save user", fields).lead(Inline::name(name)).back(visit.about("/user", name)))
}

async fn set(visit: Arc<Visit>) -> Result<Done> {
    let sent = &visit.sent;
    let name = visit.name_or_new(users::get(&visit.api, &visit.who, sent.get("name")).await.is_ok())?;
    let user = NewUser { password: read_password(sent)?, tags: Some(read_tags(sent)?), ..NewUser::default() };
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
