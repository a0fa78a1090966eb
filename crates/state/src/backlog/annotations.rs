//! The annotations that consumers have added to unsettled messages. The messages' stored bytes stay as they are.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use super::Position;
use crate::message::{Message, restored};

/// About what an entry takes beside its bytes.
const ENTRY_BYTES: usize = 100;

#[derive(Default)]
pub(crate) struct Annotations {
    all: BTreeMap<Position, Bytes>,
    memory: usize,
    /// Those that differ from the last checkpoint's.
    changed: BTreeSet<Position>,
}

/// A stored message as it is with its annotations, if it has any.
#[inline]
pub(crate) fn annotated(stored: Bytes, annotations: Option<&Bytes>) -> Bytes {
    let Some(annotations) = annotations else { return stored };
    let message = Message::decode(&stored);
    restored(&Message { properties: &duemq_sections::annotate(&message.parsed_properties(), annotations), ..message })
}

impl Annotations {
    #[inline]
    pub fn get(&self, position: Position) -> Option<&Bytes> {
        self.all.get(&position)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Position, &Bytes)> {
        self.all.iter().map(|(position, annotations)| (*position, annotations))
    }

    pub fn memory(&self) -> usize {
        self.memory
    }

    pub fn set(&mut self, position: Position, annotations: &[u8]) {
        self.remove(position);
        self.restore(position, annotations);
        self.changed.insert(position);
    }

    /// They are copied, so that they do not keep a whole batch in memory. Gives the memory that they take.
    pub fn restore(&mut self, position: Position, annotations: &[u8]) -> usize {
        let memory = ENTRY_BYTES + annotations.len();
        self.memory += memory;
        self.all.insert(position, Bytes::copy_from_slice(annotations));
        memory
    }

    #[inline]
    pub fn remove(&mut self, position: Position) {
        if !self.all.is_empty()
            && let Some(annotations) = self.all.remove(&position)
        {
            self.memory -= ENTRY_BYTES + annotations.len();
            self.changed.insert(position);
        }
    }

    pub fn retain(&mut self, keep: impl Fn(Position) -> bool) {
        let gone: Vec<_> = self.all.keys().copied().filter(|position| !keep(*position)).collect();
        gone.into_iter().for_each(|position| self.remove(position));
    }

    /// What differs from the last checkpoint. Those that are gone are empty.
    pub fn take_changes(&mut self) -> impl Iterator<Item = (Position, Bytes)> {
        let changed = std::mem::take(&mut self.changed).into_iter();
        changed.map(|position| (position, self.get(position).cloned().unwrap_or_default()))
    }
}
