//! Password hashes: Argon2id for new passwords, and RabbitMQ's salted digests for imported users.

use anyhow::{Context, bail, ensure};
use argon2::{Argon2, Params, PasswordHash, PasswordHasher, PasswordVerifier};
use base64::prelude::{BASE64_STANDARD, Engine};
use duemq_core::User;
use md5::Md5;
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

const ARGON2ID: &str = "argon2id";
const RABBITMQ_PREFIX: &str = "rabbit_password_hashing_";
const RABBITMQ_SALT_BYTES: usize = 4;
/// Anybody who knows a user's name can make the broker spend this much.
const MOST_KIB: u32 = 64 << 10;
const MOST_PASSES: u32 = 10;
pub(super) const MOST_PASSWORD_BYTES: usize = 4096;

/// A user with a new password. Hashing it takes some 20 ms, so call it where blocking is allowed.
pub fn user(name: &str, password: &[u8], tags: Vec<String>) -> anyhow::Result<User> {
    ensure!(password.len() <= MOST_PASSWORD_BYTES, "a password can have {MOST_PASSWORD_BYTES} bytes at most");
    let password_hash = Argon2::default().hash_password(password)?.to_string();
    Ok(User { name: name.into(), password_hash, hashing_algorithm: ARGON2ID.into(), tags })
}

/// A hash in RabbitMQ's usual form, for a file of definitions that either broker may read.
pub fn rabbitmq_hash(password: &[u8]) -> anyhow::Result<String> {
    let mut salt = [0; RABBITMQ_SALT_BYTES];
    getrandom::fill(&mut salt)?;
    let digest = Sha256::new_with_prefix(salt).chain_update(password).finalize();
    Ok(BASE64_STANDARD.encode([&salt[..], &digest[..]].concat()))
}

/// A user whose hash was exported by RabbitMQ or DueMQ. With an empty hash, no password lets the user in.
pub fn imported_user(name: &str, hash: &str, algorithm: Option<&str>, tags: Vec<String>) -> anyhow::Result<User> {
    let implied = match hash {
        _ if hash.starts_with("$argon2") => ARGON2ID,
        // RabbitMQ 3.5 had only MD5, and so names no algorithm.
        _ if Stored::salted::<Md5>(hash).is_ok() => "md5",
        _ => "sha256",
    };
    let algorithm = algorithm.unwrap_or(implied).to_ascii_lowercase();
    let hashing_algorithm = match algorithm.trim_start_matches(RABBITMQ_PREFIX) {
        ARGON2ID => ARGON2ID.to_owned(),
        digest @ ("sha256" | "sha512" | "md5") => format!("{RABBITMQ_PREFIX}{digest}"),
        _ => bail!(
            "unknown hashing_algorithm '{}'; use {ARGON2ID}, or {RABBITMQ_PREFIX}sha256, _sha512 or _md5",
            algorithm.escape_debug()
        ),
    };
    let user = User { name: name.into(), password_hash: hash.into(), hashing_algorithm, tags };
    if !hash.is_empty() {
        Stored::of(&user).with_context(|| format!("bad password_hash for user '{}'", name.escape_debug()))?;
    }
    Ok(user)
}

enum Stored {
    Argon2(Box<PasswordHash>),
    /// Four bytes of salt, then the digest of salt and password.
    Salted(Vec<u8>, fn(&[u8]) -> Vec<u8>),
}

impl Stored {
    fn of(user: &User) -> anyhow::Result<Self> {
        match user.hashing_algorithm.trim_start_matches(RABBITMQ_PREFIX) {
            "sha256" => Self::salted::<Sha256>(&user.password_hash),
            "sha512" => Self::salted::<Sha512>(&user.password_hash),
            "md5" => Self::salted::<Md5>(&user.password_hash),
            _ => Self::argon2(&user.password_hash),
        }
    }

    fn salted<D: Digest>(text: &str) -> anyhow::Result<Self> {
        let bytes = BASE64_STANDARD.decode(text).ok().context("it is not Base64")?;
        let expected = RABBITMQ_SALT_BYTES + <D as Digest>::output_size();
        ensure!(bytes.len() == expected, "it has {} bytes, and its hashing_algorithm gives {expected}", bytes.len());
        Ok(Self::Salted(bytes, |input| D::digest(input).to_vec()))
    }

    fn argon2(text: &str) -> anyhow::Result<Self> {
        let hash = PasswordHash::new(text).ok().filter(|hash| hash.algorithm.as_str() == ARGON2ID);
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
pub(super) fn verify(user: Option<&User>, password: &[u8]) -> bool {
    // RabbitMQ exports a hash of the empty password too, but lets nobody in with it.
    let stored = user.filter(|_| !password.is_empty()).and_then(|user| Stored::of(user).ok());
    if let Some(Stored::Argon2(hash)) = &stored {
        return Argon2::default().verify_password(password, &**hash).is_ok();
    }
    let _ = std::hint::black_box(Argon2::default().hash_password_into(password, &[0; 16], &mut [0; 32]));
    let Some(Stored::Salted(bytes, digest)) = stored else { return false };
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
            let user = imported_user("ann", hash, algorithm, Vec::new()).unwrap();
            assert!(verify(Some(&user), b"test12"));
            assert!(!verify(Some(&user), b"test13"));
        }
    }

    #[test]
    fn a_hash_for_rabbitmq_matches_its_password_unless_that_is_empty() {
        for (password, matches) in [(&b"secret"[..], true), (b"", false)] {
            let user = imported_user("ann", &rabbitmq_hash(password).unwrap(), None, Vec::new()).unwrap();
            assert_eq!(verify(Some(&user), password), matches);
        }
    }

    #[test]
    fn an_exported_hash_can_be_imported_unless_it_costs_too_much() {
        let hash = user("ann", b"secret", Vec::new()).unwrap().password_hash;
        assert!(verify(Some(&imported_user("ann", &hash, None, Vec::new()).unwrap()), b"secret"));
        for (from, to) in [("m=19456", "m=4194304"), ("t=2", "t=4000")] {
            let error = imported_user("ann", &hash.replace(from, to), None, Vec::new()).unwrap_err();
            assert!(format!("{error:#}").contains(to), "{error:#}");
        }
    }

    #[test]
    fn a_malformed_hash_is_refused_and_an_empty_one_matches_nothing() {
        for (hash, algorithm) in [("not base64", None), ("AAAA", None), ("$argon2id$", None), ("", Some("bcrypt"))] {
            assert!(imported_user("ann", hash, algorithm, Vec::new()).is_err(), "{hash}");
        }
        assert!(!verify(Some(&imported_user("ann", "", None, Vec::new()).unwrap()), b""));
    }
}
