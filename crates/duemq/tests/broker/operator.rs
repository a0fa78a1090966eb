//! A broker in a scratch folder, started and commanded as an operator would.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::process::{ANY_PORT, Broker, Process};

/// The working directory, and the temporary folder, of every command that it runs.
pub struct Host(TempDir);

pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn fails(self, code: i32, cause: &str) -> String {
        assert!(self.code == code && self.stderr.contains(cause), "exit code {}: {}", self.code, self.stderr);
        self.stderr
    }
}

pub fn run(command: &mut Command, input: &str) -> Outcome {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A command that fails early does not read its input.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { code: output.status.code().unwrap(), stdout, stderr }
}

pub fn split(line: &str) -> Vec<String> {
    shlex::split(line).unwrap()
}

impl Host {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
    }

    /// `duemq` with these arguments, which are split as a shell would.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_duemq"));
        command.args(split(line)).current_dir(self.0.path()).env_clear().env("TMPDIR", self.0.path());
        command.env("DUEMQ_AMQP_LISTEN", ANY_PORT).env("DUEMQ_HTTP_LISTEN", ANY_PORT);
        command
    }

    pub fn run(&self, line: &str) -> Outcome {
        run(&mut self.command(line), "")
    }

    pub fn serve(&self, line: &str) -> Broker {
        start(&mut self.command(&format!("serve {line}")))
    }
}

/// The broker's data is where `command` says, not in its `folder`.
pub fn start(command: &mut Command) -> Broker {
    Broker::once_ready(Process::run(command), TempDir::new().unwrap())
}

impl Broker {
    /// `duemq ctl`, for a broker whose data is in its `folder`.
    pub fn ctl(&self, line: &str) -> Outcome {
        self.ctl_reading(line, "")
    }

    pub fn ctl_reading(&self, line: &str, input: &str) -> Outcome {
        let mut command = Command::new(env!("CARGO_BIN_EXE_duemq"));
        run(command.arg("ctl").arg("--data-dir").arg(self.folder.path()).args(split(line)), input)
    }

    /// Host and port of a listener, as the log has them.
    pub fn listener(&self, scheme: &str) -> String {
        let log = self.log();
        let (_, rest) = log.split_once(&format!("listening on {scheme}://")).unwrap();
        rest.chars().take_while(|c| !c.is_whitespace() && *c != '"').collect()
    }

    pub fn wait_for_log(&self, text: &str) {
        let start = std::time::Instant::now();
        while !self.log().contains(text) {
            assert!(start.elapsed() < crate::PATIENCE, "the log never said: {text}");
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    }

    pub async fn admits(&self, user: &str, password: &str) -> bool {
        let url = format!("amqp://{user}:{password}@{}/%2f", self.address);
        crate::client::patiently(lapin::Connection::connect(&url, Default::default())).await.is_ok()
    }
}
