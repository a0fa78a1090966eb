//! The broker's thread, and one that stands in for it.
//!
//! On a quick disk, waking the log's thread costs as much as the sync, so the broker's thread writes a lone small
//! batch itself. It puts the reactor down meanwhile. If the disk stalls, the stand-in runs the reactor until the write
//! has ended, and no longer: the allocator keeps apart what each thread has used.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::reactor::Reactor;
use crate::spawn;

/// A write that is under way at two looks in a row has stalled.
const LOOK_INTERVAL: Duration = Duration::from_millis(2);
const UNPOISONED: &str = "a panic ends the process";

#[derive(Default)]
struct Desk {
    put_down: Option<Box<Reactor>>,
    handed_back: Option<Box<Reactor>>,
    /// How often the reactor was put down.
    writes: u64,
    /// It looks only while there are such writes.
    stand_in_sleeps: bool,
    has_stopped: bool,
}

#[derive(Default)]
struct Shifts {
    desk: Mutex<Desk>,
    bell: Condvar,
}

/// The thread that is returned ends when the broker has stopped.
pub(crate) fn start(reactor: Reactor) -> std::io::Result<JoinHandle<()>> {
    let shifts = Arc::new(Shifts::default());
    let same = shifts.clone();
    spawn("stand-in", move || same.stand_in())?;
    spawn("broker", move || shifts.work(Box::new(reactor)))
}

impl Shifts {
    fn desk(&self) -> MutexGuard<'_, Desk> {
        self.desk.lock().expect(UNPOISONED)
    }

    fn work(&self, mut reactor: Box<Reactor>) -> anyhow::Result<()> {
        while let Some(write) = reactor.run()? {
            self.put_down(reactor);
            let written = write.run()?;
            let untouched = self.desk().put_down.take();
            reactor = match untouched {
                Some(mut reactor) => {
                    written.tell(&mut reactor);
                    reactor
                }
                None => {
                    written.relieve();
                    let mut desk = self.bell.wait_while(self.desk(), |it| it.handed_back.is_none()).expect(UNPOISONED);
                    desk.handed_back.take().expect("it was waited for")
                }
            };
        }
        self.desk().has_stopped = true;
        self.bell.notify_all();
        Ok(())
    }

    fn put_down(&self, reactor: Box<Reactor>) {
        let mut desk = self.desk();
        (desk.put_down, desk.writes) = (Some(reactor), desk.writes + 1);
        if std::mem::take(&mut desk.stand_in_sleeps) {
            self.bell.notify_all();
        }
    }

    fn stand_in(&self) -> anyhow::Result<()> {
        while let Some(mut reactor) = self.await_stall() {
            assert!(reactor.run()?.is_none(), "only one batch is out at a time");
            self.desk().handed_back = Some(reactor);
            self.bell.notify_all();
        }
        Ok(())
    }

    /// `None` once the broker has stopped.
    fn await_stall(&self) -> Option<Box<Reactor>> {
        let mut desk = self.desk();
        while !desk.has_stopped {
            let seen = desk.writes;
            desk = self.bell.wait_timeout(desk, LOOK_INTERVAL).expect(UNPOISONED).0;
            if desk.writes == seen {
                if let Some(reactor) = desk.put_down.take() {
                    return Some(reactor);
                }
                desk.stand_in_sleeps = true;
                desk = self.bell.wait_while(desk, |it| it.stand_in_sleeps && !it.has_stopped).expect(UNPOISONED);
            }
        }
        None
    }
}
