//! Reads the names in a client's certificate, and writes them as RabbitMQ does, so that its users carry over.

use std::fmt::Write;
use std::net::IpAddr;

use duemq_broker::PeerCertificate;
use x509_cert::Certificate;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{Any, Decode, Tag, Tagged};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::name::Name;

use crate::settings::{ClientCertificateSettings, LoginFrom, SanType};

const COMMON_NAME: &str = "2.5.4.3";
/// Any other attribute is written by its number.
const ATTRIBUTES: [(&str, &str); 16] = [
    (COMMON_NAME, "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "SERIALNUMBER"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "TITLE"),
    ("2.5.4.42", "GIVENNAME"),
    ("2.5.4.43", "INITIALS"),
    ("2.5.4.44", "GENERATIONQUALIFIER"),
    ("2.5.4.65", "PSEUDONYM"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.2.840.113549.1.9.1", "EMAILADDRESS"),
];

/// Nothing is guessed, so that two values never give one name.
fn text(value: &Any) -> Option<String> {
    match (value.tag(), value.value()) {
        (Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::NumericString, bytes) => {
            String::from_utf8(bytes.into()).ok()
        }
        (Tag::TeletexString, latin1) => Some(latin1.iter().copied().map(char::from).collect()),
        (Tag::BmpString, bytes) if let (pairs, []) = bytes.as_chunks() => {
            char::decode_utf16(pairs.iter().copied().map(u16::from_be_bytes)).map(Result::ok).collect()
        }
        _ => None,
    }
}

fn attribute(attribute: &AttributeTypeAndValue) -> Option<String> {
    let (number, value) = (attribute.oid.to_string(), text(&attribute.value)?);
    let mut written = ATTRIBUTES.iter().find(|(known, _)| *known == number).map_or(number, |it| it.1.into()) + "=";
    for (at, byte) in value.bytes().enumerate() {
        let is_at_edge = (at == 0 && matches!(byte, b' ' | b'#')) || (at + 1 == value.len() && byte == b' ');
        match byte {
            _ if is_at_edge || br#""+,;<>\"#.contains(&byte) => written.extend(['\\', byte.into()]),
            b' '..b'~' => written.push(byte.into()),
            _ => write!(written, "\\{byte:02X}").ok()?,
        }
    }
    Some(written)
}

/// Much as in RFC 4514: the last part comes first.
fn distinguished_name(name: &Name) -> Option<String> {
    let parts = name.0.iter().rev().map(|part| part.0.iter().map(attribute).collect::<Option<Vec<_>>>());
    Some(parts.map(|part| Some(part?.join("+"))).collect::<Option<Vec<_>>>()?.join(","))
}

fn common_name(name: &Name) -> Option<String> {
    let all = name.0.iter().flat_map(|part| part.0.iter()).filter(|it| it.oid.to_string() == COMMON_NAME);
    Some(all.map(|it| text(&it.value)).collect::<Option<Vec<_>>>()?.join(","))
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

fn alternative_name(names: &[GeneralName], kind: SanType, index: usize) -> Option<String> {
    let mut of_kind = names.iter().filter_map(|name| match (kind, name) {
        (SanType::Dns, GeneralName::DnsName(name))
        | (SanType::Email, GeneralName::Rfc822Name(name))
        | (SanType::Uri, GeneralName::UniformResourceIdentifier(name)) => Some(Some(name.to_string())),
        (SanType::Ip, GeneralName::IpAddress(bytes)) => Some(address(bytes.as_bytes()).map(|it| it.to_string())),
        (SanType::OtherName, GeneralName::OtherName(name)) => Some(text(&name.value)),
        _ => None,
    });
    of_kind.nth(index)?
}

pub fn describe(der: &[u8], settings: &ClientCertificateSettings) -> PeerCertificate {
    let Ok(Certificate { tbs_certificate: certificate, .. }) = Certificate::from_der(der) else {
        return PeerCertificate::default();
    };
    let subject = distinguished_name(&certificate.subject);
    let login_name = match settings.ssl_cert_login_from {
        LoginFrom::DistinguishedName => subject.clone(),
        LoginFrom::CommonName => common_name(&certificate.subject),
        LoginFrom::SubjectAlternativeName => certificate.get().ok().flatten().and_then(|(_, SubjectAltName(names))| {
            alternative_name(&names, settings.ssl_cert_login_san_type, settings.ssl_cert_login_san_index)
        }),
    };
    PeerCertificate {
        subject: subject.unwrap_or_default(),
        issuer: distinguished_name(&certificate.issuer).unwrap_or_default(),
        validity: format!("{} - {}", certificate.validity.not_before, certificate.validity.not_after),
        login_name: login_name.filter(|name| !name.is_empty()),
    }
}

/// Of the certificates that a client has presented. A root, which it may send along, is not one.
pub fn count_intermediates(chain: &[impl AsRef<[u8]>]) -> usize {
    let is_root = |it: Certificate| it.tbs_certificate.subject == it.tbs_certificate.issuer;
    chain.iter().skip(1).filter(|der| !Certificate::from_der(der.as_ref()).is_ok_and(is_root)).count()
}
