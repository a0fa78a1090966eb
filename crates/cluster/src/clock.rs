//! This node's [`BrokerTime`] on the real clocks, shared between tasks and kept on disk.

use std::io;
use std::sync::Mutex;

use crate::Locked;
use crate::note::NoteWriter;
use crate::time::{BrokerTime, Now, Stamp};

pub(crate) struct Clock {
    time: Mutex<BrokerTime>,
    notes: tokio::sync::Mutex<NoteWriter>,
}

impl Clock {
    pub fn restore(notes: NoteWriter) -> io::Result<Self> {
        Ok(Self { time: Mutex::new(BrokerTime::restore(&*notes.folder, Now::read())?), notes: notes.into() })
    }

    /// Broker time minus the steady clock.
    pub fn origin(&self) -> Option<i64> {
        self.time.locked().origin(Now::read())
    }

    pub fn stamp(&self) -> Option<Stamp> {
        self.time.locked().stamp(Now::read())
    }

    pub fn hear(&self, stamp: Option<Stamp>) {
        if let Some(stamp) = stamp {
            self.time.locked().hear(stamp, Now::read());
        }
    }

    /// From now on this node's time is that of the cluster.
    pub async fn lead(&self, term: u64, origin: i64) {
        self.time.locked().lead(term, origin);
        self.save().await;
    }

    /// If so, [`Self::save`] has to precede the storing of an entry.
    pub fn has_unsaved_term(&self) -> bool {
        self.time.locked().has_unsaved_term()
    }

    /// Writes only if the term or the offset from the system clock has changed.
    pub async fn save(&self) {
        let notes = self.notes.lock().await;
        let unsaved = self.time.locked().to_save(Now::read());
        if let Some(unsaved) = unsaved {
            notes.write(|folder| unsaved.write(folder));
            self.time.locked().mark_saved(unsaved);
        }
    }
}
