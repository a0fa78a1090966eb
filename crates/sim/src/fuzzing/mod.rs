//! The bodies of the fuzz targets that need a broker. They are here so that `cargo test` runs them too.

mod methods;
mod performatives;
mod session;
mod stored;

pub use self::performatives::{damaged_message, message};
pub use self::session::session;
pub use self::stored::{stored_files, stored_records};

/// Reads choices from any bytes. At their end, every choice is the first.
struct Script<'a>(&'a [u8]);

impl<'a> Script<'a> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.byte() % count == count - 1
    }

    fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[usize::from(self.byte()) % all.len()]
    }

    fn bytes(&mut self, most: u8) -> &'a [u8] {
        let length = usize::from(self.byte() % (most + 1)).min(self.0.len());
        self.0.split_off(..length).unwrap_or_default()
    }
}
