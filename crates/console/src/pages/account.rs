//! One's own password, which the user's name in the frame leads to.

use std::sync::Arc;

use duemq_management::Role;
use duemq_management::users::{self, PasswordChange};

use super::Section;
use crate::failure::Result;
use crate::input::{Input, Problem};
use crate::routes::{Done, done};
use crate::view::Inline;
use crate::view::form::{Field, Form};
use crate::visit::Visit;

pub static SECTION: Section = Section {
    label: "Your password",
    group: None,
    icon: "",
    path: "/password",
    role: Role::Management,
    needs_vhost: false,
    routes: |routes| routes.form("/password", ask, change),
};

/// From the fields `password` and `password_again`.
pub fn read_password(sent: &Input) -> Result<Option<String>> {
    if sent.get("password") != sent.get("password_again") {
        return Err(Problem::at("password", "The two passwords differ. Enter them again.").into());
    }
    Ok(sent.given("password").map(String::from))
}

async fn ask(visit: Arc<Visit>) -> Result<Form> {
    let current = Field::password("current_password", "Current password").autocomplete("current-password");
    let fields = [
        current.required().known_as(&["current_password"]),
        Field::password("password", "New password").required().hint("Programs that log in as you need it too."),
        Field::password("password_again", "New password again").required(),
    ];
    let form = Form::new("Change your password", "Change password", fields);
    Ok(form.lead(Inline::name(visit.who.name().unwrap_or_default())).back(visit.href("/", &[])))
}

async fn change(visit: Arc<Visit>) -> Result<Done> {
    let password = read_password(&visit.sent)?.ok_or(Problem::at("password", "Enter a new password."))?;
    let change = PasswordChange { current_password: visit.sent.get("current_password").into(), password };
    users::change_own_password(&visit.api, &visit.who, change).await?;
    done(visit.href("/", &[]), "Your password was changed.")
}
