//! Buffers for large messages. Fresh memory costs a page fault for every 4 KiB, which is more than copying into it does.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

/// The allocator does well enough with smaller ones.
const LEAST_BYTES: usize = 512 << 10;
/// What may lie unused, beside one buffer of any size.
const MOST_IDLE_BYTES: usize = 48 << 20;

#[derive(Clone, Default)]
pub struct LargeBuffers(Arc<Mutex<Vec<Vec<u8>>>>);

/// Goes back when the last reader of its bytes is done, on whatever thread.
struct Lent(Vec<u8>, LargeBuffers);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        self.1.give_back(std::mem::take(&mut self.0));
    }
}

impl LargeBuffers {
    fn idle(&self) -> MutexGuard<'_, Vec<Vec<u8>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An empty buffer. It has room for `len` bytes only if one of about that size was idle.
    pub fn take(&self, len: usize) -> Vec<u8> {
        if len < LEAST_BYTES {
            return Vec::new();
        }
        let mut idle = self.idle();
        let fitting = idle.iter().position(|buffer| (len..len + len / 8).contains(&buffer.capacity()));
        fitting.map_or_else(Vec::new, |at| idle.swap_remove(at))
    }

    pub fn give_back(&self, mut buffer: Vec<u8>) {
        if buffer.capacity() >= LEAST_BYTES {
            let mut idle = self.idle();
            if idle.iter().map(Vec::capacity).sum::<usize>() <= MOST_IDLE_BYTES {
                buffer.clear();
                idle.push(buffer);
            }
        }
    }

    /// Frees those that are idle.
    pub fn release(&self) {
        drop(std::mem::take(&mut *self.idle()));
    }

    pub(crate) fn join(&self, parts: &[&[u8]], len: usize) -> Bytes {
        let mut buffer = self.take(len);
        buffer.reserve_exact(len);
        parts.iter().for_each(|part| buffer.extend_from_slice(part));
        if len < LEAST_BYTES { buffer.into() } else { Bytes::from_owner(Lent(buffer, self.clone())) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_used_again_once_its_last_reader_is_done() {
        let (buffers, body) = (LargeBuffers::default(), vec![7; LEAST_BYTES]);
        let first = buffers.join(&[&body], body.len());
        let (reader, place) = (first.slice(1..), first.as_ptr());
        drop(first);
        assert_eq!(buffers.take(body.len()).capacity(), 0);
        drop(reader);
        let again = buffers.take(body.len());
        assert_eq!((again.as_ptr(), again.len()), (place, 0));
    }
}
