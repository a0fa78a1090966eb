//! What a wire protocol has to do for one connection.

use std::sync::Arc;

use duemq_core::{Caller, Moment, Refusal};

use crate::context::Context;

/// The default is a connection that has sent nothing yet.
pub trait Protocol: Default {
    /// Handles what is whole in `input` for as long as [`Context::may_go_on`], and says how many bytes that was.
    fn receive(&mut self, context: &mut Context, input: &[u8]) -> usize;

    /// Takes what the core has for this connection.
    fn take_notices(&mut self, context: &mut Context);

    /// The answer to [`crate::login::start`]: the user, who is `None` for the operator, or why the login is refused.
    fn logged_in(&mut self, context: &mut Context, outcome: Result<Option<Arc<str>>, &str>);

    /// The answer to [`crate::login::update_secret`]: the caller to use from now on, or why the connection is to end.
    fn secret_updated(&mut self, context: &mut Context, outcome: Result<Caller, Refusal>);

    fn send_heartbeat(&mut self, context: &mut Context);

    /// Tells the client that its publishes wait for room on the disk, or no longer do.
    fn set_blocked(&mut self, context: &mut Context, is_blocked: bool);

    /// [`Context::is_disk_full`] has changed. A protocol that can stop a client from publishing at all does so here.
    fn follow_disk(&mut self, _: &mut Context) {}

    /// Acts on deliveries that were kept for too long. Says when the next one may be.
    fn check_timeouts(&mut self, context: &mut Context) -> Option<Moment>;

    /// Closes the connection politely.
    fn close(&mut self, context: &mut Context, reason: &Refusal);

    /// Gives back all that it holds in the core, because the socket is gone.
    fn release(&mut self, context: &mut Context);
}
