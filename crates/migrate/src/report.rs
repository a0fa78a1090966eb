//! What a migration tells its user.

/// Prints a line. The migration goes on if nobody reads it.
macro_rules! say {
    ($($text:tt)*) => { _ = std::io::Write::write_fmt(&mut std::io::stdout(), format_args!("{}\n", format_args!($($text)*))) };
}

pub(crate) use say;

/// How one section of the definitions fares.
#[derive(Default)]
pub struct Tally {
    pub section: &'static str,
    pub new: u64,
    pub there: u64,
    pub left: u64,
}

#[derive(Default)]
pub struct Report {
    pub tallies: Vec<Tally>,
    pub exclusive_queues: u64,
    left_behind: Vec<String>,
}

impl Report {
    pub fn leave(&mut self, what: &str, why: impl std::fmt::Display) {
        self.left_behind.push(duemq_wire::printable(format!("{what}: {why}")));
    }

    pub fn is_complete(&self) -> bool {
        self.left_behind.is_empty()
    }

    pub fn print_definitions(&self, dry_run: bool) {
        if dry_run {
            say!("This is a dry run. Nothing is changed.\n");
        }
        say!("{:<18}{:>9}{:>15}{:>13}", "", if dry_run { "To copy" } else { "Copied" }, "Already there", "Not carried");
        for Tally { section, new, there, left } in self.tallies.iter().filter(|it| it.new + it.there + it.left > 0) {
            say!("{:<18}{new:>9}{there:>15}{left:>13}", section.replace('_', " "));
        }
        if self.exclusive_queues > 0 {
            say!("\nExclusive queues are for their clients to declare again: {}", self.exclusive_queues);
        }
    }

    pub fn print_remarks(&self) {
        if !self.is_complete() {
            say!("\nLeft behind:");
            self.left_behind.iter().for_each(|line| say!("- {line}"));
        }
    }
}
