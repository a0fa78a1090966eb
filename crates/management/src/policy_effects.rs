//! What policies apply to, why one is passed over, and what a change would do. Nothing here changes anything.

use std::collections::HashMap;
use std::sync::Arc;

use duemq_core::{Obstacle, Overflow, Policies, Policy, QueueSettings, Subject};
use serde::Serialize;
use utoipa::ToSchema;

use crate::login::authorize;
use crate::policies::{ListPolicies, NewPolicy, PolicyKind, Subjects};
use crate::queues::QueueRow;
use crate::slices::blocking;
use crate::{Identity, Management, Result, json, queues};

/// A preview names this many queues and this many exchanges. Its sums cover all.
const MOST_NAMED: usize = 100;

#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct Preview {
    /// How many queues have the policy before the change or after it.
    pub queue_count: usize,
    /// The first 100 of them, those that lose the most first.
    pub queues: Vec<QueueEffect>,
    pub exchange_count: usize,
    pub exchanges: Vec<String>,
    /// Messages past a length limit that would be lost at once.
    pub dropped: u64,
    /// Those that would be dead-lettered at once.
    pub dead_lettered: u64,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct QueueEffect {
    pub name: String,
    pub policy_before: Option<String>,
    pub policy_after: Option<String>,
    pub messages_ready: u64,
    /// For a limit in bytes, this and `dead_lettered` take all messages to be of one size.
    pub dropped: u64,
    pub dead_lettered: u64,
    /// If it gets shorter: the milliseconds without use after which the queue is deleted.
    pub expires: Option<u64>,
    /// If it gets shorter: the TTL of later messages.
    pub message_ttl: Option<u64>,
    /// Whether it has a dead-letter exchange now, and none afterwards.
    pub stops_dead_lettering: bool,
}

fn slot(policies: &mut Policies, kind: PolicyKind) -> &mut Option<Arc<Policy>> {
    if kind.is_operator() { &mut policies.operator } else { &mut policies.ordinary }
}

fn excess(row: &QueueRow, settings: &QueueSettings) -> u64 {
    let (messages, bytes) = (row.counts.ready.messages, row.counts.ready.bytes);
    let share = |most: u64| (u128::from(messages) * u128::from(most) / u128::from(bytes)) as u64;
    let fitting = settings.max_bytes.filter(|most| *most < bytes).map(share).into_iter().chain(settings.max_length);
    fitting.min().filter(|_| settings.overflow == Overflow::DropHead).map_or(0, |most| messages.saturating_sub(most))
}

/// The policies of one kind, as they would be after the one with this name is set or cleared.
struct Change {
    kind: PolicyKind,
    name: String,
    after: Vec<Arc<Policy>>,
}

impl Change {
    /// The subject's policies afterwards, if the change concerns it.
    fn outcome(&self, subject: Subject, before: &Policies) -> Option<Policies> {
        let (mut after, best) = (before.clone(), subject.best_of(self.after.iter()));
        let former = std::mem::replace(slot(&mut after, self.kind), best.clone());
        former.iter().chain(&best).any(|policy| policy.name == self.name).then_some(after)
    }

    fn effect_on(&self, row: &QueueRow) -> Option<QueueEffect> {
        let policies = [row.policies.clone(), self.outcome(Subject::Queue(&row.definition), &row.policies)?];
        let [before, after] = policies.each_ref().map(|it| QueueSettings::new(&row.definition, it, None));
        let [policy_before, policy_after] =
            policies.map(|mut it| slot(&mut it, self.kind).as_ref().map(|policy| policy.name.clone()));
        let shorter = |pick: fn(&QueueSettings) -> Option<duemq_core::Span>| {
            pick(&after).filter(|new| pick(&before).is_none_or(|old| *new < old)).map(|span| span.0)
        };
        let (excess, is_kept) = (excess(row, &after), after.dead_lettering.is_some());
        Some(QueueEffect {
            name: row.definition.name.clone(),
            policy_before,
            policy_after,
            messages_ready: row.counts.ready.messages,
            dropped: if is_kept { 0 } else { excess },
            dead_lettered: if is_kept { excess } else { 0 },
            expires: shorter(|it| it.expires),
            message_ttl: shorter(|it| it.message_ttl),
            stops_dead_lettering: before.dead_lettering.is_some() && !is_kept,
        })
    }

    fn preview(&self, Subjects { queues, exchanges }: &Subjects) -> Preview {
        let mut queues: Vec<_> = queues.iter().filter_map(|row| self.effect_on(row)).collect();
        queues.sort_by(|a, b| (b.dropped, b.dead_lettered, &a.name).cmp(&(a.dropped, a.dead_lettered, &b.name)));
        let hit = exchanges.iter().filter(|it| self.outcome(Subject::Exchange(&it.definition), &it.policies).is_some());
        let mut exchanges: Vec<_> = hit.map(|row| row.definition.name.clone()).collect();
        exchanges.sort();
        Preview {
            queue_count: queues.len(),
            exchange_count: exchanges.len(),
            dropped: queues.iter().map(|it| it.dropped).sum(),
            dead_lettered: queues.iter().map(|it| it.dead_lettered).sum(),
            queues: queues.into_iter().take(MOST_NAMED).collect(),
            exchanges: exchanges.into_iter().take(MOST_NAMED).collect(),
        }
    }
}

async fn stored(ops: &Management, who: &Identity, kind: PolicyKind, vhost: &str) -> Result<Vec<Arc<Policy>>> {
    Ok(ops.query(who, Some(vhost), ListPolicies(kind)).await?.into_iter().map(|(_, policy)| policy).collect())
}

/// What setting this policy would do now, or clearing it if there is no `policy`.
pub async fn preview(
    ops: &Management,
    who: &Identity,
    kind: PolicyKind,
    vhost: &str,
    name: &str,
    policy: Option<&NewPolicy>,
) -> Result<Preview> {
    authorize(ops, who, kind.role()).await?;
    let policy = policy.map(|it| it.checked(name, kind).map(Arc::new)).transpose()?;
    let others = stored(ops, who, kind, vhost).await?.into_iter().filter(|it| it.name != name);
    let change = Change { kind, name: name.into(), after: others.chain(policy.clone()).collect() };
    let subjects = Subjects::of(ops, who, vhost).await?;
    blocking(move || {
        policy.map_or(Ok(()), |policy| subjects.check_cost(&policy.pattern))?;
        Ok(change.preview(&subjects))
    })
    .await
}

/// What a policy applies to now, by name.
#[derive(Default)]
pub struct Reach {
    pub queues: Vec<String>,
    pub exchanges: Vec<String>,
}

/// By whether it is an operator policy, and by its name. One that applies to nothing is missing.
pub async fn reach(ops: &Management, who: &Identity, vhost: &str) -> Result<HashMap<(bool, String), Reach>> {
    let (Subjects { queues, exchanges }, mut all) = (Subjects::of(ops, who, vhost).await?, HashMap::<_, Reach>::new());
    let mut add = |policies: &Policies, name: &String, list: fn(&mut Reach) -> &mut Vec<String>| {
        for policy in policies.ordinary.iter().chain(&policies.operator) {
            list(all.entry((policy.operator, policy.name.clone())).or_default()).push(name.clone());
        }
    };
    queues.iter().for_each(|row| add(&row.policies, &row.definition.name, |it| &mut it.queues));
    exchanges.iter().for_each(|row| add(&row.policies, &row.definition.name, |it| &mut it.exchanges));
    all.values_mut().flat_map(|it| [&mut it.queues, &mut it.exchanges]).for_each(|names| names.sort());
    Ok(all)
}

/// Each policy whose pattern matches the queue's name and which does not apply to it, with the reason.
pub async fn passed_over(ops: &Management, who: &Identity, vhost: &str, queue: &str) -> Result<Vec<(String, String)>> {
    let (mut row, mut found) = (queues::row(ops, who, vhost, queue).await?, Vec::new());
    for kind in [PolicyKind::Ordinary, PolicyKind::Operator] {
        let winner = slot(&mut row.policies, kind).take();
        for policy in stored(ops, who, kind, vhost).await?.iter().filter(|it| it.pattern.matches(queue)) {
            let reason = match (Subject::Queue(&row.definition).obstacle(policy), &winner) {
                (Some(Obstacle::OtherKind), _) => format!("it is not for {} queues", row.definition.kind.name()),
                (Some(Obstacle::Unspelled), _) => "its pattern does not spell out this queue's name".to_owned(),
                (Some(Obstacle::Key(key)), _) => {
                    format!("its key {} is not for {} queues", json::text(key), row.definition.kind.name())
                }
                (None, Some(it)) if it.priority > policy.priority => format!("{:?} has a higher priority", it.name),
                (None, Some(it)) if it.name != policy.name => {
                    format!("{:?} has the same priority, and comes first by name", it.name)
                }
                (None, _) => continue,
            };
            found.push((policy.name.clone(), reason));
        }
    }
    Ok(found)
}
