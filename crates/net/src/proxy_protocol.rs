//! Reads the header, of version 1 or 2, in which a proxy says whose connection it passes on.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use proxy_header::{Error, ParseConfig, ProxiedAddress, ProxyHeader};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

const MOST_BYTES: usize = 8192;

fn invalid(text: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, text)
}

/// Takes the header and no byte more. Gives the client's address, and the one that it has connected to.
pub async fn read_proxy_header(stream: &mut TcpStream) -> io::Result<(SocketAddr, SocketAddr)> {
    let (mut buffer, mut taken) = (vec![0; MOST_BYTES], 0);
    let config = ParseConfig { include_tlvs: false, allow_v1: true, allow_v2: true };
    while taken < MOST_BYTES {
        let seen = taken + stream.peek(&mut buffer[taken..]).await?;
        let (header, end) = match ProxyHeader::parse(&buffer[..seen], config) {
            Ok((header, end)) => (Some(header.proxied_address().cloned()), end),
            Err(Error::BufferTooShort) if seen > taken => (None, seen),
            Err(Error::BufferTooShort) => return Err(ErrorKind::UnexpectedEof.into()),
            Err(_) => return Err(invalid("it did not begin with a header of the PROXY protocol")),
        };
        taken += stream.read_exact(&mut buffer[taken..end]).await?;
        if let Some(named) = header {
            return ends(named, stream.peer_addr()?, stream.local_addr()?);
        }
    }
    Err(invalid("its PROXY header has more than 8 KiB"))
}

fn ends(named: Option<ProxiedAddress>, proxy: SocketAddr, local: SocketAddr) -> io::Result<(SocketAddr, SocketAddr)> {
    // A proxy names nobody for its own health checks.
    let Some(ProxiedAddress { mut source, destination, .. }) = named else { return Ok((proxy, local)) };
    // No socket has this, which is how the broker tells the clients inside its own process.
    if destination.port() == 0 {
        return Err(invalid("its PROXY header names port 0 as the destination"));
    }
    // Loopback means the proxy's machine, which need not be this one.
    if source.ip().to_canonical().is_loopback() && !proxy.ip().to_canonical().is_loopback() {
        source.set_ip(proxy.ip());
    }
    Ok((source, destination))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(source: &str, proxy: &str) -> String {
        let local = "192.0.2.1:5672".parse().unwrap();
        let named = ProxiedAddress::stream(source.parse().unwrap(), local);
        ends(Some(named), proxy.parse().unwrap(), local).unwrap().0.to_string()
    }

    #[test]
    fn only_a_proxy_on_this_machine_can_have_a_client_on_it() {
        assert_eq!(client("127.0.0.1:7", "127.0.0.1:9"), "127.0.0.1:7");
        assert_eq!(client("127.0.0.1:7", "192.0.2.2:9"), "192.0.2.2:7");
        assert_eq!(client("[::ffff:127.0.0.1]:7", "192.0.2.2:9"), "192.0.2.2:7");
        assert_eq!(client("192.0.2.3:7", "127.0.0.1:9"), "192.0.2.3:7");
    }
}
