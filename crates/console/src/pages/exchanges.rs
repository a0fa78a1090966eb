//! Exchanges: list, inspect, declare and delete.

use std::sync::Arc;

use duemq_core::{DELAYED_EXCHANGE_TYPE, ExchangeKind, Right};
use duemq_management::Role;
use duemq_management::bindings::BindingFilter;
use duemq_management::exchanges::{self, ExchangeView, NewExchange};

use super::flow::Place;
use super::{BROKER, Section, bindings, links, losses, pausing};
use crate::failure::Result;
use crate::routes::{Done, done};
use crate::view::form::{Field, Form};
use crate::view::{Card, Column, Empty, Facts, Inline, Page, Tile, Tiles, Tone, format, notice};
use crate::visit::Visit;

pub const SECTION: Section = Section {
    label: "Exchanges",
    group: BROKER,
    icon: "M2 9h5l4-5h5M7 9l4 5h5M14 2l2 2-2 2M14 12l2 2-2 2",
    path: "/exchanges",
    role: Role::Management,
    needs_vhost: true,
    routes: |routes| {
        bindings::routes(routes)
            .page("/exchanges", list)
            .page("/exchange", show)
            .form("/exchanges/new", ask_new, declare)
            .form("/exchange/pause", pausing::ask_exchange, pausing::set_exchange)
            .form("/exchange/delete", ask_delete, delete)
    },
};

/// For example "topic" or "delayed topic".
pub fn kind(exchange: &ExchangeView) -> String {
    let inner = exchange.arguments["x-delayed-type"].as_str().filter(|_| exchange.kind == DELAYED_EXCHANGE_TYPE);
    inner.map_or_else(|| exchange.kind.to_owned(), |inner| format!("delayed {inner}"))
}

fn features(exchange: &ExchangeView) -> Inline {
    links::flags([
        (exchange.paused, "paused"),
        (!exchange.durable, "transient"),
        (exchange.auto_delete, "auto-delete"),
        (exchange.internal, "internal"),
    ])
}

async fn list(visit: Arc<Visit>) -> Result<Page> {
    let page = exchanges::list(&visit.api, &visit.who, Some(&visit.vhost), &visit.list_query()?).await?;
    let figure = |title, field| visit.sorting(Column::number(title), field);
    let columns = [
        visit.sorting(Column::text("Name"), "name"),
        Column::text("Type"),
        figure("Held", "messages_delayed"),
        figure("In", "message_stats.publish_in_details.rate"),
        figure("Out", "message_stats.publish_out_details.rate"),
    ];
    let row = |exchange: &ExchangeView| {
        let stats = exchange.message_stats.clone().unwrap_or_default();
        vec![
            visit.exchange_link(&exchange.name),
            Inline::words([kind(exchange).into(), features(exchange)]),
            Inline::count(exchange.messages_delayed),
            Inline::rate(stats.publish_in_details.rate),
            Inline::rate(stats.publish_out_details.rate),
        ]
    };
    let card =
        visit.list("exchange", &page, columns, row, Empty::new("No exchanges", "Declare one to route messages."));
    let page = Page::new("Exchanges", "They route messages, and hold those that are not due yet");
    let may = visit.rights.allow_some(Right::Configure);
    Ok(page.action_if(may, "New exchange", visit.href("/exchanges/new", &[]), Tone::Accent).live([card]))
}

async fn show(visit: Arc<Visit>) -> Result<Page> {
    let name = links::exchange_name(visit.name());
    let exchange = exchanges::get(&visit.api, &visit.who, &visit.vhost, name).await?;
    let (stats, is_default) = (exchange.message_stats.clone().unwrap_or_default(), exchange.name.is_empty());
    let so_far = |count| format!("{} since the start", format::count(count));
    let may = |right| visit.may_use_exchange(right, name);
    let timeline = match is_default || may(Right::Read) {
        true => Inline::link("See the timeline", visit.href("/timeline", &[("exchange", name)])),
        false => "until they are due".into(),
    };
    let tiles = Tiles(vec![
        Tile::new("Held", format::count(exchange.messages_delayed), timeline),
        Tile::new("In", format::rate(stats.publish_in_details.rate), so_far(stats.publish_in)),
        Tile::new("Out", format::rate(stats.publish_out_details.rate), so_far(stats.publish_out)),
    ]);
    let ignored = (exchange.ignored_delays > 0).then(|| {
        let count = format::counted(exchange.ignored_delays, "message");
        notice(Tone::Warn, format!("{count} came with x-delay, which only a delayed exchange obeys. Use x-opt-delivery-delay, which works everywhere."))
    });
    let facts = Facts::default()
        .with("Policy", exchange.governance.policy.as_deref().map_or("None".into(), |name| visit.policy_link(name)))
        .with(
            "Alternate exchange",
            exchange.alternate_exchange.as_deref().map_or("None".into(), |name| visit.exchange_link(name)),
        )
        .with_entries(links::entries(&exchange.arguments));
    let (pause, pause_href) = pausing::button(exchange.paused, visit.about("/exchange/pause", name));
    let mut page =
        Page::new(name, Inline::words([format!("Exchange, {}", kind(&exchange)).into(), features(&exchange)]))
            .action_if(
                may(Right::Write) && !exchange.internal,
                "Publish",
                visit.href("/publish", &[("exchange", name)]),
                Tone::Accent,
            )
            .action_if(may(Right::Configure), pause, pause_href, Tone::Neutral)
            .with_all(ignored)
            .live([tiles])
            .with(Card::new("Settings", facts));
    if exchange.messages_delayed > 0 && may(Right::Write) && (!is_default || visit.rights.allow_all(Right::Read)) {
        page = page.action("Cancel all schedules", visit.about("/schedules/purge", name), Tone::Bad);
    }
    if is_default {
        return Ok(page.with(notice(Tone::Neutral, "Every queue is bound to the default exchange by its own name.")));
    }
    let mut bound = duemq_management::bindings::list_of(
        &visit.api,
        &visit.who,
        &visit.vhost,
        BindingFilter::ToExchange(name.into()),
    )
    .await?;
    bound.retain(|binding| binding.source != name);
    bound.extend(
        duemq_management::bindings::list_of(
            &visit.api,
            &visit.who,
            &visit.vhost,
            BindingFilter::FromExchange(name.into()),
        )
        .await?,
    );
    let (bind, may_bind) = (visit.href("/bindings/new", &[("exchange", name)]), visit.rights.allow_some(Right::Write));
    Ok(page
        .action("Topology", visit.href("/topology", &[("around", name)]), Tone::Neutral)
        .action_if(
            may(Right::Configure) && !name.starts_with("amq."),
            "Delete",
            visit.about("/exchange/delete", name),
            Tone::Bad,
        )
        .with(bindings::list(&visit, bound)?.action_if(may_bind && may(Right::Read), "Add a binding", bind)))
}

async fn ask_new(visit: Arc<Visit>) -> Result<Form> {
    let fields = [
        Field::text("name", "Name").required().initial(visit.name()),
        Field::select("type", "Type", &ExchangeKind::ALL.map(|kind| (kind.name(), kind.name()))),
        Field::checkbox("delayed", "Delayed: it obeys the x-delay header", false),
        Field::checkbox("durable", "Durable: it survives a restart", true),
        Field::checkbox("auto_delete", "Delete it when its last binding goes", false),
        Field::checkbox("internal", "Internal: only other exchanges may send to it", false),
        Field::area("arguments", "Arguments", 2).hint(r#"A JSON object, such as {"alternate-exchange": "unrouted"}."#),
    ];
    Ok(Form::new("New exchange", "Declare exchange", fields).back(visit.href("/exchanges", &[])))
}

async fn declare(visit: Arc<Visit>) -> Result<Done> {
    let sent = &visit.sent;
    let (name, mut kind, mut arguments) =
        (sent.required("name", "a name")?, sent.get("type"), sent.object("arguments")?);
    if sent.is_set("delayed") {
        arguments.insert("x-delayed-type".into(), std::mem::replace(&mut kind, DELAYED_EXCHANGE_TYPE).into());
    }
    let [durable, auto_delete, internal] = ["durable", "auto_delete", "internal"].map(|flag| sent.is_set(flag));
    let exchange = NewExchange { kind: kind.into(), durable, auto_delete, internal, arguments: arguments.into() };
    let is_new = exchanges::declare(&visit.api, &visit.who, &visit.vhost, name, exchange).await?;
    done(
        visit.about("/exchange", name),
        if is_new { "The exchange was declared." } else { "This exchange exists already, with the same settings." },
    )
}

async fn ask_delete(visit: Arc<Visit>) -> Result<Form> {
    let held = format::counted(
        exchanges::get(&visit.api, &visit.who, &visit.vhost, visit.name()).await?.messages_delayed,
        "message",
    );
    let outcome = [
        Inline::code(visit.name()),
        format!("goes, with its bindings and the {held} that it holds. This cannot be undone.").into(),
    ];
    let warnings = losses::dependents(&visit, Place::Exchange(visit.name()), None).await?;
    Ok(Form::confirm("Delete this exchange?", "Delete", outcome)
        .warnings(warnings)
        .back(visit.about("/exchange", visit.name())))
}

async fn delete(visit: Arc<Visit>) -> Result<Done> {
    exchanges::delete(&visit.api, &visit.who, &visit.vhost, visit.name(), false).await?;
    done(visit.href("/exchanges", &[]), "The exchange was deleted.")
}
