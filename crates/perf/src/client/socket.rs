//! A TCP socket, in the clear or with TLS.
//!
//! Either way, once it no longer blocks, a short read means that it is drained and a short write that it is full.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

const TLS_READ_BYTES: usize = 128 << 10;

/// What it takes to verify one broker.
pub struct Tls {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
}

impl Tls {
    /// Trusts the system's authorities, or those in `SSL_CERT_FILE`.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds with a C compiler alone")]
    pub fn new(host: &str) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
        Ok(Self { config: Arc::new(config), name: host.trim_matches(['[', ']']).to_owned().try_into()? })
    }
}

pub struct Socket {
    /// Without TLS, its buffer has no room.
    stream: BufReader<TcpStream>,
    session: Option<Box<ClientConnection>>,
    blocks: bool,
}

impl Socket {
    /// `timeout` bounds each wait while it blocks.
    pub fn connect(address: &str, tls: Option<&Tls>, timeout: Duration) -> Result<Self> {
        // `localhost` often has an address where nobody listens.
        let mut stream = Err(io::Error::other("the host has no address"));
        for address in address.to_socket_addrs()? {
            stream = stream.or_else(|_| TcpStream::connect_timeout(&address, timeout));
        }
        let mut stream = stream?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(timeout))?;
        stream.set_write_timeout(Some(timeout))?;
        let Some(Tls { config, name }) = tls else {
            return Ok(Self { stream: BufReader::with_capacity(0, stream), session: None, blocks: true });
        };
        let mut session = Box::new(ClientConnection::new(config.clone(), name.clone())?);
        session.complete_io(&mut stream).context("TLS failed; SSL_CERT_FILE can name a private authority")?;
        Ok(Self { stream: BufReader::with_capacity(TLS_READ_BYTES, stream), session: Some(session), blocks: true })
    }

    pub fn set_blocking(&mut self, blocks: bool) -> io::Result<()> {
        self.blocks = blocks;
        self.stream.get_ref().set_nonblocking(!blocks)
    }
}

impl AsRawFd for Socket {
    fn as_raw_fd(&self) -> RawFd {
        self.stream.get_ref().as_raw_fd()
    }
}

impl Read for Socket {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Some(session) = &mut self.session else { return self.stream.get_mut().read(out) };
        let mut count = 0;
        while count < out.len() {
            let step = match session.reader().read(&mut out[count..]) {
                Ok(0) => break,
                Err(error) if error.kind() == ErrorKind::WouldBlock && (count == 0 || !self.blocks) => session
                    .read_tls(&mut self.stream)
                    .and_then(|_| session.process_new_packets().map(|_| 0).map_err(io::Error::other)),
                read => read,
            };
            match step {
                Ok(read) => count += read,
                Err(_) if count > 0 => break,
                Err(error) => return Err(error),
            }
        }
        Ok(count)
    }
}

impl Write for Socket {
    /// With TLS, the last of what it takes may stay behind until [`Self::flush`].
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut count = 0;
        loop {
            match (self.flush(), &mut self.session) {
                (_, None) => return self.stream.get_mut().write(bytes),
                (Ok(()), Some(session)) if count < bytes.len() => count += session.writer().write(&bytes[count..])?,
                (Err(error), _) if count == 0 => return Err(error),
                _ => return Ok(count),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(session) = self.session.as_mut().filter(|session| session.wants_write()) {
            session.write_tls(self.stream.get_mut())?;
        }
        Ok(())
    }
}
