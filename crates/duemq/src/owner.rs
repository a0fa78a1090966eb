//! Giving up root. A container starts as root, because a new volume belongs to root.

use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown, lchown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::str::FromStr;

use anyhow::Context;

#[derive(Clone, Copy)]
pub struct Owner {
    user: u32,
    group: u32,
}

impl FromStr for Owner {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text.split_once(':').and_then(|(user, group)| user.parse().ok().zip(group.parse().ok()));
        numbers.map(|(user, group)| Self { user, group }).ok_or("expected two numbers, such as 999:999")
    }
}

/// This program with the same arguments.
pub fn same_command() -> io::Result<Command> {
    let (mut command, mut arguments) = (Command::new(std::env::current_exe()?), std::env::args_os());
    command.arg0(arguments.next().unwrap_or_default()).args(arguments);
    Ok(command)
}

impl Owner {
    /// As root, this hands over the folder and DueMQ's files in it, and starts the program anew in this process.
    pub fn take_over(self, data_dir: &Path) -> anyhow::Result<()> {
        if !rustix::process::geteuid().is_root() || self.user == 0 {
            return Ok(());
        }
        let hand_over = || {
            std::fs::create_dir_all(data_dir.parent().unwrap_or(data_dir))?;
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(data_dir)?;
            for entry in data_dir.read_dir()? {
                let name = entry?.file_name().to_string_lossy().into_owned();
                if duemq_store::owns(&name) || ["lock", "reserve", "cluster"].contains(&name.as_str()) {
                    self.own(&data_dir.join(name))?;
                }
            }
            let is_own = data_dir.metadata()?.uid() == self.user;
            if is_own { Ok(()) } else { chown(data_dir, Some(self.user), Some(self.group)) }
        };
        let Self { user, group } = self;
        let advice = "to stay root, set run_as to 0:0";
        hand_over().with_context(|| format!("cannot give {} to the user {user} ({advice})", data_dir.display()))?;
        Err(same_command()?.uid(user).gid(group).exec()).context(format!("cannot become the user {user} ({advice})"))
    }

    /// Follows no link.
    fn own(self, path: &Path) -> io::Result<()> {
        let found = path.symlink_metadata()?;
        if found.is_dir() {
            path.read_dir()?.try_for_each(|entry| self.own(&entry?.path()))?;
        }
        if found.uid() == self.user { Ok(()) } else { lchown(path, Some(self.user), Some(self.group)) }
    }
}
