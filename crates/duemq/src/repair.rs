//! `duemq check` and `duemq repair`: what is wrong with a data folder, and a new one from what is left of it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use clap::{Args, ValueEnum};
use duemq_core::repair::{Doubtful, rebuild};
use duemq_core::{Config, Findings, Remains, UNDELIVERABLE_QUEUE};
use duemq_store::DiskFolder;

#[derive(Args)]
pub struct CheckArgs {
    /// The data folder of a broker that is not running. It is only read
    #[arg(long, env = "DUEMQ_DATA_DIR", value_name = "DIR", default_value = duemq_ctl::socket::DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
}

#[derive(Args)]
pub struct RepairArgs {
    #[command(flatten)]
    source: CheckArgs,
    /// The data folder to create. It needs room for all that is saved
    #[arg(long, value_name = "DIR")]
    into: PathBuf,
    /// What to do with held messages that may have been cancelled. Needed only if there are any
    #[arg(long, value_name = "CHOICE")]
    doubtful: Option<Choice>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Choice {
    /// Leave them scheduled, although a cancelled one is then delivered
    Keep,
    /// Move them to the queue amq.undeliverable, although a pending one then does not fire
    SetAside,
}

pub fn check(args: CheckArgs) -> anyhow::Result<ExitCode> {
    let (_lock, _, findings) = examine(&args.data_dir)?;
    if findings.is_sound() {
        return Ok(ExitCode::SUCCESS);
    }
    println!("Restore a backup, or save what can be read with `duemq repair --data-dir DIR --into NEW_DIR`.");
    Ok(ExitCode::FAILURE)
}

pub fn repair(args: RepairArgs) -> anyhow::Result<ExitCode> {
    let into = std::path::absolute(&args.into)?.components().collect::<PathBuf>();
    // Until it is complete it has another name, so that no broker starts on half of the data.
    let partial = into.with_added_extension("partial");
    for path in [&into, &partial] {
        ensure!(!path.try_exists()?, "{} exists already; remove it or choose another --into", path.display());
    }
    let (_lock, remains, findings) = examine(&args.source.data_dir)?;
    let in_doubt: u64 = findings.holdings.iter().filter(|it| it.is_exchange).map(|it| it.doubtful).sum();
    let doubtful = match args.doubtful {
        Some(Choice::SetAside) => Doubtful::SetAside,
        None if in_doubt > 0 => bail!(
            "{in_doubt} held message(s) may have been cancelled. Run this again with `--doubtful set-aside` to move \
             them to {UNDELIVERABLE_QUEUE}, or with `--doubtful keep` to have them delivered all the same"
        ),
        _ => Doubtful::Keep,
    };
    let folder = Arc::new(DiskFolder::lock(&partial)?);
    let mut config = Config::default();
    config.sizes = config.sizes.within(folder.space()?.total);
    let set_aside = rebuild(&remains, folder, config, duemq_engine::random()?, duemq_engine::clock::read(), doubtful)
        .inspect_err(|_| _ = fs::remove_dir_all(&partial))
        .with_context(|| format!("cannot write {}", partial.display()))?;
    fs::rename(&partial, &into).with_context(|| format!("cannot rename {}", partial.display()))?;
    into.parent().map(|parent| fs::File::open(parent)?.sync_all()).transpose()?;

    if set_aside > 0 {
        println!("{set_aside} doubtful message(s) are in {UNDELIVERABLE_QUEUE}, with the reason in_doubt, for 7 days.");
    }
    println!("All that can be read is now in {}. Start the broker on it.", into.display());
    println!("{} is unchanged.", args.source.data_dir.display());
    Ok(ExitCode::SUCCESS)
}

/// Reads the folder and prints the findings.
fn examine(path: &Path) -> anyhow::Result<(DiskFolder, Remains, Findings)> {
    crate::open_files::raise_limit();
    let folder = DiskFolder::lock_for_reading(path)?;
    ensure!(
        !duemq_cluster::has_cluster_log(path),
        "{} belongs to a cluster node, whose log this command cannot read. If it is damaged, replace the node: \
         it gets everything back from the others",
        path.display()
    );
    let remains = Remains::read(&folder).with_context(|| format!("cannot read the data folder {}", path.display()))?;
    let findings = remains.findings();
    print(path, &findings);
    Ok((folder, remains, findings))
}

fn print(path: &Path, findings: &Findings) {
    let Findings { damage, has_torn_batch, has_log_gap, homeless, dropped_definitions, holdings } = findings;
    damage.iter().for_each(|damage| println!("{} is damaged: {}", damage.file, damage.detail));
    for holding in holdings.iter().filter(|holding| holding.lost + holding.doubtful > 0) {
        println!(
            "{} {:?} in vhost {:?}: {} readable, {} lost, {} of the readable may have been cancelled or deleted",
            if holding.is_exchange { "exchange" } else { "queue" },
            holding.name,
            holding.vhost,
            holding.readable,
            holding.lost,
            holding.doubtful,
        );
    }
    if *has_log_gap {
        println!(
            "Part of the log is gone, from the last seconds before the broker stopped. Messages published in it are \
             lost and cannot be counted. Other changes in it are undone, be they to users, queues or messages. \
             Messages handled since then may be delivered again."
        );
    }
    if homeless + dropped_definitions > 0 {
        println!("{homeless} message(s) and {dropped_definitions} definition(s) are lost with what they belonged to.");
    }
    if *has_torn_batch {
        println!(
            "The last batch of the log is incomplete and is left out. A crash in the middle of a write does that."
        );
    }
    let (readable, lost) = holdings.iter().fold((0, *homeless), |sum, it| (sum.0 + it.readable, sum.1 + it.lost));
    match findings.is_sound() {
        true => println!("{} is sound and holds {readable} message(s).", path.display()),
        false => println!("{} is damaged: {readable} message(s) readable, {lost} known to be lost.", path.display()),
    }
}
