//! What falls due when: a chart, and the schedules in due order.

use std::sync::Arc;

use duemq_core::Right;
use duemq_management::exchanges::ExchangeView;
use duemq_management::schedules::{ScheduleView, SchedulesQuery};
use duemq_management::timeline::{self, TimelineQuery};
use duemq_management::{Error, Role};

use super::agenda::{self, Agenda};
use super::links::{exchange_name, flags};
use super::{Section, schedule_forms, schedules, search};
use crate::failure::Result;
use crate::view::chart::Chart;
use crate::view::{Card, Column, Empty, Html, Inline, Page, Search, Show, Table, Tabs, Tone, Width, format, notice};
use crate::visit::Visit;

pub const SECTION: Section = Section {
    label: "Timeline",
    group: None,
    icon: "M9 2a7 7 0 1 0 0 14A7 7 0 0 0 9 2zM9 5v4l2.8 1.8",
    path: "/timeline",
    role: Role::Management,
    needs_vhost: true,
    routes: |routes| {
        schedules::routes(schedule_forms::routes(routes)).page("/timeline", show).other("/timeline/find", search::find)
    },
};

/// A label, its name in an address, the milliseconds in a bar, and the number of bars.
const WINDOWS: [(&str, &str, u64, u64); 4] = [
    ("Minute", "minute", 1000, 60),
    ("Hour", "hour", 60_000, 60),
    ("Day", "day", 1_800_000, 48),
    ("Month", "month", 43_200_000, 60),
];
const HOLDERS_SHOWN: usize = 5;

async fn show(visit: Arc<Visit>) -> Result<Page> {
    let (exchange, holders) = (visit.query.given("exchange"), agenda::holders(&visit).await?);
    let (from, to) = (visit.query.number("from")?, visit.query.number("to")?);
    let [group, cursor] = ["group", "cursor"].map(|name| visit.query.given(name).map(|it| it.to_owned()));
    let (is_group, is_filtered) = (group.is_some(), group.is_some() || from.or(to).is_some());
    let range = SchedulesQuery { group, from, to, cursor, limit: None };
    let agenda = match exchange {
        Some(exchange) => agenda::of_one(&visit, exchange, range).await?,
        None => agenda::of_all(&visit, &holders, range).await?,
    };
    let left_out = timeline::left_out(&visit.api, &visit.who, &visit.vhost).await?;
    let mut list = Card::new("In due order", table(&visit, &agenda, left_out > 0));
    let (kept, value) = (visit.kept(&["exchange", "window", "from", "to"]), visit.query.get("group").to_owned());
    list = list.tool(Search { path: "/timeline", kept, name: "group", value, label: "Group", submit: "Filter" });
    if let Some(name) = exchange.filter(|_| is_filtered && !agenda.items.is_empty()) {
        let filter = ["group", "from", "to"].map(|key| (key, visit.query.get(key)));
        let href = visit.href("/schedules/purge", &[[("name", name)].as_slice(), &filter].concat());
        list =
            list.tool(Inline::button_if(visit.may_use_exchange(Right::Write, name), "Cancel these", href, Tone::Bad));
    }
    if let Some((from, to)) = from.zip(to) {
        let [from, to] = [from, to].map(|time| Inline::time(time, Show::Full));
        let all = Inline::link("Show all times", visit.here(&[("from", ""), ("to", ""), ("cursor", "")]));
        list = list.note(Inline::words(["From".into(), from, "to".into(), to, all]));
    }
    let unfinished = agenda.unfinished.iter().map(|name| {
        let link = Inline::link(name, visit.href("/timeline", &[("exchange", name)]));
        notice(
            Tone::Warn,
            Inline::words(["Some schedules may be missing here. Page through".into(), link, "by itself.".into()]),
        )
    });
    let lead = match exchange {
        Some(name) => Inline::words([
            "Held by".into(),
            visit.exchange_link(name),
            "·".into(),
            Inline::link("Show all exchanges", visit.href("/timeline", &[])),
        ]),
        None => "Delayed and scheduled messages that are not due yet".into(),
    };
    let new = visit.href("/schedules/new", &[("exchange", exchange.unwrap_or_default())]);
    let page = Page::new("Timeline", lead).tool(search::field(&visit));
    let page = page.action_if(visit.rights.allow_some(Right::Write), "New schedule", new, Tone::Accent);
    // The chart and the sums know no groups.
    if is_group {
        return Ok(page.live(unfinished.chain([list.into()])));
    }
    let top =
        [chart(&visit, if exchange.is_some() { 0 } else { left_out }).await?, holder_list(&visit, &holders).into()];
    Ok(page.live(top).live(unfinished.chain([list.into()])))
}

async fn chart(visit: &Visit, left_out: u64) -> Result<Html> {
    let (_, window, step, bars) =
        WINDOWS.into_iter().find(|it| it.1 == visit.query.get("window")).unwrap_or(WINDOWS[1]);
    let query = TimelineQuery { from: None, step: Some(step), buckets: Some(bars) };
    let timeline =
        match timeline::get(&visit.api, &visit.who, Some(&visit.vhost), visit.query.given("exchange"), query).await {
            Err(Error::Forbidden(_)) => {
                return Ok(notice(Tone::Neutral, "The chart of this exchange needs read access to every queue."));
            }
            timeline => timeline?,
        };
    let name = if left_out > 0 { "Counted here" } else { "Due in this time" };
    let ttls = if timeline.expiries_estimated { "TTLs that run out, about" } else { "TTLs that run out" };
    let series = [(name, "message", &*timeline.counts), (ttls, "TTL", &timeline.expiries)];
    let chart = Chart::bars(timeline.from..timeline.from + step * bars, &series, |bar| {
        visit.here(&[("from", &bar.start.to_string()), ("to", &(bar.end - 1).to_string()), ("cursor", "")])
    });
    let tabs = WINDOWS.map(|(label, own, ..)| (label, visit.here(&[("window", own)]), own == window));
    let mut note = format!("Each bar is {}", format::span(step));
    if left_out > 0 {
        let count = format::counted(left_out, "message");
        note += &format!(". It leaves out {count} at exchanges of which you may read only a part, or nothing.");
    }
    let card = Card::new(format!("Due in the next {window}"), chart).note(note);
    Ok(card.tool(Tabs(tabs.into())).width(Width::TwoThirds).into())
}

fn holder_list(visit: &Visit, holders: &[ExchangeView]) -> Card {
    let names: Vec<_> = holders.iter().take(HOLDERS_SHOWN).map(|holder| exchange_name(&holder.name)).collect();
    let rows = holders.iter().zip(format::distinct(&names, 24)).map(|(holder, label)| {
        let name = exchange_name(&holder.name);
        let may_read = holder.name.is_empty() || visit.may_use_exchange(Right::Read, name);
        let only = visit.href("/timeline", &[("exchange", name), ("window", visit.query.get("window"))]);
        vec![
            if may_read { Inline::link(label, only) } else { Inline::name(label) },
            Inline::count(holder.messages_delayed),
        ]
    });
    let empty = Empty::new("None", "Any exchange can hold a message.");
    let card = Card::new("By exchange", Table::new([Column::text("Exchange"), Column::number("Held")], rows, empty));
    let total = format::counted(holders.iter().map(|holder| holder.messages_delayed).sum(), "message");
    let all = visit.href("/exchanges", &[("sort", "messages_delayed"), ("reverse", "1")]);
    let more = (holders.len() > HOLDERS_SHOWN).then(|| Inline::link(format!("at {} exchanges", holders.len()), all));
    card.note(Inline::words([total.into()].into_iter().chain(more))).width(Width::Third)
}

fn table(visit: &Visit, agenda: &Agenda, is_partial: bool) -> Table {
    let row = |(exchange, item): &(String, ScheduleView)| {
        vec![
            Inline::link(schedules::label(&item.id), schedules::href(visit, "/schedule", exchange, item)),
            Inline::words([Inline::time(item.due, Show::Countdown), flags([(item.paused, "paused")])]),
            Inline::muted(Inline::time(item.due, Show::Full)),
            visit.exchange_link(exchange),
            Inline::code(&item.routing_key),
            schedules::repeat(item).unwrap_or_default(),
            schedules::group_link(visit, exchange, item).unwrap_or_default(),
        ]
    };
    let empty = if visit.query.is_set("from") || visit.query.is_set("cursor") {
        Empty::new("Nothing more is due here", "What was here has fired, or was moved or cancelled.")
    } else if visit.query.is_set("group") {
        Empty::new("Nothing is pending in this group", "The filter needs the group's exact name.")
    } else if is_partial {
        Empty::new("Nothing that you may read", "Your permissions hide the schedules that there are.")
    } else {
        let header = Inline::code("x-opt-delivery-delay");
        Empty::new(
            "Nothing is scheduled",
            Inline::words([
                "Publish with the header".into(),
                header,
                "to any exchange, or create a schedule here.".into(),
            ]),
        )
        .action_if(
            visit.rights.allow_some(Right::Write),
            "Create a schedule",
            visit.href("/schedules/new", &[]),
        )
    };
    let columns = ["Id", "Due", "At", "Exchange", "Routing key", "Repeats", "Group"].map(Column::text);
    let mut table = Table::new(columns, agenda.items.iter().map(row), empty);
    visit.turn_pages(&mut table, agenda.next.as_deref());
    table
}
