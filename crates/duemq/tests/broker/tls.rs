//! Both TLS listeners, with certificates from the `openssl` command.

use std::io::Read;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;

use rustix::process::Signal;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::client::{Client, body, persistent};
use crate::operator::{Host, Outcome, run, split};
use crate::process::Broker;

const LISTENERS: &str = "--amqps-listen 127.0.0.1:0 --https-listen 127.0.0.1:0 --tls-cert cert.pem --tls-key key.pem";

/// Writes cert.pem and key.pem, and a copy of the first as `name`.
fn certify(host: &Host, name: &str) {
    let line = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem -out cert.pem \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE -subj";
    run(Command::new("openssl").args(split(line)).arg(format!("/CN={name}")).current_dir(host.path("")), "").ok();
    std::fs::copy(host.path("cert.pem"), host.path(name)).unwrap();
}

fn ping(host: &Host, broker: &Broker, trusted: &str) -> Outcome {
    let url = format!("https://guest:guest@{}", broker.listener("https"));
    run(host.command("ctl ping").env("DUEMQ_URL", url).env("SSL_CERT_FILE", trusted), "")
}

/// An address where one plain connection is carried on to the broker over TLS.
#[allow(deprecated, reason = "the only provider is ring, which the broker uses too")]
async fn tunnel(host: &Host, broker: &Broker) -> SocketAddr {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(host.path("cert.pem")).unwrap()).unwrap();
    let connector =
        TlsConnector::from(Arc::new(ClientConfig::builder().with_root_certificates(roots).with_no_client_auth()));
    let stream = TcpStream::connect(broker.listener("amqps")).await.unwrap();
    let mut outer = connector.connect("127.0.0.1".try_into().unwrap(), stream).await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut listener.accept().await?.0, &mut outer).await });
    address
}

#[tokio::test(flavor = "multi_thread")]
async fn sighup_takes_a_good_certificate_keeps_the_old_for_a_bad_one_and_leaves_connections_open() {
    let host = Host::new();
    certify(&host, "first");
    let mut broker = host.serve(LISTENERS);
    broker.address = tunnel(&host, &broker).await;
    let client = Client::connect(&broker).await;
    assert_eq!(host.run("ctl -s list_connections ssl").ok(), "true\n");
    ping(&host, &broker, "first").ok();

    certify(&host, "second");
    broker.signal(Signal::HUP);
    broker.wait_for_log("reloaded the TLS certificate");
    ping(&host, &broker, "second").ok();
    ping(&host, &broker, "first").fails(69, "SSL_CERT_FILE");

    std::fs::copy(host.path("first"), host.path("cert.pem")).unwrap();
    broker.signal(Signal::HUP);
    broker.wait_for_log("keeping the old TLS certificate");
    ping(&host, &broker, "second").ok();

    let large = "0123456789".repeat(300_000);
    client.plain_queue("orders").await;
    client.publish("", "orders", &large, persistent()).await;
    assert!(body(&client.consume("orders").await.take().await) == large);
}

#[test]
fn the_load_generator_gets_every_message_through_tls_and_refuses_an_unknown_certificate() {
    let host = Host::new();
    certify(&host, "other");
    certify(&host, "own");
    let broker = host.serve(LISTENERS);
    let perf = |options: &str, trusted: &str| {
        let line = format!("perf --broker amqps://{} --json {options}", broker.listener("amqps"));
        run(host.command(&line).env("SSL_CERT_FILE", trusted), "")
    };
    // It fails if a message is lost or changed.
    perf("backlog --count 5000", "own").ok();
    perf("backlog --count 20 --size 1MiB", "own").ok();
    perf("backlog --count 1", "other").fails(1, "SSL_CERT_FILE");
}

#[test]
fn a_client_that_never_shakes_hands_is_dropped() {
    let host = Host::new();
    certify(&host, "only");
    let broker = host.serve(&format!("{LISTENERS} --handshake-timeout-ms 100"));
    for scheme in ["amqps", "https"] {
        let mut stream = std::net::TcpStream::connect(broker.listener(scheme)).unwrap();
        stream.set_read_timeout(Some(crate::PATIENCE)).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
}
