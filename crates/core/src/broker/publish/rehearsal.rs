//! Tries the publications of a transaction without carrying them out, so that a commit fails whole or not at all.

use std::collections::BTreeMap;

use duemq_store::Key;
use duemq_wire::Properties;

use super::{Publication, Request};
use crate::broker::{Broker, Caller};
use crate::refusal::Result;
use crate::timing::ScheduleAction;

impl Broker {
    /// Says whether a publication is well-formed and allowed, whatever is pending.
    pub(crate) fn check_request(&mut self, caller: &Caller, publication: Publication) -> Result<()> {
        let request = self.read_request(caller, publication, Properties::parse(publication.properties)?)?;
        self.rehearse(caller, &Request { id: None, ..request }).map(drop)
    }

    /// Says whether all of these could be published now, one after the other.
    pub(crate) fn check_publications<'a>(
        &mut self,
        caller: &Caller,
        all: impl IntoIterator<Item = Publication<'a>>,
    ) -> Result<()> {
        // The routing key that each id has on the default exchange after the publications so far, if it is pending.
        let mut claimed: BTreeMap<Key, Option<u32>> = BTreeMap::new();
        for publication in all {
            let mut request = self.read_request(caller, publication, Properties::parse(publication.properties)?)?;
            let id = request.id.filter(|_| publication.exchange.is_empty());
            // What the exchange holds under such an id now will be gone by then.
            request.id.take_if(|_| id.is_some_and(|(id, _)| claimed.contains_key(&id)));
            let (is_held, is_queued) = self.rehearse(caller, &request)?;
            let Some((id, key_hash)) = id else { continue };
            let action = request.timing.action;
            match claimed.get(&id).copied().flatten() {
                Some(_) if action == ScheduleAction::Keep => continue,
                Some(earlier) if earlier != key_hash => return Err(request.clash()),
                _ => {}
            }
            if is_held {
                claimed.insert(id, Some(key_hash));
            } else if action == ScheduleAction::Cancel || (action == ScheduleAction::Replace && is_queued) {
                claimed.insert(id, None);
            }
        }
        Ok(())
    }

    /// Whether it would be held, and whether it would enter a queue.
    fn rehearse(&mut self, caller: &Caller, request: &Request) -> Result<(bool, bool)> {
        self.with_scratch(|broker, scratch| {
            let plan = broker.plan(caller, request, &mut scratch.route)?;
            Ok((!plan.holders.is_empty(), !scratch.route.is_empty()))
        })
    }
}
