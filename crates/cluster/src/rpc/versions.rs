//! The versions that two nodes tell each other before anything else, and whether they fit.
//!
//! The greeting must never change, so that any two builds can say why they do not fit: the eight bytes `DueMQver`,
//! the protocol version and the stored format version, each a big-endian `u32`. Both sides send it without waiting.

use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const MAGIC: [u8; 8] = *b"DueMQver";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Versions {
    /// Of the messages between nodes. Raise it with any change to their bytes, which include openraft's types.
    pub protocol: u32,
    /// Of the records and files, which nodes pass to each other as they are stored.
    pub format: u32,
}

impl Versions {
    pub const OWN: Self = Self { protocol: 2, format: duemq_store::FORMAT_VERSION };
    /// Those of a node that sends no greeting.
    pub const FIRST: Self = Self { protocol: 1, format: 1 };

    /// Sends these, and gives the other node's.
    pub async fn exchange(self, stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<Self> {
        stream.write_all(&[&MAGIC[..], &self.protocol.to_be_bytes(), &self.format.to_be_bytes()].concat()).await?;
        stream.flush().await?;
        let mut magic = [0; MAGIC.len()];
        stream.read_exact(&mut magic).await?;
        if magic != MAGIC {
            return Err(io::Error::other("it does not state its versions"));
        }
        Ok(Self { protocol: stream.read_u32().await?, format: stream.read_u32().await? })
    }

    /// The error is what a node with these versions says of one with the `other`.
    pub fn check(self, other: Self) -> Result<(), String> {
        if self == other {
            return Ok(());
        }
        let occasion = if [self, other].contains(&Self::FIRST) { "this one upgrade" } else { "a change of either" };
        Err(format!(
            "it has {other}, and this node has {self}; all nodes must be stopped for {occasion}: \
             stop them all, then start each with the newer DueMQ"
        ))
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "cluster protocol {} and stored format {}", self.protocol, self.format)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_greeting_keeps_its_bytes() {
        let mut stream = tokio::io::join(&b"DueMQver\0\0\x01\0\0\0\0\x09"[..], Vec::new());
        let other = Versions { protocol: 2, format: 3 }.exchange(&mut stream).await.unwrap();
        assert_eq!(other, Versions { protocol: 256, format: 9 });
        assert_eq!(stream.writer(), b"DueMQver\0\0\0\x02\0\0\0\x03");
    }

    #[tokio::test]
    async fn other_bytes_are_not_taken_for_versions() {
        let mut stream = tokio::io::join(&[0; 16][..], Vec::new());
        assert_eq!(
            Versions::OWN.exchange(&mut stream).await.unwrap_err().to_string(),
            "it does not state its versions"
        );
    }
}
