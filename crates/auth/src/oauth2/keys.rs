//! The keys that tokens are signed with, read from PEM or from a JWK.

use anyhow::{Context, bail, ensure};
use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, DecodingKeyKind};
use serde_json::Value;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer};
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::asn1::UintRef;
use x509_cert::spki::{ObjectIdentifier, SubjectPublicKeyInfoOwned};

const RSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
const P256: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.3.1.7");
const P384: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.132.0.34");
const ED25519: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.101.112");
const KINDS: &str = "use RSA with 2048 to 8192 bits, P-256, P-384 or Ed25519";

pub struct Key {
    pub(super) material: DecodingKey,
    /// The only one that it is for, if it says so.
    algorithm: Option<Algorithm>,
}

impl Key {
    /// A public key or a certificate in PEM, or a JWK. An error never quotes it, since a JWK may be a secret.
    pub fn read(file: &[u8]) -> anyhow::Result<Self> {
        if let Ok(jwk) = serde_json::from_slice(file) {
            return Self::from_jwk(jwk);
        }
        let info = match (SubjectPublicKeyInfoDer::from_pem_slice(file), CertificateDer::from_pem_slice(file)) {
            (Ok(der), _) => SubjectPublicKeyInfoOwned::from_der(&der)?,
            (_, Ok(der)) => Certificate::from_der(&der)?.tbs_certificate.subject_public_key_info,
            _ => bail!(
                "it is not a JWK, nor a PUBLIC KEY or CERTIFICATE in PEM; `openssl pkey -in key.pem -pubout` makes one"
            ),
        };
        let curve = info.algorithm.parameters.and_then(|it| it.decode_as::<ObjectIdentifier>().ok());
        let bytes = info.subject_public_key.raw_bytes();
        let material = match curve.unwrap_or(info.algorithm.oid) {
            RSA => {
                let [modulus, exponent] = <[UintRef; 2]>::from_der(bytes)?;
                DecodingKey::from_rsa_raw_components(modulus.as_bytes(), exponent.as_bytes())
            }
            P256 | P384 => DecodingKey::from_ec_der(bytes),
            ED25519 => DecodingKey::from_ed_der(bytes),
            other => bail!("its kind, {other}, is not supported; {KINDS}"),
        };
        Self::new(material, None)
    }

    pub(super) fn from_jwk(jwk: Value) -> anyhow::Result<Self> {
        let jwk: Jwk = serde_json::from_value(jwk).ok().with_context(|| format!("it is no known JWK; {KINDS}"))?;
        ensure!(jwk.common.public_key_use != Some(PublicKeyUse::Encryption), "it is for encryption");
        if let AlgorithmParameters::EllipticCurve(key) = &jwk.algorithm {
            ensure!(matches!(key.curve, EllipticCurve::P256 | EllipticCurve::P384), "its curve is unknown; {KINDS}");
        }
        let algorithm = jwk.common.key_algorithm.map(Algorithm::try_from).transpose();
        let material = DecodingKey::from_jwk(&jwk).ok().with_context(|| format!("it is no known JWK; {KINDS}"))?;
        Self::new(material, algorithm.ok().context("its algorithm is not a known one for signatures")?)
    }

    fn new(mut material: DecodingKey, algorithm: Option<Algorithm>) -> anyhow::Result<Self> {
        if let DecodingKeyKind::RsaModulusExponent { n, e } = material.kind() {
            // Some providers put a zero in front, which ring refuses.
            let modulus = UintRef::new(n)?.as_bytes();
            ensure!((256..=1024).contains(&modulus.len()), "it has {} bits; {KINDS}", 8 * modulus.len());
            material = DecodingKey::from_rsa_raw_components(modulus, UintRef::new(e)?.as_bytes());
        }
        Ok(Self { material, algorithm })
    }

    /// So a public key is never taken for the secret of an HMAC.
    pub(super) fn fits(&self, algorithm: Algorithm) -> bool {
        self.material.family() == algorithm.family() && self.algorithm.is_none_or(|only| only == algorithm)
    }
}
