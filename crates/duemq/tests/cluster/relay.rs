//! The network between the nodes. Each node is called through a relay, which can delay bytes or hold them back.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

/// From the first address to the second. What was held back arrives late, once the cut is healed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cut {
    /// No bytes get through, whichever node opened the connection.
    Bytes(IpAddr, IpAddr),
    /// Connections that the first node opened carry nothing, and the others work.
    Calls(IpAddr, IpAddr),
}

pub type Cuts = watch::Sender<HashSet<Cut>>;

pub async fn relay(listener: TcpListener, node: SocketAddr, cuts: Cuts, delay: Duration) {
    while let Ok((caller, from)) = listener.accept().await {
        let (cuts, from, to) = (cuts.clone(), from.ip(), node.ip());
        tokio::spawn(async move {
            let callee = TcpStream::connect(node).await?;
            caller.set_nodelay(true)?;
            callee.set_nodelay(true)?;
            let ((requests, to_caller), (answers, to_callee)) = (caller.into_split(), callee.into_split());
            let there = carry(requests, to_callee, delay, &cuts, [Cut::Calls(from, to), Cut::Bytes(from, to)]);
            let back = carry(answers, to_caller, delay, &cuts, [Cut::Calls(from, to), Cut::Bytes(to, from)]);
            tokio::try_join!(there, back)
        });
    }
}

async fn carry(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    delay: Duration,
    cuts: &Cuts,
    stops: [Cut; 2],
) -> std::io::Result<()> {
    let ((wire, mut arrivals), mut cuts) = (mpsc::channel(64), cuts.subscribe());
    let read = async move {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer).await {
            _ = wire.send((Instant::now() + delay, buffer[..count].to_vec())).await;
        }
        Ok(())
    };
    let write = async move {
        loop {
            let arrival = arrivals.recv().await;
            _ = cuts.wait_for(|cuts| !stops.iter().any(|stop| cuts.contains(stop))).await;
            let Some((at, bytes)) = arrival else { return Ok(()) };
            if !delay.is_zero() {
                sleep_until(at).await;
            }
            to.write_all(&bytes).await?;
        }
    };
    tokio::try_join!(read, write).map(drop)
}
