//! What is known of a client before it has said anything.

use serde::{Deserialize, Serialize};

use crate::endpoints::Endpoints;

#[derive(Clone, Debug)]
pub struct Visitor {
    pub endpoints: Endpoints,
    /// By its number in IANA's registry.
    pub cipher_suite: Option<u16>,
    pub certificate: Option<Box<PeerCertificate>>,
}

/// A client's certificate that TLS has verified, in RabbitMQ's words. Nodes pass it to each other.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PeerCertificate {
    pub subject: String,
    pub issuer: String,
    pub validity: String,
    /// The user that it stands for with `EXTERNAL`.
    pub login_name: Option<String>,
}

impl From<Endpoints> for Visitor {
    fn from(endpoints: Endpoints) -> Self {
        Self { endpoints, cipher_suite: None, certificate: None }
    }
}
