//! Makes a running node's disk or broker thread misbehave, by having strace delay or fail its system calls.

use std::fs;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, geteuid, kill_process};

use crate::eventually;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defect {
    StalledDisk,
    FullDisk,
    /// Each sync takes 100 ms.
    SlowDisk,
    StuckBroker,
}

/// It lasts until it is dropped.
pub struct Tampering {
    strace: Child,
    node: Pid,
}

/// Only root may trace a process that is not its own child.
pub fn is_possible() -> bool {
    let is_possible = geteuid().is_root() && Command::new("strace").arg("-V").output().is_ok();
    assert!(is_possible || std::env::var_os("CI").is_none(), "this test needs root and strace");
    is_possible
}

impl Tampering {
    pub async fn start(process: u32, defect: Defect) -> Self {
        let (calls, effect) = match defect {
            Defect::StalledDisk => ("fsync,fdatasync", "delay_enter=600s"),
            Defect::FullDisk => ("pwrite64", "error=ENOSPC"),
            Defect::SlowDisk => ("fsync,fdatasync", "delay_enter=100ms"),
            Defect::StuckBroker => ("/epoll_p?wait", "delay_enter=600s"),
        };
        let mut threads = fs::read_dir(format!("/proc/{process}/task")).unwrap().map(|entry| entry.unwrap());
        let is_broker = |it: &fs::DirEntry| fs::read(it.path().join("comm")).is_ok_and(|name| name == b"broker\n");
        let broker = threads.find(is_broker).unwrap();
        let target = match defect {
            Defect::StuckBroker => format!("-p{}", broker.file_name().display()),
            _ => format!("-fp{process}"),
        };
        let options = [target, format!("--trace={calls}"), format!("--inject={calls}:{effect}")];
        let strace = Command::new("strace").args(options).stderr(Stdio::null()).spawn().unwrap();
        let is_traced =
            async || fs::read_to_string(broker.path().join("status")).ok().filter(|it| !it.contains("TracerPid:\t0"));
        eventually("strace has attached", is_traced).await;
        Self { strace, node: Pid::from_raw(process as i32).unwrap() }
    }
}

impl Drop for Tampering {
    fn drop(&mut self) {
        // A call that strace leaves halfway fails with ENOSYS, so the node must make none meanwhile.
        let _ = kill_process(self.node, Signal::STOP);
        std::thread::sleep(Duration::from_millis(100));
        let _ = kill_process(Pid::from_child(&self.strace), Signal::TERM);
        let _ = self.strace.wait();
        let _ = kill_process(self.node, Signal::CONT);
    }
}
