//! The host's clocks.

use std::time::{Duration, SystemTime};

use duemq_core::ClockReading;
use rustix::time::{ClockId, clock_gettime};

/// Linux's monotonic clock stands still while the machine is suspended, and delays must not.
#[cfg(target_os = "linux")]
const STEADY: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const STEADY: ClockId = ClockId::Monotonic;

/// The longest gap between the two readings that does not look like a step of the system clock.
const MOST_GAP: Duration = Duration::from_micros(200);

/// The clock that never steps.
pub fn steady() -> Duration {
    Duration::try_from(clock_gettime(STEADY)).unwrap_or_default()
}

/// Reads both clocks, again if the thread was interrupted in between.
pub fn read() -> ClockReading {
    let attempt = || {
        let (before, system) = (steady(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let reading = ClockReading { steady: steady(), system };
        (reading, reading.steady - before)
    };
    match attempt() {
        (reading, gap) if gap <= MOST_GAP => reading,
        _ => attempt().0,
    }
}
