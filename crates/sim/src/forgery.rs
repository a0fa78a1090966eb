//! Changes stored data and mends its checksums, as a fault in the broker itself would leave it.

use duemq_store::FORMAT_VERSION;

use crate::disk::Disk;
use crate::node::SALT;

const PAGE: usize = 4096;
/// Where a batch's header has the index, the length and the checksum of its records, and where it ends.
const INDEX: usize = 16;
const LENGTH: usize = 32;
const RECORDS_SUM: usize = 40;
const HEADER: usize = 44;
/// A block starts with its kind and its length.
const BLOCK_HEAD: usize = 5;

fn checksum(bytes: &[u8]) -> [u8; 4] {
    checksum_from(SALT, bytes)
}

fn checksum_from(initial: u32, bytes: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new_with_initial(initial);
    hasher.update(bytes);
    hasher.finalize().to_le_bytes()
}

fn field<const N: usize>(bytes: &[u8]) -> [u8; N] {
    *bytes.first_chunk().expect("the header is whole")
}

/// Changes the records of the newest batch in the log, if there is one.
pub fn edit_last_batch(disk: &Disk, edit: impl FnOnce(&mut Vec<u8>)) {
    let newest = |name| {
        disk.edit(name, |log| {
            let headers = log.chunks_exact(PAGE).enumerate().filter(|(_, it)| it[..4] == checksum(&it[4..HEADER]));
            headers.map(|(page, header)| (u64::from_le_bytes(field(&header[INDEX..])), name, page * PAGE)).max()
        })
    };
    let Some((_, name, at)) = newest("log-a").max(newest("log-b")) else { return };
    disk.edit(name, |log| {
        let mut batch = log.split_off(at);
        let (end, size) = (HEADER + u32::from_le_bytes(field(&batch[LENGTH..])) as usize, batch.len());
        let mut records = batch.split_off(HEADER);
        records.truncate(end - HEADER);
        edit(&mut records);
        batch[LENGTH..][..4].copy_from_slice(&(records.len() as u32).to_le_bytes());
        batch[RECORDS_SUM..].copy_from_slice(&checksum(&records));
        let sum = checksum(&batch[4..]);
        batch[..4].copy_from_slice(&sum);
        batch.extend(records);
        batch.resize(size.max(batch.len().next_multiple_of(PAGE)), 0);
        log.extend(batch);
    });
}

/// Changes what follows the manifest's header.
pub fn edit_manifest(disk: &Disk, edit: impl FnOnce(&mut [u8])) {
    disk.edit("manifest", |manifest| {
        let (header, content) = manifest.split_at_mut(16);
        edit(content);
        header[12..].copy_from_slice(&checksum_from(FORMAT_VERSION - 1, content));
    });
}

/// Changes one block of the first run, with its kind and its length.
pub fn edit_block(disk: &Disk, choice: usize, edit: impl FnOnce(&mut [u8])) {
    let name = disk.files().into_keys().find(|name| name.ends_with(".run")).expect("the folder has a run");
    let number: u32 = name.trim_end_matches(".run").parse().expect("a run's name is its number");
    disk.edit(&name, |run| {
        let (mut blocks, mut start) = (Vec::new(), 0);
        while start < run.len() {
            let end = start + BLOCK_HEAD + u32::from_le_bytes(field(&run[start + 1..])) as usize;
            blocks.push(start..end);
            start = end + 4;
        }
        let block = blocks.swap_remove(choice % blocks.len());
        edit(&mut run[block.clone()]);
        let sum = checksum_from(number.rotate_left(16) ^ block.start as u32, &run[block.clone()]);
        run[block.end..][..4].copy_from_slice(&sum);
    });
}
