//! The header of a batch in the log. Its checksum and its version keep their places in every format.

use bytes::{Buf, BufMut};

use super::form::Form;
use crate::FORMAT_VERSION;
use crate::error::{Result, StoreError};
use crate::folder::PAGE;

pub(crate) const HEADER_LEN: usize = 44;
/// These two are in the field that counts the batches of a sync.
const IS_COMPRESSED: u32 = 1 << 31;
const IS_INDENTED: u32 = 1 << 30;

/// The bytes that a batch takes in its file.
pub(crate) fn framed_len(records_len: usize) -> u64 {
    (HEADER_LEN + records_len).next_multiple_of(PAGE) as u64
}

/// The checksums start from the folder's random salt, so that a message body cannot pass for a batch.
pub(super) fn checksum(salt: u32, pieces: &[&[u8]]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt);
    pieces.iter().for_each(|piece| hasher.update(piece));
    hasher.finalize()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub version: u32,
    /// The leader's term. A single node never has an election.
    pub term: u64,
    pub index: u64,
    /// The file's durable size before this batch was written, or 0. A shorter file was cut.
    pub file_size: u64,
    pub records_len: u32,
    /// How many batches before it share its sync.
    pub shared_with: u32,
    /// The length and the checksum are those of the records in this form.
    pub form: Form,
    pub records_sum: u32,
}

impl Header {
    pub fn encode(&self, salt: u32) -> [u8; HEADER_LEN] {
        let mut header = [0; HEADER_LEN];
        let mut fields = &mut header[4..];
        fields.put_u32_le(self.version);
        fields.put_u64_le(self.term);
        fields.put_u64_le(self.index);
        fields.put_u64_le(self.file_size);
        fields.put_u32_le(self.records_len);
        let flag = match self.form {
            Form::Plain => 0,
            Form::Compressed => IS_COMPRESSED,
            Form::Indented => IS_INDENTED,
        };
        fields.put_u32_le(self.shared_with | flag);
        fields.put_u32_le(self.records_sum);
        let sum = checksum(salt, &[&header[4..]]);
        header[..4].copy_from_slice(&sum.to_le_bytes());
        header
    }

    /// `None` if no header is there. One of an unknown version is an error, since its batch may be confirmed.
    pub fn decode(salt: u32, page: &[u8]) -> Result<Option<Self>> {
        let Some(mut fields) = page.get(..HEADER_LEN) else { return Ok(None) };
        if fields.get_u32_le() != checksum(salt, &[fields]) || fields.iter().all(|byte| *byte == 0) {
            return Ok(None);
        }
        let version = fields.get_u32_le();
        if !(1..=FORMAT_VERSION).contains(&version) {
            return Err(StoreError::UnknownFormat(version));
        }
        let [term, index, file_size] = [(); 3].map(|()| fields.get_u64_le());
        let [records_len, flagged, records_sum] = [(); 3].map(|()| fields.get_u32_le());
        let (shared_with, form) = match flagged {
            IS_COMPRESSED.. => (flagged - IS_COMPRESSED, Form::Compressed),
            IS_INDENTED.. => (flagged - IS_INDENTED, Form::Indented),
            _ => (flagged, Form::Plain),
        };
        Ok(Some(Self { version, term, index, file_size, records_len, shared_with, form, records_sum }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: Header = Header {
        version: 2,
        term: 3,
        index: 4,
        file_size: 5,
        records_len: 6,
        shared_with: 7,
        form: Form::Compressed,
        records_sum: 8,
    };

    #[test]
    fn a_header_keeps_its_bytes() {
        let bytes = HEADER.encode(9);
        let numbers = [2, 3, 0, 4, 0, 5, 0, 6, 0x8000_0007, 8].map(u32::to_le_bytes);
        assert_eq!(bytes[4..], *numbers.as_flattened());
        assert_eq!(Header::decode(9, &bytes).unwrap(), Some(HEADER));
        assert_eq!(Header::decode(10, &bytes).unwrap(), None);
    }

    #[test]
    fn a_header_of_an_unknown_version_is_an_error_and_not_the_end_of_the_log() {
        let bytes = Header { version: FORMAT_VERSION + 1, ..HEADER }.encode(9);
        assert!(matches!(Header::decode(9, &bytes), Err(StoreError::UnknownFormat(_))));
    }
}
