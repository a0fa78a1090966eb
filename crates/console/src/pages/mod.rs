//! The sections of the menu, and their pages.

mod account;
mod agenda;
mod bindings;
mod connections;
mod contents;
mod dead_letters;
mod deaths;
mod definitions;
mod exchanges;
mod flow;
mod history;
mod limits;
mod links;
mod losses;
mod messages;
mod overview;
pub mod pausing;
mod permissions;
mod policies;
mod policy_effects;
mod publishing;
mod queue_forms;
mod queues;
mod schedule_forms;
mod schedules;
mod search;
mod shovels;
mod timeline;
mod timing;
mod topology;
mod users;
mod vhosts;

use axum::http::StatusCode;
use duemq_core::Rights;
use duemq_management::Role;

use crate::failure::Failure;
use crate::routes::Routes;
use crate::view::Inline;
use crate::visit::Visit;

/// In the order of the menu.
pub static SECTIONS: &[Section] = &[
    overview::SECTION,
    timeline::SECTION,
    queues::SECTION,
    dead_letters::SECTION,
    topology::SECTION,
    exchanges::SECTION,
    connections::SECTION,
    policies::SECTION,
    shovels::SECTION,
    users::SECTION,
    vhosts::SECTION,
    definitions::SECTION,
];

/// With those that the menu does not list.
pub fn all() -> impl Iterator<Item = &'static Section> {
    SECTIONS.iter().chain([&account::SECTION])
}

const BROKER: Option<&str> = Some("Broker");
const ADMINISTRATION: Option<&str> = Some("Administration");

pub struct Section {
    pub label: &'static str,
    pub group: Option<&'static str>,
    /// An SVG path in a square of 18, drawn as an outline.
    pub icon: &'static str,
    /// Of its first page.
    pub path: &'static str,
    /// Others are not shown it. What a user may do is decided by each operation all the same.
    pub role: Role,
    pub needs_vhost: bool,
    pub routes: fn(Routes) -> Routes,
}

impl Section {
    /// Why this user is not shown its pages, not even an empty form.
    pub fn refusal(&self, visit: &Visit) -> Option<Failure> {
        let text = if !visit.who.has(self.role) {
            format!("Your tags do not give you access to {}.", self.label.to_lowercase())
        } else if self.needs_vhost && visit.vhost.is_empty() {
            "You have no permissions in any virtual host.".to_owned()
        } else if let Some(asked) = visit.query.given("vhost").filter(|it| self.needs_vhost && *it != visit.vhost) {
            format!(
                "There is no virtual host {asked:?} in which you have permissions. The menu leads to {:?}.",
                visit.vhost
            )
        } else {
            return None;
        };
        Some(Failure::new(StatusCode::FORBIDDEN, text))
    }

    /// Why an administrator finds no buttons here.
    pub fn caveat(&self, visit: &Visit) -> Option<Inline> {
        let is_shut_out =
            matches!(visit.rights, Rights::None) && visit.who.has(Role::Administrator) && !visit.vhost.is_empty();
        let link = Inline::link("Set your permissions", visit.about("/permission", visit.who.name()?));
        let text = "You have no permissions in this virtual host, so you can neither read messages nor declare here.";
        (self.needs_vhost && is_shut_out).then(|| Inline::words([text.into(), link]))
    }
}
