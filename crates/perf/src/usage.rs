//! The CPU time and memory of a process, as the kernel counts them.

use std::time::Duration;

use anyhow::Result;

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// User and system time of all threads.
    pub cpu: Duration,
    pub resident_bytes: u64,
    /// The most that has been resident since the process started.
    pub peak_bytes: u64,
}

impl Usage {
    #[cfg(target_os = "linux")]
    pub fn of(pid: i32) -> Result<Self> {
        let process = procfs::process::Process::new(pid)?;
        let (stat, status) = (process.stat()?, process.status()?);
        Ok(Self {
            cpu: Duration::from_millis((stat.utime + stat.stime) * 1_000 / procfs::ticks_per_second()),
            resident_bytes: status.vmrss.unwrap_or(0) * 1024,
            peak_bytes: status.vmhwm.unwrap_or(0) * 1024,
        })
    }

    #[cfg(not(target_os = "linux"))]
    pub fn of(_pid: i32) -> Result<Self> {
        anyhow::bail!("watching a process needs Linux")
    }
}
