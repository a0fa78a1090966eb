//! What TLS has agreed on for a connection, in RabbitMQ's words.

use serde::Serialize;
use utoipa::ToSchema;

/// All are null without TLS.
#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
pub struct Encryption {
    pub ssl_protocol: Option<&'static str>,
    pub ssl_key_exchange: Option<&'static str>,
    pub ssl_cipher: Option<&'static str>,
    pub ssl_hash: Option<&'static str>,
}

impl Encryption {
    /// For the cipher suites that the listeners offer, by their numbers in IANA's registry.
    pub(crate) fn of(suite: u16) -> Option<Self> {
        let (protocol, key_exchange) = match suite {
            0x1301..=0x1303 => ("tlsv1.3", "any"),
            0xc02b | 0xc02c | 0xcca9 => ("tlsv1.2", "ecdhe_ecdsa"),
            0xc02f | 0xc030 | 0xcca8 => ("tlsv1.2", "ecdhe_rsa"),
            _ => return None,
        };
        let cipher = match suite {
            0x1301 | 0xc02b | 0xc02f => "aes_128_gcm",
            0x1302 | 0xc02c | 0xc030 => "aes_256_gcm",
            _ => "chacha20_poly1305",
        };
        Some(Self {
            ssl_protocol: Some(protocol),
            ssl_key_exchange: Some(key_exchange),
            ssl_cipher: Some(cipher),
            ssl_hash: Some("aead"),
        })
    }
}
