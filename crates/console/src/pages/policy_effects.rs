//! What a policy applies to, and what a change to it would do.

use duemq_management::policy_effects::{Preview, QueueEffect, Reach};

use super::links;
use crate::view::{Card, Column, Empty, Inline, Table, Tone, format};
use crate::visit::Visit;

/// For a policy's row.
pub fn reach(visit: &Visit, reach: Option<&Reach>) -> Inline {
    let Some(Reach { queues, exchanges }) = reach else { return Inline::badge("nothing", Tone::Warn) };
    let queues = links::some_of(queues.iter().map(String::as_str), |name| visit.queue_link(name));
    let exchange = |name: &str| Inline::words([Inline::muted("exchange"), visit.exchange_link(name)]);
    Inline::lines(queues.into_iter().chain(links::some_of(exchanges.iter().map(String::as_str), exchange)))
}

fn consequences(it: &QueueEffect) -> Inline {
    let messages = |count| (count > 0).then(|| format::counted(count, "message"));
    let all = [
        (messages(it.dropped).map(|count| format!("loses {count} now")), Tone::Bad),
        (messages(it.dead_lettered).map(|count| format!("dead-letters {count} now")), Tone::Warn),
        (it.expires.map(|ms| format!("is deleted if unused for {}", format::span(ms))), Tone::Bad),
        (it.message_ttl.map(|ms| format!("new messages expire after {}", format::span(ms))), Tone::Warn),
        (it.stops_dead_lettering.then(|| "no longer dead-letters".into()), Tone::Bad),
    ];
    let badges: Vec<_> = all.into_iter().filter_map(|(text, tone)| Some(Inline::badge(text?, tone))).collect();
    if badges.is_empty() { Inline::muted("loses nothing") } else { Inline::lines(badges) }
}

/// `None` if the change concerns nothing that exists.
pub fn preview(visit: &Visit, preview: &Preview) -> Option<Card> {
    let policy = |name: &Option<String>| name.as_ref().map_or(Inline::muted("none"), Inline::name);
    let queues = preview.queues.iter().map(|it| {
        let change = Inline::words([policy(&it.policy_before), "→".into(), policy(&it.policy_after)]);
        vec![visit.queue_link(&it.name), consequences(it), Inline::count(it.messages_ready), change]
    });
    let exchanges = preview.exchanges.iter().map(|name| {
        vec![visit.exchange_link(name), Inline::muted("is an exchange"), Inline::default(), Inline::default()]
    });
    let columns = [Column::text("Name"), Column::text("Effect"), Column::number("Ready"), Column::text("Policy")];
    let table = Table::new(columns, queues.chain(exchanges), Empty::default());
    let counts = [(preview.queue_count, "queue"), (preview.exchange_count, "exchange")];
    let counts: Vec<_> = counts.iter().filter(|it| it.0 > 0).map(|it| format::counted(it.0 as u64, it.1)).collect();
    let is_cut = preview.queues.len() + preview.exchanges.len() < preview.queue_count + preview.exchange_count;
    let note = format!(
        "{} would be lost at once, and {} dead-lettered.{}",
        format::counted(preview.dropped, "message"),
        format::count(preview.dead_lettered),
        if is_cut { " Those that lose the most are listed." } else { "" }
    );
    (!counts.is_empty()).then(|| Card::new(format!("This concerns {}", format::listed(&counts)), table).note(note))
}
