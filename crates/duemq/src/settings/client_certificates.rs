//! The settings that say what TLS asks of clients, and which user a certificate stands for.

use std::path::PathBuf;

use clap::{ArgAction, ValueEnum};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Verify {
    VerifyNone,
    VerifyPeer,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum TlsVersion {
    #[value(name = "1.2")]
    V12,
    #[value(name = "1.3")]
    V13,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum LoginFrom {
    DistinguishedName,
    CommonName,
    #[value(alias = "subject_alt_name")]
    SubjectAlternativeName,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum SanType {
    Dns,
    Ip,
    Email,
    Uri,
    OtherName,
}

#[derive(Clone, clap::Args)]
pub struct ClientCertificateSettings {
    /// The authorities that clients' certificates must come from, in PEM. SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    pub tls_cacert: Option<PathBuf>,
    /// Whether AMQP clients are asked for a certificate
    #[arg(long, value_name = "MODE", default_value = "verify_none")]
    pub tls_verify: Verify,
    /// Whether one that is asked must have one
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    pub tls_fail_if_no_peer_cert: bool,
    /// How many intermediate certificates a client may present
    #[arg(long, value_name = "COUNT", default_value_t = 6)]
    pub tls_depth: u8,
    /// The oldest version of TLS that AMQP clients may use
    #[arg(long, value_name = "VERSION", default_value = "1.2")]
    pub tls_min_version: TlsVersion,
    /// Likewise for HTTPS
    #[arg(long, value_name = "VERSION", default_value = "1.2")]
    pub https_min_version: TlsVersion,
    /// Like --tls-cacert, for HTTPS [default: the same file]
    #[arg(long, value_name = "FILE")]
    pub https_cacert: Option<PathBuf>,
    /// Whether HTTPS clients are asked for a certificate. They need a login as well
    #[arg(long, value_name = "MODE", default_value = "verify_none")]
    pub https_verify: Verify,
    /// Whether one that is asked must have one
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    pub https_fail_if_no_peer_cert: bool,
    /// Which part of a certificate is the user's name with EXTERNAL
    #[arg(long, value_name = "PART", default_value = "distinguished_name")]
    pub ssl_cert_login_from: LoginFrom,
    /// Which kind of subject alternative name
    #[arg(long, value_name = "TYPE", default_value = "dns")]
    pub ssl_cert_login_san_type: SanType,
    /// Which one of that kind, counted from 0
    #[arg(long, value_name = "INDEX", default_value_t = 0)]
    pub ssl_cert_login_san_index: usize,
}
