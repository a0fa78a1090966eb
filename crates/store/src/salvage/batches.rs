//! Gives every whole batch since the checkpoint, wherever it stands in the two log files.

use super::Findings;
use crate::error::{During, Result};
use crate::folder::Folder;
use crate::log::{PAIR, Search};
use crate::manifest::Manifest;

pub enum LogPiece {
    /// The records of one batch.
    Batch(Vec<u8>),
    /// Committed batches are missing here, or may be.
    Gap,
}

/// Also says whether the last batch is torn.
pub(super) fn read(folder: &dyn Folder, manifest: &Manifest, findings: &mut Findings) -> Result<(Vec<LogPiece>, bool)> {
    if !manifest.has_log {
        return Ok((Vec::new(), false));
    }
    let from = manifest.next_batch.0;
    let (mut search, mut files, mut is_sound) = (Search::new(manifest.salt, from), [None, None], [false; 2]);
    for (number, name) in PAIR.into_iter().enumerate() {
        let Some(file) = findings.note(folder.open(name).during("open", name))? else { continue };
        is_sound[number] = findings.note(search.add_file(number, name, &*file))?.is_some();
        files[number] = Some(file);
    }
    // The log moves on to the other file once at most, so a sound file has its end if it does not have its start.
    let last = search.batches.last_key_value();
    let is_second = |file| search.batches.get(&from).is_none_or(|first| first.file != file);
    let starts_file = |file| search.batches.values().any(|found| found.file == file && found.offset == 0);
    let has_its_end = is_sound == [true; 2]
        || last.is_some_and(|(_, last)| is_sound[last.file] && is_second(last.file) && starts_file(last.file));

    let (mut pieces, mut is_torn, mut expected) = (Vec::new(), false, from);
    for (&index, found) in &search.batches {
        if index > expected {
            let ((file, offset), count) = (search.place_of(expected), index - expected);
            let detail = format!("{count} batch(es) from number {expected} on, at byte {offset}, cannot be found");
            findings.add(PAIR[file], detail);
            pieces.push(LogPiece::Gap);
        }
        match &files[found.file] {
            Some(file) if found.is_whole => pieces.push(LogPiece::Batch(found.read(&**file, PAIR[found.file])?)),
            _ if last.is_some_and(|(last, _)| *last == index) => is_torn = has_its_end,
            _ => {
                findings.add(PAIR[found.file], format!("wrong checksum in batch {index} at byte {}", found.offset));
                pieces.push(LogPiece::Gap);
            }
        }
        expected = index + 1;
    }
    pieces.extend((!has_its_end).then_some(LogPiece::Gap));
    Ok((pieces, is_torn))
}
