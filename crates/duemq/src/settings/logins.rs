//! The settings that say how clients may log in, and whether a proxy says who they are.

use clap::ValueEnum;
use duemq_auth::oauth2::Tokens;
use duemq_core::{LoginRules, Mechanism};

use super::oauth2::OAuth2Settings;

fn mechanism(text: &str) -> Result<Mechanism, &'static str> {
    let found = Mechanism::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(text.trim()));
    found.ok_or("expected PLAIN, AMQPLAIN, ANONYMOUS or EXTERNAL")
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Backend {
    #[value(alias = "rabbit_auth_backend_internal")]
    Internal,
    #[value(alias = "oauth", alias = "rabbit_auth_backend_oauth2")]
    Oauth2,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Logins")]
pub struct LoginSettings {
    /// The SASL mechanisms that AMQP clients are offered. EXTERNAL logs in by a client's certificate
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = mechanism)]
    #[arg(default_values = LoginRules::default().mechanisms.into_iter().map(Mechanism::name))]
    auth_mechanisms: Vec<Mechanism>,
    /// Who may log in: stored users, the bearers of tokens, or both [default: internal, and oauth2 if it is set up]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    auth_backends: Vec<Backend>,
    /// The user that ANONYMOUS logs in as, or `none`
    #[arg(long, value_name = "NAME", default_value = "guest")]
    anonymous_login_user: String,
    /// That user's password
    #[arg(long, value_name = "TEXT", default_value = "guest")]
    anonymous_login_pass: String,
    /// The largest frame before a client has logged in. Raise it for long tokens
    #[arg(long, value_name = "BYTES", default_value_t = LoginRules::default().initial_frame_max)]
    #[arg(value_parser = clap::value_parser!(u32).range(4096..=1 << 20))]
    initial_frame_max: u32,
    /// Each AMQP connection begins with a proxy's header, of the PROXY protocol's version 1 or 2
    #[arg(long)]
    pub proxy_protocol: bool,
    /// Likewise each HTTP connection
    #[arg(long)]
    pub http_proxy_protocol: bool,
    #[command(flatten)]
    oauth2: OAuth2Settings,
}

impl LoginSettings {
    fn has(&self, backend: Backend) -> bool {
        self.auth_backends.is_empty() || self.auth_backends.contains(&backend)
    }

    pub fn rules(&self) -> LoginRules {
        let anonymous = (self.anonymous_login_user.clone(), self.anonymous_login_pass.clone());
        LoginRules {
            mechanisms: self.auth_mechanisms.clone(),
            anonymous: Some(anonymous).filter(|(user, _)| user != "none"),
            admits_stored_users: self.has(Backend::Internal),
            initial_frame_max: self.initial_frame_max,
        }
    }

    /// `None` unless OAuth 2 is on.
    pub fn tokens(&self) -> anyhow::Result<Option<Tokens>> {
        if !self.has(Backend::Oauth2) {
            if self.oauth2.is_set() {
                tracing::warn!("tokens are not accepted, because auth_backends lacks oauth2");
            }
            return Ok(None);
        }
        let is_wanted = self.oauth2.is_set() || !self.auth_backends.is_empty();
        is_wanted.then(|| self.oauth2.start()).transpose()
    }
}
