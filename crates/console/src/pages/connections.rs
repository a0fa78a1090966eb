//! Connections, channels, links and consumers, in every vhost. A user sees their own, and a monitor sees all.

use std::sync::Arc;

use duemq_management::Role;
use duemq_management::channels::{self, ChannelView, ConsumerView};
use duemq_management::connections::{self, ConnectionFilter, ConnectionView};
use duemq_management::sessions::{self, ListedLink};

use super::{BROKER, Section, links};
use crate::failure::Result;
use crate::listing::PAGE_SIZE;
use crate::routes::{Done, done};
use crate::view::form::Form;
use crate::view::{Card, Column, Empty, Facts, Inline, Page, Show, Table, Tabs, Tone, Width, format};
use crate::visit::{Visit, address};

pub const SECTION: Section = Section {
    label: "Connections",
    group: BROKER,
    icon: "M6.5 2v4M11.5 2v4M4 6h10v2.5a5 5 0 0 1-10 0zM9 13.5v3",
    path: "/connections",
    role: Role::Management,
    needs_vhost: false,
    routes: |routes| {
        routes
            .page("/connections", connections)
            .page("/channels", channels)
            .page("/links", all_links)
            .page("/consumers", consumers)
            .page("/connection", show)
            .form("/connection/close", ask_close, close)
    },
};

fn list_page(visit: &Visit, title: &str, card: Card) -> Page {
    let lists =
        [("Connections", "/connections"), ("Channels", "/channels"), ("Links", "/links"), ("Consumers", "/consumers")];
    let tabs = lists.map(|(label, path)| (label, visit.href(path, &[]), path == visit.path));
    let lead = if visit.who.has(Role::Monitoring) {
        "Of all users, in all virtual hosts"
    } else {
        "Your own, in all virtual hosts"
    };
    Page::new(title, lead).tool(Tabs(tabs.into())).live([card])
}

fn columns(texts: &[&'static str], figures: &[&'static str]) -> Vec<Column> {
    texts.iter().copied().map(Column::text).chain(figures.iter().copied().map(Column::number)).collect()
}

/// Our own address in the name says nothing new.
fn connection_link(visit: &Visit, name: &str, channel: Option<u16>) -> Inline {
    let peer = name.split_once(" -> ").map_or(name, |(peer, _)| peer);
    Inline::link(
        channel.map_or_else(|| peer.to_owned(), |number| format!("{peer} ({number})")),
        visit.about("/connection", name),
    )
}

fn state(state: &str) -> Inline {
    Inline::badge(state, if state == "running" { Tone::Good } else { Tone::Warn })
}

fn throughput(bytes_per_second: f64) -> Inline {
    format!("{}/s", format::bytes(bytes_per_second as u64)).into()
}

async fn connections(visit: Arc<Visit>) -> Result<Page> {
    let page = connections::list(&visit.api, &visit.who, ConnectionFilter::All, &visit.list_query()?).await?;
    let row = |it: &ConnectionView| {
        let given_name = it
            .user_provided_name
            .as_ref()
            .or(it.container_id.as_ref())
            .map(|name| Inline::muted(Inline::name(format::shortened(name, 80))));
        vec![
            Inline::lines([connection_link(&visit, &it.peer.name, None)].into_iter().chain(given_name)),
            Inline::name(&it.user),
            Inline::name(&it.vhost),
            Inline::words([state(it.state), links::flags([(it.ssl, "TLS"), (it.container_id.is_some(), "AMQP 1.0")])]),
            Inline::time(it.connected_at, Show::Countdown),
            Inline::count(it.channels as u64),
            throughput(it.octets.recv_oct_details.rate),
            throughput(it.octets.send_oct_details.rate),
        ]
    };
    let columns = [
        visit.sorting(Column::text("Client"), "name"),
        visit.sorting(Column::text("User"), "user"),
        Column::text("Virtual host"),
        Column::text("State"),
        visit.sorting(Column::text("Opened"), "connected_at"),
        visit.sorting(Column::number("Channels"), "channels"),
        visit.sorting(Column::number("From it"), "recv_oct_details.rate"),
        visit.sorting(Column::number("To it"), "send_oct_details.rate"),
    ];
    let empty = Empty::new("No client is connected", "Point any AMQP client at this broker, and it appears here.");
    Ok(list_page(&visit, "Connections", visit.list("connection", &page, columns, row, empty)))
}

async fn channel_list(visit: &Visit, filter: ConnectionFilter) -> Result<Card> {
    let page = channels::list(&visit.api, &visit.who, filter, &visit.list_query()?).await?;
    let row = |it: &ChannelView| {
        let stats = it.message_stats.clone().unwrap_or_default();
        vec![
            connection_link(visit, &it.connection_details.name, Some(it.number)),
            Inline::name(&it.user),
            Inline::name(&it.vhost),
            links::flags([(it.confirm, "confirms"), (it.transactional, "transactions")]),
            Inline::count(it.consumer_count as u64),
            Inline::count(it.prefetch_count.into()),
            Inline::count(it.messages_unacknowledged as u64),
            Inline::rate(stats.publish_details.rate),
            Inline::rate(stats.deliver_details.rate),
        ]
    };
    let figures = [
        ("Consumers", "consumer_count"),
        ("Prefetch", "prefetch_count"),
        ("Unacked", "messages_unacknowledged"),
        ("Published", "message_stats.publish_details.rate"),
        ("Delivered", "message_stats.deliver_details.rate"),
    ];
    let mut columns = columns(&["Channel", "User", "Virtual host", "Mode"], &[]);
    columns.extend(figures.map(|(title, field)| visit.sorting(Column::number(title), field)));
    Ok(visit.list(
        "channel",
        &page,
        columns,
        row,
        Empty::new("No channel is open", "A client opens one to publish or consume."),
    ))
}

async fn channels(visit: Arc<Visit>) -> Result<Page> {
    Ok(list_page(&visit, "Channels", channel_list(&visit, ConnectionFilter::All).await?))
}

async fn link_list(visit: &Visit, filter: ConnectionFilter) -> Result<Card> {
    let page = sessions::links(&visit.api, &visit.who, filter, &visit.list_query()?).await?;
    let row = |it: &ListedLink| {
        vec![
            Inline::name(format::shortened(&it.link.link_name, 80)),
            connection_link(visit, &it.connection_name, Some(it.channel_number)),
            Inline::name(&it.vhost),
            links::flags([(true, it.role), (true, it.snd_settle_mode)]),
            if it.address.is_empty() { Inline::muted("each message's own") } else { Inline::code(&it.address) },
            Inline::count(it.link.credit.into()),
        ]
    };
    let columns = columns(&["Name", "Session", "Virtual host", "The client is", "Address"], &["Credit"]);
    let empty = Empty::new("No link is attached", "An AMQP 1.0 client attaches one to send or receive.");
    Ok(visit.list("link", &page, columns, row, empty))
}

async fn all_links(visit: Arc<Visit>) -> Result<Page> {
    Ok(list_page(&visit, "Links", link_list(&visit, ConnectionFilter::All).await?))
}

fn consumer_columns() -> Vec<Column> {
    columns(&["Tag", "Queue", "Channel", "Mode"], &["Prefetch", "Unacked"])
}

fn consumer_row(visit: &Visit, it: &ConsumerView) -> Vec<Inline> {
    vec![
        Inline::code(&it.consumer_tag),
        match visit.vhosts.contains(&it.queue.vhost) {
            true => {
                Inline::link(&it.queue.name, address("/queue", [("vhost", &*it.queue.vhost), ("name", &it.queue.name)]))
            }
            false => Inline::name(&it.queue.name),
        },
        connection_link(visit, &it.channel_details.connection_name, Some(it.channel_details.number)),
        links::flags([(!it.ack_required, "no acks"), (it.exclusive, "exclusive"), (!it.active, "standing by")]),
        Inline::count(it.prefetch_count.into()),
        Inline::count(it.messages_unacknowledged.into()),
    ]
}

fn no_consumers() -> Empty {
    Empty::new("Nobody consumes", "Messages wait in their queue until a client subscribes to it.")
}

/// For the page of a queue.
pub fn first_consumers(visit: &Visit, all: &[ConsumerView]) -> Card {
    let table =
        Table::new(consumer_columns(), all.iter().take(PAGE_SIZE).map(|it| consumer_row(visit, it)), no_consumers());
    let card = Card::new(format::counted(all.len() as u64, "consumer"), table);
    if all.len() > PAGE_SIZE {
        card.note(Inline::link("See them all", visit.href("/consumers", &[("filter", visit.name())])))
    } else {
        card
    }
}

async fn consumers(visit: Arc<Visit>) -> Result<Page> {
    let page = visit.page_of(channels::consumers(&visit.api, &visit.who, None).await?, |it| {
        [&*it.consumer_tag, &it.queue.name, &it.queue.vhost, &it.channel_details.user].join("\n")
    })?;
    Ok(list_page(
        &visit,
        "Consumers",
        visit.list("consumer", &page, consumer_columns(), |it| consumer_row(&visit, it), no_consumers()),
    ))
}

async fn show(visit: Arc<Visit>) -> Result<Page> {
    let it = connections::get(&visit.api, &visit.who, visit.name()).await?;
    let facts = Facts::default()
        .with("State", Inline::words([state(it.state), links::flags([(it.ssl, "TLS")])]))
        .with("Protocol", if it.container_id.is_some() { "AMQP 1.0" } else { it.protocol })
        .with_some("Container", it.container_id.as_ref().map(Inline::name))
        .with("User", Inline::name(&it.user))
        .with("Virtual host", Inline::name(&it.vhost))
        .with("Opened", Inline::moment(it.connected_at))
        .with("Heartbeat", if it.timeout == 0 { "Off".to_owned() } else { format::span(u64::from(it.timeout) * 1000) })
        .with("From it", format::bytes(it.octets.recv_oct))
        .with("To it", format::bytes(it.octets.send_oct));
    let client = Facts::default().with_entries(links::entries(&it.client_properties));
    let own = ConnectionFilter::Named(visit.name().into());
    let parts =
        if it.container_id.is_some() { link_list(&visit, own).await? } else { channel_list(&visit, own).await? };
    let may_close = visit.who.has(Role::Administrator) || visit.who.name() == Some(&it.user);
    Ok(Page::new(&it.peer.name, "Connection")
        .action_if(may_close, "Close connection", visit.about("/connection/close", visit.name()), Tone::Bad)
        .live([
            Card::new("Connection", facts).width(Width::Half),
            Card::new("What the client says of itself", client).width(Width::Half),
            parts,
        ]))
}

async fn ask_close(visit: Arc<Visit>) -> Result<Form> {
    let name = connections::get(&visit.api, &visit.who, visit.name()).await?.peer.name;
    let outcome = [
        Inline::code(name),
        "is closed. Its unacknowledged messages are requeued, and its exclusive queues deleted.".into(),
    ];
    Ok(Form::confirm("Close this connection?", "Close connection", outcome)
        .back(visit.about("/connection", visit.name())))
}

async fn close(visit: Arc<Visit>) -> Result<Done> {
    connections::close(&visit.api, &visit.who, ConnectionFilter::Named(visit.name().into()), "Closed in the console")
        .await?;
    done(visit.href("/connections", &[]), "The connection was closed.")
}
