//! Carries bytes both ways between a client and a broker, until the broker closes its end.

use std::future::pending;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, Interest, ReadHalf};
use tokio::net::{UnixStream, unix};

use crate::ReadAhead;

/// How long a client has to take the broker's last words.
const LINGER: Duration = Duration::from_secs(5);

/// For a broker in this process. `attach` gives it its end of the pair.
pub async fn relay_to_socket_pair(client: impl AsyncRead + AsyncWrite, attach: impl FnOnce(OwnedFd)) -> io::Result<()> {
    let (ours, brokers) = UnixStream::pair()?;
    attach(brokers.into_std()?.into());
    let (from_broker, to_broker) = ours.into_split();
    relay(client, from_broker, to_broker).await
}

/// For a broker at the other end of a stream.
pub async fn relay_to_stream(
    client: impl AsyncRead + AsyncWrite,
    broker: impl AsyncRead + AsyncWrite,
) -> io::Result<()> {
    let (from_broker, to_broker) = tokio::io::split(broker);
    relay(client, from_broker, to_broker).await
}

async fn relay(
    client: impl AsyncRead + AsyncWrite,
    from_broker: impl Sender,
    mut to_broker: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let (from_client, mut to_client) = tokio::io::split(client);
    let inward = async {
        // However the client goes, the broker sees the end of its input.
        if copy(from_client, &mut to_broker).await.is_err() {
            let _ = to_broker.shutdown().await;
        }
        pending().await
    };
    tokio::select! {
        ended = inward => ended,
        ended = copy(from_broker, &mut to_client) => ended,
    }
}

/// Passes everything on, and then the end. Unlike `copy_buf` it flushes each burst, whose tail TLS might keep.
async fn copy(from: impl Sender, to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    let mut from = ReadAhead::new(from);
    loop {
        let count = from.fill_buf().await?.len();
        let (burst, sender) = from.parts();
        let write = async {
            to.write_all(burst).await?;
            if count == 0 { to.shutdown().await } else { to.flush().await }
        };
        tokio::select! {
            biased;
            written = write => written?,
            ended = sender.given_up() => return ended,
        }
        if count == 0 {
            return Ok(());
        }
        from.consume(count);
    }
}

/// The side of a relay that bytes come from.
trait Sender: AsyncRead + Unpin {
    /// Ends when a write of its bytes is no longer worth waiting for.
    fn given_up(&self) -> impl Future<Output = io::Result<()>> + Send {
        pending()
    }
}

/// A stream shows its end only behind the bytes before it.
impl<T: AsyncRead> Sender for ReadHalf<T> {}

impl Sender for unix::OwnedReadHalf {
    /// Some time after the broker has closed its end, so that a client which never reads cannot keep its place.
    async fn given_up(&self) -> io::Result<()> {
        loop {
            let is_closed = self.ready(Interest::READABLE).await?.is_read_closed();
            tokio::time::sleep(LINGER).await;
            if is_closed {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use tokio::io::{AsyncReadExt, BufWriter, duplex, split};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_relay_leaves_nothing_in_a_writers_buffer_while_it_waits() {
        let ((mut sender, receiver), mut writer) = (duplex(64), BufWriter::new(Vec::new()));
        sender.write_all(b"tail").await.unwrap();
        tokio::time::timeout(Duration::from_secs(1), copy(split(receiver).0, &mut writer)).await.unwrap_err();
        assert_eq!(writer.get_ref(), b"tail");
    }

    #[tokio::test]
    async fn a_client_that_has_ended_its_input_still_gets_the_answer() {
        let ((mut client, near), (far, mut broker)) = (duplex(64), duplex(64));
        let relay = tokio::spawn(relay_to_stream(near, far));
        let (mut question, mut answer) = (String::new(), String::new());
        client.write_all(b"question").await.unwrap();
        client.shutdown().await.unwrap();
        broker.read_to_string(&mut question).await.unwrap();
        broker.write_all(b"answer").await.unwrap();
        drop(broker);
        client.read_to_string(&mut answer).await.unwrap();
        assert_eq!([question, answer], ["question", "answer"]);
        relay.await.unwrap().unwrap();
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_never_reads_is_given_up_once_the_broker_has_closed() {
        let (_client, near) = duplex(1);
        let say_and_close = |socket| std::os::unix::net::UnixStream::from(socket).write_all(b"last words").unwrap();
        assert_eq!(relay_to_socket_pair(near, say_and_close).await.unwrap_err().kind(), io::ErrorKind::TimedOut);
    }
}
