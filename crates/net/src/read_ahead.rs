//! Reads a stream in large bursts, for the tasks that relay bytes or decrypt them.
//!
//! rustls asks its socket for 4 KiB at a time, and hands out one record at a time. Tokio's `BufReader` would save
//! those system calls too, but would keep its buffer for every idle connection.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncBufRead, AsyncRead, AsyncReadExt, Join, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

const BURST_BYTES: usize = 128 << 10;

pub struct ReadAhead<R> {
    source: R,
    /// Freed once it is taken.
    burst: Vec<u8>,
    taken: usize,
    /// What ended the burst, to be given after it.
    failure: Option<io::Error>,
}

/// A socket for TLS to run on.
pub type ReadAheadTcp = Join<ReadAhead<OwnedReadHalf>, OwnedWriteHalf>;

pub fn read_ahead_tcp(socket: TcpStream) -> ReadAheadTcp {
    let (reader, writer) = socket.into_split();
    tokio::io::join(ReadAhead::new(reader), writer)
}

impl<R> ReadAhead<R> {
    pub fn new(source: R) -> Self {
        Self { source, burst: Vec::new(), taken: 0, failure: None }
    }

    /// What is left of the burst, and where it came from.
    pub(crate) fn parts(&self) -> (&[u8], &R) {
        (&self.burst[self.taken..], &self.source)
    }
}

impl<R: AsyncRead + Unpin> AsyncBufRead for ReadAhead<R> {
    fn poll_fill_buf(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<&[u8]>> {
        let Self { source, burst, taken, failure } = self.get_mut();
        if burst.is_empty() {
            let mut fresh = Vec::with_capacity(BURST_BYTES);
            while failure.is_none() && fresh.len() < BURST_BYTES {
                match pin!(source.read_buf(&mut fresh)).poll(context) {
                    Poll::Pending if fresh.is_empty() => return Poll::Pending,
                    Poll::Pending | Poll::Ready(Ok(0)) => break,
                    Poll::Ready(read) => *failure = read.err(),
                }
            }
            if fresh.is_empty() {
                return Poll::Ready(failure.take().map_or(Ok(&[]), Err));
            }
            *burst = fresh;
        }
        Poll::Ready(Ok(&burst[*taken..]))
    }

    fn consume(mut self: Pin<&mut Self>, count: usize) {
        self.taken += count;
        if self.taken >= self.burst.len() {
            (self.burst, self.taken) = (Vec::new(), 0);
        }
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for ReadAhead<R> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, out: &mut ReadBuf) -> Poll<io::Result<()>> {
        let burst = ready!(self.as_mut().poll_fill_buf(context))?;
        let count = burst.len().min(out.remaining());
        out.put_slice(&burst[..count]);
        self.consume(count);
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn pieces_that_are_there_come_as_one_burst_and_an_idle_stream_has_no_buffer() {
        let (mut sender, receiver) = tokio::io::duplex(64);
        sender.write_all(b"two").await.unwrap();
        let mut reader = ReadAhead::new(b"one ".chain(receiver));
        assert_eq!(reader.fill_buf().await.unwrap(), b"one two");
        reader.consume(7);
        assert!(pin!(reader.fill_buf()).poll(&mut Context::from_waker(std::task::Waker::noop())).is_pending());
        assert_eq!(reader.burst.capacity(), 0);
    }

    #[tokio::test]
    async fn a_failure_comes_after_the_bytes_before_it() {
        struct Broken;
        impl AsyncRead for Broken {
            fn poll_read(self: Pin<&mut Self>, _: &mut Context, _: &mut ReadBuf) -> Poll<io::Result<()>> {
                Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()))
            }
        }
        let (sent, mut received) = (vec![7; BURST_BYTES * 2 + 5], Vec::new());
        let failure = ReadAhead::new(sent.as_slice().chain(Broken)).read_to_end(&mut received).await.unwrap_err();
        assert_eq!((failure.kind(), received), (io::ErrorKind::ConnectionReset, sent));
    }
}
