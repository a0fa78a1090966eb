//! The latest entry that this node knows to be committed, whether it has that entry or not.
//!
//! Raft trusts a voter to keep what it has stored. One that starts on an older copy of its folder has not, and could
//! elect a node that lacks confirmed messages. So the nodes tell each other this mark, and none supports a leader that
//! is behind it. No rightful leader ever is.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::Locked;
use crate::ids::{LogId, Vote};

#[derive(Default)]
pub(crate) struct CommitMark {
    latest: Mutex<Option<LogId>>,
    has_asked: AtomicBool,
}

impl CommitMark {
    /// Gives the mark from now on.
    pub fn raise(&self, committed: Option<LogId>) -> Option<LogId> {
        let mut latest = self.latest.locked();
        *latest = committed.max(*latest);
        *latest
    }

    /// The other nodes have had their chance to tell their marks.
    pub fn note_asked(&self) {
        self.has_asked.store(true, Relaxed);
    }

    pub fn check_candidate(&self, last_entry: Option<LogId>) -> Result<(), &'static str> {
        if !self.has_asked.load(Relaxed) {
            return Err("this node is starting");
        }
        if last_entry < *self.latest.locked() { Err("the candidate lacks committed entries") } else { Ok(()) }
    }

    /// A node on an older folder has forgotten its votes too, so Raft would let it follow a leader that was replaced.
    pub fn check_leader(&self, vote: Vote) -> Result<(), &'static str> {
        if !self.has_asked.load(Relaxed) {
            return Err("this node is starting");
        }
        match *self.latest.locked() {
            Some(latest) if vote.leader_id < latest.leader_id => Err("a later leader has committed entries"),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use openraft::vote::RaftLeaderId;

    use super::*;
    use crate::ids::LeaderId;

    #[test]
    fn nobody_behind_the_mark_is_supported() {
        let entry = |term, index| Some(LogId::new(LeaderId::new(term, 1.into()), index));
        let mark = CommitMark::default();
        assert!(mark.check_candidate(entry(9, 9)).is_err());
        mark.note_asked();
        mark.raise(entry(2, 7));
        assert_eq!(mark.raise(entry(2, 5)), entry(2, 7));
        let supported = [entry(1, 9), entry(2, 6), entry(2, 7), entry(3, 8)].map(|it| mark.check_candidate(it).is_ok());
        assert_eq!(supported, [false, false, true, true]);
        assert_eq!([1, 2].map(|term| mark.check_leader(Vote::new_committed(term, 1.into())).is_ok()), [false, true]);
    }
}
