//! A connection between two nodes: TLS 1.3, in which both sides prove that they have the cluster's secret.
//!
//! The secret is stretched into an Ed25519 key with HKDF. Every node presents the certificate of that key and
//! trusts no other.

use std::fmt::Display;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use duemq_net::{ReadAheadTcp, read_ahead_tcp};
use ring::hkdf;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::rustls::pki_types::{PrivatePkcs8KeyDer, ServerName};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::versions::Versions;

/// Whoever connects sees the public key and can try secrets against it at leisure.
const SHORTEST_SECRET: usize = 32;
const NAME: &str = "cluster.duemq.invalid";
/// The ALPN name of a link that begins with the [`Versions`]. It never changes.
const ALPN: &[u8] = b"duemq-cluster";
/// That of [`Versions::FIRST`]. It is agreed to only so that both nodes can name the reason for the refusal.
const FIRST_ALPN: &[u8] = b"duemq-cluster/1";
/// RFC 8410, section 7: what precedes the 32 bytes of an Ed25519 key in PKCS #8.
const KEY_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// A link without a whole request in this time is closed.
pub(crate) const IDLE_TIME: Duration = Duration::from_secs(300);

pub type Stream = TlsStream<ReadAheadTcp>;

#[derive(Clone)]
pub struct Secret {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl Secret {
    /// A byte order mark and white space around the text do not count.
    pub fn new(file: &[u8]) -> anyhow::Result<Self> {
        let secret = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).trim_ascii();
        ensure!(
            secret.len() >= SHORTEST_SECRET,
            "the cluster's secret has {} characters and needs {SHORTEST_SECRET} or more; \
             make one with `openssl rand -hex 32`",
            secret.len()
        );
        let mut seed = [0; 32];
        let stretched = hkdf::Salt::new(hkdf::HKDF_SHA256, NAME.as_bytes()).extract(secret);
        stretched.expand(&[b"key"], hkdf::HKDF_SHA256).and_then(|key| key.fill(&mut seed)).expect("the sizes match");
        let key = PrivatePkcs8KeyDer::from([&KEY_PREFIX[..], &seed].concat());
        let signer = rcgen::KeyPair::from_pkcs8_der_and_sign_algo(&key, &rcgen::PKCS_ED25519)?;
        let chain = vec![rcgen::CertificateParams::new([NAME.to_owned()])?.self_signed(&signer)?.der().clone()];

        let mut roots = RootCertStore::empty();
        roots.add(chain[0].clone())?;
        #[allow(deprecated, reason = "the other provider needs more than a C compiler to build")]
        let (roots, provider) = (Arc::new(roots), Arc::new(rustls::crypto::ring::default_provider()));
        let clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?;
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(clients)
            .with_single_cert(chain.clone(), key.clone_key().into())?;
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key.into())?;
        server.alpn_protocols = vec![ALPN.into(), FIRST_ALPN.into()];
        client.alpn_protocols = server.alpn_protocols.clone();
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }

    pub(crate) async fn connect(&self, from: IpAddr, address: &str) -> io::Result<Link> {
        let mut link = self.connect_tls(from, address).await?;
        let other = link.exchange_versions().await?;
        Versions::OWN.check(other).map_err(io::Error::other)?;
        Ok(link)
    }

    pub(crate) async fn accept(&self, socket: TcpStream) -> io::Result<Link> {
        let handshake = async {
            let mut link = self.accept_tls(socket).await?;
            let other = link.exchange_versions().await?;
            if other == Versions::FIRST {
                // It cannot find the reason itself, but shows any that it gets as the answer to its request.
                link.receive::<()>().await?;
                link.answer(other.check(Versions::OWN)).await?;
            }
            Versions::OWN.check(other).map_err(io::Error::other)?;
            Ok(link)
        };
        timeout(HANDSHAKE_TIME, handshake).await?
    }

    async fn connect_tls(&self, from: IpAddr, address: &str) -> io::Result<Link> {
        let connect = async {
            let socket = dial(from, address).await?;
            socket.set_nodelay(true)?;
            self.connector.connect(ServerName::try_from(NAME).expect("it is a DNS name"), read_ahead_tcp(socket)).await
        };
        Ok(Link(connect.await.map_err(explain)?.into()))
    }

    async fn accept_tls(&self, socket: TcpStream) -> io::Result<Link> {
        socket.set_nodelay(true)?;
        Ok(Link(self.acceptor.accept(read_ahead_tcp(socket)).await?.into()))
    }
}

/// A node that listens on one address also calls from it, as firewalls between nodes expect.
async fn dial(from: IpAddr, address: &str) -> io::Result<TcpStream> {
    if from.is_unspecified() {
        return TcpStream::connect(address).await;
    }
    let to = lookup_host(address).await?.find(|to| to.is_ipv4() == from.is_ipv4());
    let to = to.ok_or_else(|| io::Error::other(format!("it has no address that {from} can call")))?;
    let socket = if from.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.bind((from, 0).into())?;
    socket.connect(to).await
}

fn explain(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            io::Error::other("it has another cluster secret; give every node the same --cluster-secret-file")
        }
        Some(other) => io::Error::other(format!("it is not the cluster port of this version of DueMQ ({other})")),
        None => error,
    }
}

/// Carries messages, each a length and then postcard.
pub(crate) struct Link<S = Stream>(pub S);

impl Link {
    /// Gives the other node's.
    async fn exchange_versions(&mut self) -> io::Result<Versions> {
        match self.0.get_ref().1.alpn_protocol() {
            Some(FIRST_ALPN) => Ok(Versions::FIRST),
            _ => Versions::OWN.exchange(&mut self.0).await,
        }
    }

    pub fn split(self) -> (Link<ReadHalf<Stream>>, Link<WriteHalf<Stream>>) {
        let (incoming, outgoing) = tokio::io::split(self.0);
        (Link(incoming), Link(outgoing))
    }
}

impl<S: AsyncWrite + Unpin> Link<S> {
    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        let mut bytes = postcard::to_io(message, vec![0; 4]).map_err(io::Error::other)?;
        let length = u32::try_from(bytes.len() - 4).map_err(io::Error::other)?;
        bytes[..4].copy_from_slice(&length.to_be_bytes());
        self.0.write_all(&bytes).await?;
        self.0.flush().await
    }

    /// Sends an [`Answer`](super::Answer).
    pub async fn answer<T: Serialize>(&mut self, answer: Result<T, impl Display>) -> io::Result<()> {
        self.send(&answer.map_err(|reason| reason.to_string())).await
    }
}

impl<S: AsyncRead + Unpin> Link<S> {
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut bytes = vec![0; self.0.read_u32().await? as usize];
        self.0.read_exact(&mut bytes).await?;
        postcard::from_bytes(&bytes).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    const SECRET: &str = "0123456789abcdef0123456789abcdef";

    /// What the server received, or why the client could not send it.
    async fn pass_a_word(server: &str, client: &str) -> io::Result<String> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?.to_string();
        let [server, client] = [server, client].map(|text| Secret::new(text.as_bytes()).unwrap());
        let serve = async { server.accept(listener.accept().await?.0).await?.receive().await };
        let call = async {
            let mut link = client.connect([127, 0, 0, 1].into(), &address).await?;
            link.send(&"word").await.map(|()| link)
        };
        let (received, sent) = tokio::join!(serve, call);
        sent.and(received)
    }

    #[tokio::test]
    async fn a_secret_is_the_same_however_an_editor_saved_it() {
        assert_eq!(pass_a_word(SECRET, &format!("\u{feff}{SECRET}\r\n")).await.unwrap(), "word");
    }

    #[tokio::test]
    async fn another_secret_is_refused_with_the_reason() {
        let error = pass_a_word(SECRET, &SECRET.replace('0', "1")).await.unwrap_err();
        assert!(error.to_string().contains("another cluster secret"), "{error}");
    }

    /// What this build says of another node when it calls that one, and when it is called.
    async fn refusals(
        other: &Secret,
        as_callee: impl AsyncFnOnce(Link),
        as_caller: impl AsyncFnOnce(Link),
    ) -> [String; 2] {
        let (own, listener) =
            (Secret::new(SECRET.as_bytes()).unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (from, address) = ([127, 0, 0, 1].into(), listener.local_addr().unwrap().to_string());
        let socket = async || listener.accept().await.unwrap().0;
        let callee = async { as_callee(other.accept_tls(socket().await).await.unwrap()).await };
        let (calling, ()) = tokio::join!(own.connect(from, &address), callee);
        let caller = async { as_caller(other.connect_tls(from, &address).await.unwrap()).await };
        let (called, ()) = tokio::join!(async { own.accept(socket().await).await }, caller);
        [calling, called].map(|link| link.err().expect("the node is refused").to_string())
    }

    #[tokio::test]
    async fn another_protocol_or_format_is_refused_with_both_versions() {
        let own = Versions::OWN;
        for other in [Versions { protocol: own.protocol + 1, ..own }, Versions { format: own.format + 1, ..own }] {
            let greet = async |mut link: Link| assert_eq!(other.exchange(&mut link.0).await.unwrap(), own);
            for reason in refusals(&Secret::new(SECRET.as_bytes()).unwrap(), greet, greet).await {
                assert!(reason.starts_with(&format!("it has {other}, and this node has {own};")), "{reason}");
                assert!(reason.ends_with("stop them all, then start each with the newer DueMQ"), "{reason}");
            }
        }
    }

    #[tokio::test]
    async fn a_node_without_a_greeting_is_refused_and_told_why() {
        const ADVICE: &str = "all nodes must be stopped for this one upgrade";
        let secret = Secret::new(SECRET.as_bytes()).unwrap();
        let mut server = ServerConfig::clone(secret.acceptor.config());
        let mut client = ClientConfig::clone(secret.connector.config());
        (server.alpn_protocols, client.alpn_protocols) = (vec![FIRST_ALPN.into()], vec![FIRST_ALPN.into()]);
        let first = Secret { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() };
        let get_no_request = async |mut link: Link| assert!(link.receive::<()>().await.is_err());
        let ask = async |mut link: Link| {
            link.send(&"a request").await.unwrap();
            let reason = link.receive::<Result<u64, String>>().await.unwrap().unwrap_err();
            assert!(reason.starts_with(&format!("it has {},", Versions::OWN)) && reason.contains(ADVICE), "{reason}");
        };
        for reason in refusals(&first, get_no_request, ask).await {
            assert!(reason.starts_with("it has cluster protocol 1 and stored format 1,"), "{reason}");
            assert!(reason.contains(ADVICE), "{reason}");
        }
    }

    #[test]
    fn a_short_secret_is_refused() {
        assert!(Secret::new(b"letmein\n").err().unwrap().to_string().contains("has 7 characters"));
    }
}
