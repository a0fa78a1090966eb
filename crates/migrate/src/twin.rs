//! A queue on DueMQ at one moment: how much it can take, and what became of what it took.

use anyhow::{Result, ensure};
use duemq_shovel::{Care, Intake};
use serde_json::Value;

/// The columns that [`Twin::check_kept`] needs of the later reading.
pub const TALLY_COLUMNS: &str = "messages,message_stats";

/// As DueMQ's API shows it. The queue on RabbitMQ has the same type, flags and delivery limit.
pub struct Twin(pub Value);

impl Twin {
    fn setting(&self, key: &str) -> &Value {
        &self.0["effective_settings"][key]["value"]
    }

    fn number(&self, field: &str) -> u64 {
        self.0[field].as_u64().unwrap_or(0)
    }

    fn counted(&self, event: &str) -> u64 {
        self.0["message_stats"][event].as_u64().unwrap_or(0)
    }

    pub fn is_quorum(&self) -> bool {
        self.0["type"] == "quorum"
    }

    /// A limit that the move must stay under by itself. Only `reject-publish` refuses without harm, and not even that
    /// for a quorum queue, which counts each message that comes back.
    fn limit(&self, key: &str) -> Option<u64> {
        self.setting(key).as_u64().filter(|_| self.setting("overflow") != "reject-publish" || self.is_quorum())
    }

    pub fn has_limit(&self) -> bool {
        self.limit("max-length").or(self.limit("max-length-bytes")).is_some()
    }

    pub fn check_ttl(&self) -> Result<()> {
        ensure!(
            self.setting("message-ttl") != 0,
            "its \"message-ttl\" is 0, so DueMQ would keep none; consume them on RabbitMQ"
        );
        Ok(())
    }

    /// How many more messages fit. Unacknowledged ones count, since they may come back.
    pub fn room(&self) -> u64 {
        self.limit("max-length").map_or(u64::MAX, |most| most.saturating_sub(self.number("messages")))
    }

    /// How to take messages from RabbitMQ when `waiting` are there, and how many at a time.
    pub fn care(&self, waiting: u64, prefetch: u16) -> (Care, u16) {
        let most_bytes = self.limit("max-length-bytes").map(|most| most.saturating_sub(self.number("message_bytes")));
        let has_own_limit = self.is_quorum() && self.setting("delivery-limit").is_u64();
        // A consumer is sent messages ahead of need, which then have to go back.
        let must_be_exact =
            self.0["auto_delete"] == true || has_own_limit || most_bytes.is_some() || self.room() < waiting;
        let refuses_get = self.is_quorum() && self.setting("single-active-consumer") == true;
        let (intake, prefetch) = match (must_be_exact, refuses_get) {
            (false, _) => (Intake::Consumer, prefetch),
            (true, false) => (Intake::Get, prefetch),
            (true, true) => (Intake::Consumer, 1),
        };
        (Care { intake, most_bytes, delivery_limit: self.0["delivery_limit"].as_u64() }, prefetch)
    }

    /// Whether others have published since `before`, beside the move's `own`, and half of a limit is used up. Nobody
    /// can tell how much room they need.
    pub fn is_crowded(&self, before: &Self, own: u64) -> bool {
        let is_half_full = |key, field| self.limit(key).is_some_and(|most| self.number(field) > most / 2);
        self.counted("publish") > before.counted("publish") + own
            && (is_half_full("max-length", "messages") || is_half_full("max-length-bytes", "message_bytes"))
    }

    /// Checks that `moved` messages have come since `before`, and that every message is still there, was consumed, or
    /// went to the dead-letter exchange at its time.
    pub fn check_kept(&self, before: &Self, moved: u64) -> Result<()> {
        let since = |event| self.counted(event).saturating_sub(before.counted(event));
        let arrived = since("publish");
        ensure!(
            arrived >= moved,
            "DueMQ confirmed {moved} messages and counts {arrived}; was the queue deleted, or DueMQ restarted?"
        );
        let consumed = since("ack") + since("deliver_no_ack") + since("get_no_ack");
        let passed_on = if before.setting("dead-letter-exchange").is_null() { 0 } else { since("expire") };
        let missing =
            (before.number("messages") + arrived).saturating_sub(self.number("messages") + consumed + passed_on);
        ensure!(
            missing == 0,
            "{missing} messages have left it on DueMQ unconsumed, by a TTL, a limit, a reject or a purge"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn limited(messages: u64, stats: Value) -> Twin {
        Twin(
            json!({"messages": messages, "message_stats": stats, "effective_settings": {"max-length": {"value": 100}}}),
        )
    }

    #[test]
    fn a_queue_is_crowded_only_when_others_publish_and_it_is_half_full() {
        let before = limited(10, json!({"publish": 10}));
        assert!(!limited(90, json!({"publish": 90})).is_crowded(&before, 80));
        assert!(!limited(50, json!({"publish": 50})).is_crowded(&before, 30));
        assert!(limited(51, json!({"publish": 51})).is_crowded(&before, 40));
    }

    #[test]
    fn messages_count_as_kept_if_they_are_there_or_were_consumed() {
        let before = limited(10, json!({"publish": 10}));
        let verdict = |messages, stats| limited(messages, stats).check_kept(&before, 50).map_err(|it| it.to_string());
        assert_eq!(verdict(40, json!({"publish": 65, "ack": 20, "get_no_ack": 5})), Ok(()));
        assert!(verdict(100, json!({"publish": 107})).is_err_and(|why| why.starts_with("7 messages have left")));
        assert!(verdict(60, json!({})).is_err_and(|why| why.contains("confirmed 50 messages and counts 0")));
    }
}
