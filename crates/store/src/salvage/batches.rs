//! Finds every whole batch since the checkpoint, wherever it stands in the two log files.

use std::collections::BTreeMap;

use super::Findings;
use crate::error::{During, Result};
use crate::folder::{File, Folder, PAGE};
use crate::log::{self, HEADER_LEN, Header, LogReader};
use crate::manifest::Manifest;

pub enum LogPiece {
    /// The records of one batch.
    Batch(Vec<u8>),
    /// Committed batches are missing here, or may be.
    Gap,
}

/// A batch whose header is whole.
struct Found {
    file: usize,
    offset: u64,
    end: u64,
    records: Option<Vec<u8>>,
}

/// Also says whether the last batch is torn.
pub(super) fn read(folder: &dyn Folder, manifest: &Manifest, findings: &mut Findings) -> Result<(Vec<LogPiece>, bool)> {
    let mut found = BTreeMap::new();
    let mut is_whole = [false; 2];
    for (number, name) in log::NAMES.into_iter().enumerate() {
        let Some(file) = findings.note(folder.open(name).during("open", name))? else { continue };
        is_whole[number] = findings.note(search(&*file, number, manifest, &mut found))?.is_some();
    }
    // The log moves on to the other file once at most, and never back.
    let (first, other) = (manifest.log.file, 1 - manifest.log.file);
    let has_its_end = is_whole[other] && (is_whole[first] || found.values().any(|batch| batch.file == other));

    let last = found.last_key_value().map(|(index, _)| *index);
    let (mut pieces, mut is_torn) = (Vec::new(), false);
    let (mut expected, mut place) = (manifest.log.index.0, (first, manifest.log.offset));
    for (index, Found { file, offset, end, records }) in found {
        if index > expected {
            let (file, offset) = place;
            let count = index - expected;
            findings.add(
                log::NAMES[file],
                format!("{count} batch(es) from number {expected} on, at byte {offset}, cannot be found"),
            );
            pieces.push(LogPiece::Gap);
        }
        match records {
            Some(records) => pieces.push(LogPiece::Batch(records)),
            None if Some(index) == last => is_torn = has_its_end,
            None => {
                findings.add(log::NAMES[file], format!("wrong checksum in batch {index} at byte {offset}"));
                pieces.push(LogPiece::Gap);
            }
        }
        (expected, place) = (index + 1, (file, end));
    }
    pieces.extend((!has_its_end).then_some(LogPiece::Gap));
    Ok((pieces, is_torn))
}

/// Fails, after it has read all that it can, if the file was cut or has pages that cannot be read.
fn search(file: &dyn File, number: usize, manifest: &Manifest, found: &mut BTreeMap<u64, Found>) -> Result<()> {
    let name = log::NAMES[number];
    let size = file.size().during("measure", name)?;
    let (mut least_size, mut readable) = (manifest.least_log_size, Ok(()));
    for offset in (0..size.saturating_sub(HEADER_LEN as u64 - 1)).step_by(PAGE) {
        let mut bytes = [0; HEADER_LEN];
        readable = readable.and(file.read_at(&mut bytes, offset).during("read", name));
        let Some(header) = Header::decode(manifest.salt, &bytes).filter(|it| it.index >= manifest.log.index) else {
            continue;
        };
        least_size = least_size.max(header.file_size);
        let start = offset + HEADER_LEN as u64;
        let mut records = vec![0; header.records_len.min(size - start) as usize];
        readable = readable.and(file.read_at(&mut records, start).during("read", name));
        let records = (log::checksum(manifest.salt, &records) == header.records_sum).then_some(records);
        // A batch that was torn in one file may have been written anew in the other.
        if records.is_some() || !found.contains_key(&header.index.0) {
            let end = (start + header.records_len).next_multiple_of(PAGE as u64);
            found.insert(header.index.0, Found { file: number, offset, end, records });
        }
    }
    readable.and(LogReader::check_size(name, size, least_size))
}
