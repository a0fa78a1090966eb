//! Who is signed in. Sessions live in memory only, so a restart signs everybody out.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use duemq_management::Identity;
use subtle::ConstantTimeEq;

use crate::input::Input;
use crate::submission::Outcomes;
use crate::view::Flash;

const MOST_IDLE: Duration = Duration::from_hours(2);
const MOST_AGE: Duration = Duration::from_hours(12);
/// One more sign-in ends that user's least used session, and nobody else's.
const MOST_PER_USER: usize = 32;

#[derive(Clone)]
pub struct Session {
    /// The cookie's value.
    pub id: String,
    /// The operations refuse it once the user is deleted or has another password.
    pub who: Identity,
    /// Goes into every form. Another site can make a browser send the cookie, but cannot read this.
    pub token: String,
    pub outcomes: Arc<Outcomes>,
    flash: Option<Flash>,
    draft: Option<Input>,
    started: Instant,
    last_used: Instant,
}

impl Session {
    pub fn has_token(&self, token: &str) -> bool {
        self.token.as_bytes().ct_eq(token.as_bytes()).into()
    }

    fn is_alive(&self, now: Instant) -> bool {
        now - self.last_used < MOST_IDLE && now - self.started < MOST_AGE
    }
}

pub fn secret() -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

#[derive(Default)]
pub struct Sessions(HashMap<String, Session>);

impl Sessions {
    /// Gives the new session's id.
    pub fn start(&mut self, who: Identity, now: Instant) -> String {
        self.0.retain(|_, session| session.is_alive(now));
        let own = || self.0.values().filter(|session| session.who.name() == who.name());
        if let Some(least_used) = own().min_by_key(|it| it.last_used).filter(|_| own().count() >= MOST_PER_USER) {
            self.end(&least_used.id.clone());
        }
        let id = secret();
        let (outcomes, flash, draft) = Default::default();
        let session =
            Session { id: id.clone(), who, token: secret(), outcomes, flash, draft, started: now, last_used: now };
        self.0.insert(id.clone(), session);
        id
    }

    /// A page that refreshes itself is not a sign of life, so `is_use` is false for that.
    pub fn find(&mut self, id: &str, is_use: bool, now: Instant) -> Option<Session> {
        let session = self.0.get_mut(id).filter(|session| session.is_alive(now))?;
        if is_use {
            session.last_used = now;
        }
        Some(session.clone())
    }

    pub fn end(&mut self, id: &str) {
        self.0.remove(id);
    }

    /// Sets what the next page says about the last action, and gives what was there.
    pub fn swap_flash(&mut self, id: &str, flash: Option<Flash>) -> Option<Flash> {
        std::mem::replace(&mut self.0.get_mut(id)?.flash, flash)
    }

    /// The same for what the next page's form is filled in with.
    pub fn swap_draft(&mut self, id: &str, draft: Option<Input>) -> Option<Input> {
        std::mem::replace(&mut self.0.get_mut(id)?.draft, draft)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    fn user(name: &str) -> Identity {
        Identity::User(duemq_core::User { name: name.into(), ..Default::default() }.into())
    }

    fn one_session() -> (Sessions, String, Instant) {
        let (mut sessions, now) = (Sessions::default(), Instant::now());
        let id = sessions.start(user("ann"), now);
        (sessions, id, now)
    }

    #[test]
    fn refreshing_alone_does_not_keep_a_session_alive() {
        let (mut sessions, id, start) = one_session();
        assert!(sessions.find(&id, false, start + HOUR).is_some());
        assert!(sessions.find(&id, true, start + 2 * HOUR).is_none());
    }

    #[test]
    fn a_session_in_use_ends_after_twelve_hours() {
        let (mut sessions, id, start) = one_session();
        assert_eq!((1..).find(|hours| sessions.find(&id, true, start + *hours * HOUR).is_none()), Some(12));
    }

    #[test]
    fn many_sign_ins_end_only_that_users_oldest_session() {
        let (mut sessions, other, start) = one_session();
        let ids: Vec<_> = (1..=33).map(|n| sessions.start(user("bob"), start + Duration::from_secs(n))).collect();
        let alive = [&other, &ids[0], &ids[1]].map(|id| sessions.find(id, true, start + HOUR).is_some());
        assert_eq!(alive, [true, false, true]);
    }
}
