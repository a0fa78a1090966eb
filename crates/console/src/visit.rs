//! One request of a user who is signed in, and the addresses that lead on from it.

use duemq_core::{Resource, Right, Rights};
use duemq_management::{Identity, Management};

use crate::input::{Input, Problem};
use crate::pages::Section;

#[derive(Clone)]
pub struct Visit {
    pub api: Management,
    pub who: Identity,
    /// The one in the query if the user may enter it, or else `/`, or else the user's first. Empty if they have none.
    pub vhost: String,
    pub vhosts: Vec<String>,
    /// In this vhost. They only decide which buttons there are: each operation checks for itself.
    pub rights: Rights,
    pub section: &'static Section,
    pub path: &'static str,
    /// Names are in the query and not in the path, where a browser would resolve `.` and `..`.
    pub query: Input,
    /// The fields of a form.
    pub sent: Input,
}

pub fn address<'a>(path: &str, query: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

impl Visit {
    /// What the page is about, such as a queue.
    pub fn name(&self) -> &str {
        self.query.get("name")
    }

    /// For a form that edits what the query names, or else adds something, which must not replace another.
    pub fn name_or_new(&self, is_taken: bool) -> Result<&str, Problem> {
        match self.query.given("name") {
            Some(name) => Ok(name),
            None if is_taken => {
                Err(Problem::at("name", "This name is taken. Choose another, or edit the one that has it."))
            }
            None => self.sent.required("name", "a name"),
        }
    }

    pub fn may_use_queue(&self, right: Right, name: &str) -> bool {
        self.rights.allow(right, Resource::Queue(name.as_bytes()))
    }

    pub fn may_use_exchange(&self, right: Right, name: &str) -> bool {
        self.rights.allow(right, Resource::Exchange(name.as_bytes()))
    }

    /// An address in this vhost.
    pub fn href(&self, path: &str, query: &[(&str, &str)]) -> String {
        let vhost = Some(("vhost", self.vhost.as_str())).filter(|(_, name)| !name.is_empty());
        address(path, vhost.into_iter().chain(query.iter().copied()))
    }

    pub fn about(&self, path: &str, name: &str) -> String {
        self.href(path, &[("name", name)])
    }

    /// This page with other values for some parameters. An empty value leaves its parameter out.
    pub fn here(&self, changes: &[(&str, &str)]) -> String {
        let kept = self.query.pairs().filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
        address(self.path, kept.chain(changes.iter().copied().filter(|(_, value)| !value.is_empty())))
    }

    /// The vhost and these parameters, for a form that leads to a page about the same thing.
    pub fn kept(&self, names: &[&'static str]) -> Vec<(&'static str, String)> {
        let given = names.iter().filter_map(|name| Some((*name, self.query.given(name)?.to_owned())));
        [("vhost", self.vhost.clone())].into_iter().chain(given).collect()
    }
}
