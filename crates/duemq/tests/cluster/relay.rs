//! The network between the nodes. Each node is called through a relay, which can hold bytes back.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// From the first address to the second. What was held back arrives late, once the cut is healed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cut {
    /// No bytes get through, whichever node opened the connection.
    Bytes(IpAddr, IpAddr),
    /// Connections that the first node opened carry nothing, and the others work.
    Calls(IpAddr, IpAddr),
}

pub type Cuts = watch::Sender<HashSet<Cut>>;

pub async fn relay(listener: TcpListener, node: SocketAddr, cuts: Cuts) {
    while let Ok((caller, from)) = listener.accept().await {
        let (cuts, from, to) = (cuts.clone(), from.ip(), node.ip());
        tokio::spawn(async move {
            let callee = TcpStream::connect(node).await?;
            caller.set_nodelay(true)?;
            callee.set_nodelay(true)?;
            let ((requests, to_caller), (answers, to_callee)) = (caller.into_split(), callee.into_split());
            let there = carry(requests, to_callee, &cuts, [Cut::Calls(from, to), Cut::Bytes(from, to)]);
            let back = carry(answers, to_caller, &cuts, [Cut::Calls(from, to), Cut::Bytes(to, from)]);
            tokio::try_join!(there, back)
        });
    }
}

async fn carry(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, cuts: &Cuts, stops: [Cut; 2]) -> std::io::Result<()> {
    let (mut buffer, mut cuts) = (vec![0; 64 << 10], cuts.subscribe());
    loop {
        let count = from.read(&mut buffer).await.unwrap_or(0);
        _ = cuts.wait_for(|cuts| !stops.iter().any(|stop| cuts.contains(stop))).await;
        if count == 0 {
            return Ok(());
        }
        to.write_all(&buffer[..count]).await?;
    }
}
