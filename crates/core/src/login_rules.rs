//! How clients may log in.

/// A SASL mechanism.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    AmqPlain,
    /// As the user that the settings name for it.
    Anonymous,
    /// As the user that the client's certificate names.
    External,
}

impl Mechanism {
    pub const ALL: [Self; 4] = [Self::Plain, Self::AmqPlain, Self::Anonymous, Self::External];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::AmqPlain => "AMQPLAIN",
            Self::Anonymous => "ANONYMOUS",
            Self::External => "EXTERNAL",
        }
    }
}

#[derive(Clone)]
pub struct LoginRules {
    /// In the order in which they are offered.
    pub mechanisms: Vec<Mechanism>,
    /// The user name and password that `ANONYMOUS` stands for.
    pub anonymous: Option<(String, String)>,
    /// Whether the catalog's users may log in, and not only the bearers of tokens.
    pub admits_stored_users: bool,
    /// The largest frame before a client has logged in, which bounds its token.
    pub initial_frame_max: u32,
}

impl Default for LoginRules {
    fn default() -> Self {
        Self {
            mechanisms: vec![Mechanism::Plain, Mechanism::AmqPlain, Mechanism::Anonymous],
            anonymous: Some(("guest".into(), "guest".into())),
            admits_stored_users: true,
            initial_frame_max: 8192,
        }
    }
}

impl std::fmt::Debug for LoginRules {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("LoginRules").field("mechanisms", &self.mechanisms).finish_non_exhaustive()
    }
}
