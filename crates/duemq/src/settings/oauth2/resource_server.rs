//! The settings of one resource server: the audience of its tokens, and how their claims are read.

use clap::ArgAction;
use clap::builder::NonEmptyStringValueParser;
use duemq_auth::oauth2::ResourceServer;

fn alias(text: &str) -> Result<(String, Vec<String>), &'static str> {
    let expected = "expected an alias and its scopes, such as 'reader=rabbitmq.read:*/* rabbitmq.tag:management'";
    let (alias, scopes) = text.rsplit_once('=').ok_or(expected)?;
    Ok((alias.trim().into(), scopes.split_whitespace().map(String::from).collect()))
}

#[derive(Clone, clap::Args)]
pub struct ResourceServerSettings {
    /// The audience of the tokens that are meant for this broker. It turns OAuth 2 on
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    pub oauth2_resource_server_id: Option<String>,
    /// Whether a token's aud must include the resource server's id
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    oauth2_verify_aud: bool,
    /// Whether it must have an exp
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    oauth2_require_exp: bool,
    /// What this broker's scopes begin with; '' is nothing [default: the resource server's id and a dot]
    #[arg(long, value_name = "TEXT")]
    oauth2_scope_prefix: Option<String>,
    /// Claims that hold more scopes, such as realm_access.roles, with spaces between them
    #[arg(long, value_name = "CLAIMS")]
    oauth2_additional_scopes_key: Option<String>,
    /// Scopes that stand for others, which have spaces between them
    #[arg(long, value_name = "ALIAS=SCOPES", value_delimiter = ',', value_parser = alias)]
    oauth2_scope_aliases: Vec<(String, Vec<String>)>,
    /// The claims to take the user's name from, ahead of sub and client_id
    #[arg(long, value_name = "CLAIMS", value_delimiter = ',')]
    oauth2_preferred_username_claims: Vec<String>,
    /// The type of the rich authorization requests that are meant for this broker
    #[arg(long, value_name = "TYPE")]
    oauth2_resource_server_type: Option<String>,
    /// The name of the provider of its tokens, if that is one of --oauth2-oauth-providers
    #[arg(long, value_name = "NAME")]
    pub oauth2_default_oauth_provider: Option<String>,
}

impl ResourceServerSettings {
    /// `None` without an id.
    pub fn resource_server(&self) -> Option<ResourceServer> {
        let usual = ResourceServer::new(self.oauth2_resource_server_id.as_ref()?);
        let prefix = self.oauth2_scope_prefix.as_deref().map(|prefix| if prefix == "''" { "" } else { prefix });
        let more_scopes = self.oauth2_additional_scopes_key.iter().flat_map(|keys| keys.split_whitespace());
        Some(ResourceServer {
            id: usual.id,
            kind: self.oauth2_resource_server_type.clone(),
            scope_prefix: prefix.map_or(usual.scope_prefix, String::from),
            additional_scopes_keys: more_scopes.map(String::from).collect(),
            scope_aliases: self.oauth2_scope_aliases.iter().cloned().collect(),
            preferred_username_claims: self
                .oauth2_preferred_username_claims
                .iter()
                .map(|it| it.trim().into())
                .collect(),
            verify_aud: self.oauth2_verify_aud,
            require_exp: self.oauth2_require_exp,
        })
    }
}
