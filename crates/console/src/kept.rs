//! What is kept for somebody whose session has ended, until they have signed in again.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::input::Input;
use crate::sessions::secret;
use crate::view::Flash;

/// Nobody has to sign in to leave something here, so there is little room.
pub const MOST_DRAFT_BYTES: usize = 1 << 20;
const MOST_KEPT: usize = 16;
const MOST_AGE: Duration = Duration::from_mins(30);

struct Kept {
    id: String,
    since: Instant,
    /// What the page for signing in says.
    note: Flash,
    /// A form that was not carried out.
    draft: Option<Input>,
}

#[derive(Default)]
pub struct Shelf(Mutex<VecDeque<Kept>>);

impl Shelf {
    fn lock(&self) -> MutexGuard<'_, VecDeque<Kept>> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|kept| kept.since.elapsed() < MOST_AGE);
        all
    }

    /// Gives the secret by which it is found again.
    pub fn keep(&self, note: Flash, draft: Option<Input>) -> String {
        let (mut all, id) = (self.lock(), secret());
        all.truncate(MOST_KEPT - 1);
        all.push_front(Kept { id: id.clone(), since: Instant::now(), note, draft });
        id
    }

    pub fn note(&self, id: &str) -> Option<Flash> {
        self.lock().iter().find(|kept| kept.id == id).map(|kept| kept.note.clone())
    }

    pub fn take_draft(&self, id: &str) -> Option<Input> {
        let mut all = self.lock();
        let at = all.iter().position(|kept| kept.id == id)?;
        all.remove(at)?.draft
    }
}
