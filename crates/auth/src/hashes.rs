//! Password hashes: Argon2id for new passwords, and RabbitMQ's salted digests for imported users.

use anyhow::{Context, bail, ensure};
use argon2::{Argon2, Params, PasswordHasher, PasswordVerifier};
use base64::prelude::{BASE64_STANDARD, Engine};
use md5::Md5;
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

const ARGON2ID: &str = "argon2id";
const RABBITMQ_PREFIX: &str = "rabbit_password_hashing_";
const RABBITMQ_SALT_BYTES: usize = 4;
/// Anybody who knows a user's name can make the broker spend this much.
const MOST_KIB: u32 = 64 << 10;
const MOST_PASSES: u32 = 10;
pub(crate) const MOST_PASSWORD_BYTES: usize = 4096;

/// What is kept of a password. With an empty text, no password matches.
#[derive(Clone)]
pub struct PasswordHash {
    pub text: String,
    /// As in the `hashing_algorithm` of exported definitions.
    pub algorithm: String,
}

impl PasswordHash {
    /// One that was stored, and so was checked before.
    pub fn stored(text: &str, algorithm: &str) -> Self {
        Self { text: text.into(), algorithm: algorithm.into() }
    }

    /// Hashing takes some 20 ms, so call it where blocking is allowed.
    pub fn of(password: &[u8]) -> anyhow::Result<Self> {
        ensure!(password.len() <= MOST_PASSWORD_BYTES, "a password can have {MOST_PASSWORD_BYTES} bytes at most");
        Ok(Self { text: Argon2::default().hash_password(password)?.to_string(), algorithm: ARGON2ID.into() })
    }

    /// Checks a hash that RabbitMQ or DueMQ has exported. The user's name is for the error.
    pub fn imported(user: &str, hash: &str, algorithm: Option<&str>) -> anyhow::Result<Self> {
        let implied = match hash {
            _ if hash.starts_with("$argon2") => ARGON2ID,
            // RabbitMQ 3.5 had only MD5, and so names no algorithm.
            _ if Parsed::salted::<Md5>(hash).is_ok() => "md5",
            _ => "sha256",
        };
        let algorithm = algorithm.unwrap_or(implied).to_ascii_lowercase();
        let algorithm = match algorithm.trim_start_matches(RABBITMQ_PREFIX) {
            ARGON2ID => ARGON2ID.to_owned(),
            digest @ ("sha256" | "sha512" | "md5") => format!("{RABBITMQ_PREFIX}{digest}"),
            _ => bail!(
                "unknown hashing_algorithm '{}'; use {ARGON2ID}, or {RABBITMQ_PREFIX}sha256, _sha512 or _md5",
                algorithm.escape_debug()
            ),
        };
        let imported = Self { text: hash.into(), algorithm };
        // RabbitMQ stores any Base64, and files of definitions have placeholders.
        let is_digest = imported.algorithm != ARGON2ID && BASE64_STANDARD.decode(hash).is_ok();
        if !hash.is_empty() && !is_digest {
            Parsed::of(&imported).with_context(|| format!("bad password_hash for user '{}'", user.escape_debug()))?;
        }
        Ok(imported)
    }

    /// Why no password can match it, unless it is meant to be so.
    pub fn flaw(&self) -> Option<anyhow::Error> {
        Parsed::of(self).err().filter(|_| !self.text.is_empty())
    }
}

/// A hash in RabbitMQ's usual form, for a file of definitions that either broker may read.
pub fn rabbitmq_hash(password: &[u8]) -> anyhow::Result<String> {
    let mut salt = [0; RABBITMQ_SALT_BYTES];
    getrandom::fill(&mut salt)?;
    let digest = Sha256::new_with_prefix(salt).chain_update(password).finalize();
    Ok(BASE64_STANDARD.encode([&salt[..], &digest[..]].concat()))
}

enum Parsed {
    Argon2(Box<argon2::PasswordHash>),
    /// Four bytes of salt, then the digest of salt and password.
    Salted(Vec<u8>, fn(&[u8]) -> Vec<u8>),
}

impl Parsed {
    fn of(hash: &PasswordHash) -> anyhow::Result<Self> {
        match hash.algorithm.trim_start_matches(RABBITMQ_PREFIX) {
            "sha256" => Self::salted::<Sha256>(&hash.text),
            "sha512" => Self::salted::<Sha512>(&hash.text),
            "md5" => Self::salted::<Md5>(&hash.text),
            _ => Self::argon2(&hash.text),
        }
    }

    fn salted<D: Digest>(text: &str) -> anyhow::Result<Self> {
        let bytes = BASE64_STANDARD.decode(text).ok().context("it is not Base64")?;
        let expected = RABBITMQ_SALT_BYTES + <D as Digest>::output_size();
        ensure!(bytes.len() == expected, "it has {} bytes, and its hashing_algorithm gives {expected}", bytes.len());
        Ok(Self::Salted(bytes, |input| D::digest(input).to_vec()))
    }

    fn argon2(text: &str) -> anyhow::Result<Self> {
        let hash = argon2::PasswordHash::new(text).ok().filter(|hash| hash.algorithm.as_str() == ARGON2ID);
        let hash = hash.filter(|hash| hash.hash.is_some()).context("it is not of the form $argon2id$v=19$...")?;
        let params = Params::try_from(&hash)?;
        let (memory, passes) = (params.m_cost(), params.t_cost());
        ensure!(
            memory <= MOST_KIB && passes <= MOST_PASSES,
            "it costs m={memory},t={passes}, and the limit is m={MOST_KIB},t={MOST_PASSES}"
        );
        Ok(Self::Argon2(Box::new(hash)))
    }
}

/// Computes one Argon2 hash in every case, so that its time does not tell which users exist.
pub(crate) fn verify(hash: Option<&PasswordHash>, password: &[u8]) -> bool {
    // RabbitMQ exports a hash of the empty password too, but lets nobody in with it.
    let stored = hash.filter(|_| !password.is_empty()).and_then(|hash| Parsed::of(hash).ok());
    if let Some(Parsed::Argon2(hash)) = &stored {
        return Argon2::default().verify_password(password, &**hash).is_ok();
    }
    let _ = std::hint::black_box(Argon2::default().hash_password_into(password, &[0; 16], &mut [0; 32]));
    let Some(Parsed::Salted(bytes, digest)) = stored else { return false };
    let (salt, expected) = bytes.split_at(RABBITMQ_SALT_BYTES);
    digest(&[salt, password].concat()).ct_eq(expected).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rabbitmq_hashes_match_their_password_only() {
        for (algorithm, hash) in [
            (None, "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR"),
            (
                Some("rabbit_password_hashing_sha512"),
                "kI3GChuNuIYf8lRbCCxZjgjKwsY19ns6+uFO0zcXRBGA/XGJPYD8OWMy7EB8TaOmAzjP2azv84GbINYwX2cDWb4DHnc=",
            ),
            (Some("MD5"), "kI3GChNpte2FApYFXScl+0dIluk="),
            (None, "kI3GChNpte2FApYFXScl+0dIluk="),
        ] {
            let imported = PasswordHash::imported("ann", hash, algorithm).unwrap();
            assert!(verify(Some(&imported), b"test12"));
            assert!(!verify(Some(&imported), b"test13"));
        }
    }

    #[test]
    fn a_hash_for_rabbitmq_matches_its_password_unless_that_is_empty() {
        for (password, matches) in [(&b"secret"[..], true), (b"", false)] {
            let imported = PasswordHash::imported("ann", &rabbitmq_hash(password).unwrap(), None).unwrap();
            assert_eq!(verify(Some(&imported), password), matches);
        }
    }

    #[test]
    fn an_exported_hash_can_be_imported_unless_it_costs_too_much() {
        let hash = PasswordHash::of(b"secret").unwrap().text;
        assert!(verify(Some(&PasswordHash::imported("ann", &hash, None).unwrap()), b"secret"));
        for (from, to) in [("m=19456", "m=4194304"), ("t=2", "t=4000")] {
            let error = PasswordHash::imported("ann", &hash.replace(from, to), None).err().unwrap();
            assert!(format!("{error:#}").contains(to), "{error:#}");
        }
    }

    #[test]
    fn a_malformed_hash_is_refused_and_an_empty_one_matches_nothing() {
        for (hash, algorithm) in [("not base64", None), ("$argon2id$", None), ("", Some("bcrypt"))] {
            assert!(PasswordHash::imported("ann", hash, algorithm).is_err(), "{hash}");
        }
        assert!(!verify(Some(&PasswordHash::imported("ann", "", None).unwrap()), b""));
        let short = PasswordHash::imported("ann", "AAAA", None).unwrap();
        assert!(short.flaw().is_some() && !verify(Some(&short), b"x"));
    }
}
