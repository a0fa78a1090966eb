//! Snapshots arrive and are installed on the simulator's disk, with kills and power cuts at any point.

use std::collections::BTreeMap;
use std::io;

use duemq_sim::Disk;
use duemq_store::{Folder, Tree};

use super::install::empty_landing;
use super::transfer::{FileOperation, carry_out};
use super::{Image, finish_install, install, tidy};

type Files = BTreeMap<String, Vec<u8>>;

/// Neighbouring checkpoints share the names of some files, and no content.
fn checkpoint(number: u8) -> Files {
    let runs = (number..number + 3).map(|run| format!("{run:010}.run"));
    runs.chain(["manifest".into()]).map(|name| (name, vec![number; 2000])).collect()
}

fn receive_and_install(disk: &Disk, files: Files) -> io::Result<()> {
    let (landing, mut file) = (empty_landing(disk)?, None);
    let copy = |(name, content): (String, Vec<u8>)| {
        let draft = format!("{name}.new");
        let write = FileOperation::Write(0, content.into());
        [FileOperation::Create(draft.clone()), write, FileOperation::Rename(draft, name)]
    };
    for operation in files.into_iter().flat_map(copy).chain([FileOperation::End]) {
        file = carry_out(operation, &*landing, file)?;
    }
    install(disk, Image::Arrived)
}

/// What the broker finds.
fn start(disk: &Disk) -> io::Result<Files> {
    finish_install(disk)?;
    tidy(disk)?;
    let read = |name: String| {
        let file = disk.open(&name)?;
        let mut content = vec![0; file.size()? as usize];
        file.read_at(&mut content, 0).map(|()| (name, content))
    };
    disk.list()?.into_iter().filter(|name| duemq_store::owns(name)).map(read).collect()
}

#[test]
fn a_crash_leaves_either_the_old_checkpoint_or_the_new_and_other_files_alone() {
    for seed in 0..300 {
        let (disk, mut rng, mut installed) = (Disk::new(seed), fastrand::Rng::with_seed(seed), 0);
        disk.create("notes.txt").unwrap();
        disk.create_folder("cluster").unwrap();
        receive_and_install(&disk, checkpoint(0)).unwrap();
        for next in 1..20 {
            disk.fail_after(Some(rng.u32(..45)));
            let is_installed = receive_and_install(&disk, checkpoint(next)).is_ok();
            let found = loop {
                if rng.bool() {
                    disk.cut_power();
                }
                disk.fail_after(Some(rng.u32(..16)));
                match start(&disk) {
                    Ok(found) => break found,
                    Err(error) => assert!(disk.has_failed(), "seed {seed}: {error}"),
                }
            };
            installed = if is_installed || found == checkpoint(next) { next } else { installed };
            assert!(found == checkpoint(installed), "seed {seed}: checkpoint {installed} is {:?}", found.keys());
        }
        assert!(installed > 0 && disk.open("notes.txt").is_ok(), "seed {seed}");
    }
}
