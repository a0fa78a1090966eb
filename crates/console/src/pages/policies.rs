//! Policies and operator policies.

use std::sync::Arc;

use duemq_management::policies::{self, NewPolicy, PolicyKind, PolicyView};
use duemq_management::{Role, login, policy_effects as effects};

use super::{BROKER, Section, links, policy_effects};
use crate::failure::Result;
use crate::routes::{Done, done};
use crate::view::form::{Field, Form};
use crate::view::{Column, Empty, Inline, Page, Tone};
use crate::visit::Visit;

pub const SECTION: Section = Section {
    label: "Policies",
    group: BROKER,
    icon: "M2 5h14M2 13h14M6 2.5v5M12 10.5v5",
    path: "/policies",
    role: Role::Management,
    needs_vhost: true,
    routes: |routes| {
        routes.page("/policies", list).form("/policy", ask, set).form("/policy/delete", ask_delete, delete)
    },
};

const SUBJECTS: [(&str, &str); 5] = [
    ("queues", "Queues"),
    ("classic_queues", "Classic queues"),
    ("quorum_queues", "Quorum queues"),
    ("exchanges", "Exchanges"),
    ("all", "Queues and exchanges"),
];

fn kind(visit: &Visit) -> PolicyKind {
    if visit.query.is_set("operator") { PolicyKind::Operator } else { PolicyKind::Ordinary }
}

async fn list(visit: Arc<Visit>) -> Result<Page> {
    let mut all = Vec::new();
    for kind in [PolicyKind::Ordinary, PolicyKind::Operator] {
        all.extend(
            policies::list(&visit.api, &visit.who, kind, Some(&visit.vhost))
                .await?
                .into_iter()
                .map(|policy| (kind, policy)),
        );
    }
    let reach = match all.is_empty() {
        true => Default::default(),
        false => effects::reach(&visit.api, &visit.who, &visit.vhost).await?,
    };
    let row = |(kind, PolicyView { name, policy, .. }): &(PolicyKind, PolicyView)| {
        let is_operator = *kind == PolicyKind::Operator;
        let href = |path| visit.href(path, &[("name", name), ("operator", if is_operator { "1" } else { "" })]);
        let actions = [
            Inline::Button("Edit", href("/policy"), Tone::Neutral),
            Inline::Button("Delete", href("/policy/delete"), Tone::Bad),
        ];
        vec![
            Inline::words([Inline::name(name), links::flags([(is_operator, "operator")])]),
            Inline::lines([Inline::code(&policy.pattern), Inline::muted(policy.apply_to.replace('_', " "))]),
            policy_effects::reach(&visit, reach.get(&(is_operator, name.clone()))),
            links::pairs(&policy.definition),
            policy.priority.to_string().into(),
            Inline::words(actions.into_iter().filter(|_| visit.who.has(kind.role()))),
        ]
    };
    let texts = ["Name", "Pattern", "Applies to", "Definition"].map(Column::text);
    let columns: Vec<_> = texts.into_iter().chain([Column::number("Priority"), Column::ACTIONS]).collect();
    let empty = Empty::new(
        "No policies",
        "A user with the policymaker tag can add one, to set a TTL, a limit or a dead-letter exchange on many queues at once.",
    );
    let card = visit.list("policy", &visit.page_of(all, |(_, policy)| policy.name.clone())?, columns, row, empty);
    let mut page =
        Page::new("Policies", "Of those that match a name, the one with the highest priority applies").with(card);
    if visit.who.has(PolicyKind::Operator.role()) {
        page = page.action("New operator policy", visit.href("/policy", &[("operator", "1")]), Tone::Neutral);
    }
    if visit.who.has(PolicyKind::Ordinary.role()) {
        page = page.action("New policy", visit.href("/policy", &[]), Tone::Accent);
    }
    Ok(page)
}

async fn ask(visit: Arc<Visit>) -> Result<Form> {
    login::authorize(&visit.api, &visit.who, kind(&visit).role()).await?;
    let (mut fields, mut title) = (vec![Field::text("name", "Name").required()], "New policy");
    let [mut pattern, mut subject, mut priority, mut definition]: [String; 4] = Default::default();
    if let Some(name) = visit.query.given("name") {
        let it = policies::get(&visit.api, &visit.who, kind(&visit), &visit.vhost, name).await?.policy;
        pattern = if it.pattern.is_empty() { ".*".into() } else { it.pattern };
        (subject, priority, definition) = (it.apply_to, it.priority.to_string(), links::to_edit(&it.definition));
        (fields, title) = (Vec::new(), "Edit policy");
    }
    fields.extend([
        Field::text("pattern", "Pattern")
            .required()
            .initial(pattern)
            .hint(r"A regular expression for names, such as ^orders\. or .* for all."),
        Field::select("subject", "Applies to", &SUBJECTS).initial(subject),
        Field::text("priority", "Priority").initial(priority).hint("0 if empty."),
        Field::area("definition", "Definition", 6)
            .initial(definition)
            .hint(r#"A JSON object, such as {"message-ttl": 60000, "dead-letter-exchange": "dead"}."#),
    ]);
    let lead =
        Inline::words([Inline::name(visit.name()), links::flags([(kind(&visit) == PolicyKind::Operator, "operator")])]);
    Ok(Form::new(title, "Save policy", fields).lead(lead).back(visit.href("/policies", &[])))
}

async fn set(visit: Arc<Visit>) -> Result<Done> {
    let sent = &visit.sent;
    let name = visit.name_or_new(
        policies::get(&visit.api, &visit.who, kind(&visit), &visit.vhost, sent.get("name")).await.is_ok(),
    )?;
    let policy = NewPolicy {
        pattern: sent.required("pattern", "a pattern, or .* for every name")?.into(),
        apply_to: sent.get("subject").into(),
        priority: sent.number("priority")?.unwrap_or(0),
        definition: sent.object("definition")?.into(),
    };
    let preview = effects::preview(&visit.api, &visit.who, kind(&visit), &visit.vhost, name, Some(&policy)).await?;
    let is_idle = policy_effects::preview(&visit, &preview).map(|card| visit.review(card)).transpose()?.is_none();
    policies::set(&visit.api, &visit.who, kind(&visit), &visit.vhost, name, policy).await?;
    let text = if is_idle { "The policy was saved. It applies to nothing yet." } else { "The policy was saved." };
    done(visit.href("/policies", &[]), text).map(|done| done.warn_if(is_idle))
}

async fn ask_delete(visit: Arc<Visit>) -> Result<Form> {
    let name = policies::get(&visit.api, &visit.who, kind(&visit), &visit.vhost, visit.name()).await?.name;
    let preview = effects::preview(&visit.api, &visit.who, kind(&visit), &visit.vhost, &name, None).await?;
    let outcome = [
        "Queues and exchanges lose the settings that".into(),
        Inline::code(name),
        "gives them, and the next policy that matches takes its place.".into(),
    ];
    let form = Form::confirm("Delete this policy?", "Delete", outcome);
    Ok(form.with_all(policy_effects::preview(&visit, &preview)).back(visit.href("/policies", &[])))
}

async fn delete(visit: Arc<Visit>) -> Result<Done> {
    policies::clear(&visit.api, &visit.who, kind(&visit), &visit.vhost, visit.name()).await?;
    done(visit.href("/policies", &[]), "The policy was deleted.")
}
