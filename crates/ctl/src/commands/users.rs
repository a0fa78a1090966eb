//! Users, their passwords and their tags.

use std::io::{self, IsTerminal, Write};

use serde_json::{Value, json};

use super::{Session, fields, items};
use crate::Exit;

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum UserCommand {
    /// List users and their tags
    ListUsers,
    /// Create a user
    AddUser {
        #[command(flatten)]
        login: Login,
        /// The password is a hash, as RabbitMQ or DueMQ exports it
        #[arg(long = "pre-hashed-password")]
        pre_hashed_password: bool,
    },
    /// Delete a user, and close the user's connections
    DeleteUser { username: String },
    /// Change a user's password
    ChangePassword(Login),
    /// Keep a user from logging in with any password
    ClearPassword { username: String },
    /// Check a user's password
    AuthenticateUser(Login),
    /// Print a password's hash for a file of definitions, as salted SHA-256. It needs no broker
    HashPassword {
        /// Read from standard input if it is left out
        password: Option<String>,
    },
    /// Replace a user's tags
    SetUserTags { username: String, tags: Vec<String> },
}

#[derive(clap::Args)]
pub struct Login {
    username: String,
    /// Read from standard input if it is left out, which keeps it from `ps` and the shell's history
    password: Option<String>,
}

fn complete(password: Option<String>) -> anyhow::Result<String> {
    let password = match password {
        Some(password) => password,
        None if io::stdin().is_terminal() => prompt()?,
        None => io::stdin().lines().next().transpose()?.unwrap_or_default(),
    };
    if password.is_empty() {
        return Err(Exit::BadData.because("the password is empty; clear_password takes a password away"));
    }
    Ok(password)
}

/// Reads a line without showing it.
fn prompt() -> io::Result<String> {
    use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
    let usual = tcgetattr(io::stdin())?;
    let mut hidden = usual.clone();
    hidden.local_modes = (usual.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
    tcsetattr(io::stdin(), OptionalActions::Now, &hidden)?;
    let line = write!(io::stderr(), "Password: ").and_then(|()| io::stdin().lines().next().transpose());
    tcsetattr(io::stdin(), OptionalActions::Now, &usual)?;
    Ok(line?.unwrap_or_default())
}

pub(super) fn missing(username: &str) -> String {
    format!("User \"{username}\" does not exist")
}

/// Changes some of an existing user's fields, and keeps the tags unless they are among them.
pub(super) fn amend(session: &Session, username: &str, mut changes: Value) -> anyhow::Result<()> {
    let user = session.client.get(&["users", username]).send_or(Exit::NoUser, missing(username))?;
    if changes["tags"].is_null() {
        changes["tags"] = user["tags"].clone();
    }
    session.client.put(&["users", username], changes).send().map(drop)
}

impl UserCommand {
    pub fn run(self, session: &Session) -> anyhow::Result<()> {
        let Session { client, output, .. } = session;
        match self {
            Self::ListUsers => {
                output.inform("Listing users ...")?;
                let users = client.get(&["users"]).send()?;
                output.table(&["user", "tags"], items(&users).map(|user| fields(user, &["name", "tags"])))?;
            }
            Self::AddUser { login: Login { username, password }, pre_hashed_password } => {
                // An empty argument makes a user without a password.
                let password = if password.as_deref() == Some("") { String::new() } else { complete(password)? };
                output.inform(format!("Adding user \"{username}\" ..."))?;
                if client.get(&["users", &username]).send_if_found()?.is_some() {
                    return Err(Exit::Software.because(format!("User \"{username}\" already exists")));
                }
                let field = if pre_hashed_password { "password_hash" } else { "password" };
                client.put(&["users", &username], json!({field: password, "tags": []})).send()?;
                output.inform("Done. The user can use no virtual host until set_permissions allows it.")?;
                session.confirm("status")?;
            }
            Self::DeleteUser { username } => {
                output.inform(format!("Deleting user \"{username}\" ..."))?;
                client.delete(&["users", &username]).send_if_found()?;
            }
            Self::ChangePassword(Login { username, password }) => {
                let password = complete(password)?;
                output.inform(format!("Changing password for user \"{username}\" ..."))?;
                match client.password_of(&username) {
                    Some(current) => {
                        let change = json!({"current_password": current, "password": password});
                        client.put(&["whoami", "password"], change).send()?;
                    }
                    None => amend(session, &username, json!({"password": password}))?,
                }
            }
            Self::ClearPassword { username } => {
                output.inform(format!("Clearing password for user \"{username}\" ..."))?;
                amend(session, &username, json!({"password_hash": ""}))?;
            }
            Self::AuthenticateUser(Login { username, password }) => {
                let password = complete(password)?;
                output.inform(format!("Authenticating user \"{username}\" ..."))?;
                let request = client.post(&["users", &username, "authenticate"]);
                if request.body(json!({"password": password}).to_string()).send()?["authenticated"] != true {
                    return Err(Exit::BadData.because(format!("Error: failed to authenticate user \"{username}\"")));
                }
                output.result("Success", json!({"result": "ok"}))?;
            }
            Self::HashPassword { password } => {
                let hash = duemq_auth::rabbitmq_hash(complete(password)?.as_bytes())?;
                output.result(&hash, json!({"message": hash}))?;
            }
            Self::SetUserTags { username, tags } => {
                output.inform(format!("Setting tags for user \"{username}\" to [{}] ...", tags.join(", ")))?;
                amend(session, &username, json!({"tags": tags.join(",")}))?;
            }
        }
        Ok(())
    }
}
