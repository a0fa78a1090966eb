//! What stands around every page: the menu, the vhost and the user.

use crate::pages::{SECTIONS, Section};
use crate::view::{Frame, MenuEntry};
use crate::visit::{Visit, address};

pub fn around(visit: &Visit, current: &Section, token: String) -> Frame {
    let mut group = None;
    let entries = SECTIONS.iter().filter(|section| visit.who.has(section.role)).map(|section| MenuEntry {
        starts_group: section.group.filter(|_| std::mem::replace(&mut group, section.group) != section.group),
        label: section.label,
        icon: section.icon,
        href: visit.href(section.path, &[]),
        current: section.path == current.path,
    });
    let path = if visit.who.has(current.role) { current.path } else { "/" };
    Frame {
        user: visit.who.name().unwrap_or_default().to_owned(),
        account: visit.who.stored_name().map(|_| visit.href("/password", &[])),
        token,
        vhost: visit.vhost.clone(),
        vhosts: visit.vhosts.iter().map(|name| (name.clone(), address(path, [("vhost", name.as_str())]))).collect(),
        home: visit.href("/", &[]),
        entries: entries.collect(),
    }
}
