//! A `duemq serve` process on a temporary data folder.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

use crate::PATIENCE;

pub const ANY_PORT: &str = "127.0.0.1:0";

/// One run of the binary. It is killed when dropped, and its log is printed if the test is failing.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(folder: &Path, amqp_listen: &str, http_listen: &str) -> Self {
        let arguments = ["serve", "--amqp-listen", amqp_listen, "--http-listen", http_listen, "--data-dir"];
        Self::run(Command::new(env!("CARGO_BIN_EXE_duemq")).args(arguments).arg(folder))
    }

    pub fn run(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log.reopen().unwrap()).spawn().unwrap();
        Self { child, log }
    }

    /// The AMQP address in the ready line, or `None` if the process ends without printing anything.
    pub fn wait_until_ready(&mut self) -> Option<SocketAddr> {
        let stdout = BufReader::new(self.child.stdout.take().unwrap());
        let (sender, lines) = mpsc::channel();
        // The thread reads to the end, so that the broker never writes to a closed pipe.
        thread::spawn(move || stdout.lines().map_while(Result::ok).for_each(|line| drop(sender.send(line))));
        let line = match lines.recv_timeout(PATIENCE) {
            Ok(line) => line,
            Err(mpsc::RecvTimeoutError::Disconnected) => return None,
            Err(mpsc::RecvTimeoutError::Timeout) => panic!("the broker neither became ready nor ended"),
        };
        let addresses = line.strip_prefix("DueMQ is ready: amqp://").and_then(|rest| rest.split_once(" http://"));
        let (amqp, _http) = addresses.unwrap_or_else(|| panic!("not a ready line: {line}"));
        Some(amqp.parse().unwrap())
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                return status;
            }
            assert!(Instant::now() < deadline, "the broker did not end");
            thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("The broker's log:\n{}", self.log());
        }
    }
}

/// A broker that is ready for clients.
pub struct Broker {
    process: Process,
    pub address: SocketAddr,
    pub folder: TempDir,
}

/// The data folder of a broker that has ended.
pub struct Stopped(TempDir);

impl Broker {
    pub fn start() -> Self {
        Stopped(TempDir::new().unwrap()).restart()
    }

    pub fn once_ready(mut process: Process, folder: TempDir) -> Self {
        let address = process.wait_until_ready().expect("the broker ended before it was ready");
        Self { process, address, folder }
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process.child), signal).unwrap();
    }

    /// Ends the broker as `kill -9` does.
    pub fn kill(self) -> Stopped {
        self.stop(Signal::KILL).0
    }

    /// Sends SIGTERM, and checks that the broker ends with success.
    pub fn terminate(self) -> Stopped {
        let (stopped, status, log) = self.stop(Signal::TERM);
        assert!(status.success(), "the broker ended with {status}:\n{log}");
        stopped
    }

    fn stop(mut self, signal: Signal) -> (Stopped, ExitStatus, String) {
        assert_eq!(self.process.child.try_wait().unwrap(), None, "the broker had ended by itself");
        self.signal(signal);
        let status = self.process.wait_for_exit();
        (Stopped(self.folder), status, self.process.log())
    }
}

impl Stopped {
    pub fn restart(self) -> Broker {
        Broker::once_ready(Process::spawn(self.0.path(), ANY_PORT, ANY_PORT), self.0)
    }

    pub fn restart_after(self, downtime: Duration) -> Broker {
        thread::sleep(downtime);
        self.restart()
    }
}
