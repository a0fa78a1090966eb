//! Large cancellations and resumes, a turn at a time.

use duemq_core::{Config, Error, Selection, Wait, exchanges, schedules};
use duemq_sim::{Letter, Node};
use duemq_store::Space;

use crate::stage::*;

const MANY: u64 = 3000;
const CHANGES: u64 = 50;

fn publish_member(stage: &mut Stage, number: u64) {
    publish_in(stage, "g", number);
}

/// It is due after an hour and as many milliseconds as its number.
fn publish_in(stage: &mut Stage, group: &str, number: u64) {
    let letter = Letter::to("q", b"m").with("x-opt-delivery-delay", millis(HOUR + number as u32 * MS));
    let letter = letter.with("x-schedule-id", text(&number.to_string())).with("x-schedule-group", text(group));
    stage.client.publish(&mut stage.node, &letter);
}

fn with_a_large_group() -> Stage {
    let mut stage = Stage::new();
    for number in 0..MANY {
        publish_member(&mut stage, number);
        if number % 100 == 99 {
            stage.pass(MS);
        }
    }
    stage
}

fn held(stage: &Stage) -> u64 {
    let (core, caller) = (stage.node.core(), stage.node.caller());
    core.state().held_count(core.access(&caller).find_exchange(b"").unwrap())
}

#[test]
fn a_large_cancellation_counts_what_comes_and_goes_while_it_waits_and_outlasts_a_crash() {
    for (group, from) in [(Some("g"), None), (None, Some(1))] {
        let (mut stage, mut waits) = (with_a_large_group(), 0);
        let (caller, selection) =
            (stage.node.caller(), schedules::selection(stage.node.core(), group, from, None).unwrap());
        let cancelled = loop {
            match schedules::cancel_selected(stage.node.core_mut(), &caller, b"", selection) {
                Ok(count) => break count,
                Err(Error::Wait(Wait::Turn | Wait::Read(_))) => waits += 1,
                Err(Error::Refused(refusal)) => panic!("{refusal}"),
            }
            stage.node.settle();
            if waits > CHANGES {
                continue;
            }
            // One that is counted soon, one that is counted late, and a new one.
            for id in [waits, MANY - waits].map(|number| number.to_string()) {
                assert!(
                    stage.node.operate(|core, caller| schedules::cancel(core, caller, b"", &id)).unwrap(),
                    "{id} {group:?}"
                );
            }
            publish_member(&mut stage, MANY + waits);
            stage.node.settle();
        };
        assert!(waits > 0, "it was counted in one turn");
        assert_eq!((cancelled, held(&stage)), (MANY - waits.min(CHANGES), 0));

        let before = stage.node.core().work();
        stage.node.broker.advance();
        assert!(stage.node.core().work() - before < MANY, "it was swept in one turn");
        stage.node.core().state().check().unwrap();
        publish_member(&mut stage, MANY / 2);
        // The sweep may hold the publish back.
        stage.node.settle();
        stage.node.demand_sync();
        stage.node.settle();
        let mut stage = stage.restart(|_| ());
        stage.node.core().state().check().unwrap();
        stage.pass(2 * HOUR);
        assert_eq!(stage.take_all("q"), ["m"]);
    }
}

#[test]
fn what_a_pause_held_back_lets_other_timers_go_first_and_is_not_late() {
    let mut stage = with_a_large_group();
    let caller = stage.node.caller();
    exchanges::set_paused(stage.node.core_mut(), &caller, b"", true).unwrap();
    stage.pass(MS);
    stage.node.jump(2 * HOUR);
    let mut stage = stage.restart(|_| ());
    stage.declare("other", &[]);
    stage.bind_to_fanout("other");
    stage.publish(&Letter { exchange: "amq.fanout", ..Letter::to("", b"") }.with("x-opt-delivery-delay", millis(MS)));

    exchanges::set_paused(stage.node.core_mut(), &caller, b"", false).unwrap();
    stage.node.broker.advance();
    // Others wait a few milliseconds for an exchange whose read is out.
    stage.node.jump(10 * MS);
    stage.node.broker.advance();
    assert_eq!((stage.ready("other"), stage.ready("q") < MANY / 2, stage.node.core().is_behind()), (1, true, false));

    stage.node.run_for(SECOND);
    assert_eq!((stage.ready("q"), stage.node.core().statistics().lateness.counts.iter().sum::<u64>()), (MANY, 1));
}

#[test]
fn what_a_pause_held_back_is_not_late_after_a_restart_either() {
    let mut stage = with_a_large_group();
    let caller = stage.node.caller();
    exchanges::set_paused(stage.node.core_mut(), &caller, b"", true).unwrap();
    stage.pass(2 * HOUR);
    exchanges::set_paused(stage.node.core_mut(), &caller, b"", false).unwrap();
    stage.node.write_batch();
    assert_eq!(stage.ready("q"), 0);

    let mut stage = stage.restart(|_| ());
    stage.node.run_for(SECOND);
    assert_eq!((stage.ready("q"), stage.node.core().statistics().lateness.counts.iter().sum::<u64>()), (MANY, 0));
}

#[test]
fn a_timer_that_was_cancelled_before_a_resume_leaves_its_exchange_its_place_in_due_order() {
    let mut stage = Stage::new();
    let (caller, after) =
        (stage.node.caller(), |letter: Letter<'static>, delay| letter.with("x-opt-delivery-delay", millis(delay)));
    stage.bind_to_fanout("q");
    exchanges::set_paused(stage.node.core_mut(), &caller, b"", true).unwrap();
    stage.publish(&after(Letter::to("q", b"cancelled").with("x-schedule-id", text("id")), 60 * SECOND));
    stage.publish(&after(Letter::to("q", b"first"), HOUR));
    stage.publish(&after(Letter { exchange: "amq.fanout", ..Letter::to("", b"second") }, 2 * HOUR));
    stage.node.run_for(10 * SECOND);
    stage.publish(&Letter::to("q", b"").with("x-schedule-cancel", text("id")));
    stage.pass(120 * SECOND);
    exchanges::set_paused(stage.node.core_mut(), &caller, b"", false).unwrap();
    stage.node.write_batch();

    assert_eq!(stage.restart(|time| time.system += 3 * HOUR).take_all("q"), ["first", "second"]);
}

#[test]
fn a_start_at_a_time_before_a_resume_releases_nothing_early() {
    let mut stage = Stage::new();
    let caller = stage.node.caller();
    exchanges::set_paused(stage.node.core_mut(), &caller, b"", true).unwrap();
    stage.node.jump(HOUR);
    exchanges::set_paused(stage.node.core_mut(), &caller, b"", false).unwrap();
    stage.node.write_batch();

    let mut stage = stage.restart(|time| time.system -= HOUR);
    stage.publish(&Letter::to("q", b"m").with("x-opt-delivery-delay", millis(SECOND)));
    stage.expect_after(SECOND + MS, &["m"]);
}

/// All in memory. Number `n` is in the group `n % 3`.
fn with_three_groups(count: u64) -> Stage {
    let mut stage = Stage::of(Node::new(Config::default()));
    (0..count).for_each(|number| publish_in(&mut stage, &(number % 3).to_string(), number));
    stage.node.settle();
    stage
}

fn due_of(stage: &Stage, number: u64) -> u64 {
    stage.node.epoch_ms() + HOUR.as_millis() as u64 + number + 1
}

fn numbers(stage: &Stage, group: Option<&str>, first: u64, last: u64) -> Selection {
    schedules::selection(stage.node.core(), group, Some(due_of(stage, first)), Some(due_of(stage, last))).unwrap()
}

/// `None` if it has to wait. The broker gets no turn, so nothing is swept.
fn try_to_cancel(stage: &mut Stage, selection: Selection) -> Option<u64> {
    let caller = stage.node.caller();
    match schedules::cancel_selected(stage.node.core_mut(), &caller, b"", selection) {
        Err(Error::Wait(Wait::Turn)) => None,
        outcome => Some(outcome.unwrap()),
    }
}

fn cancel(stage: &mut Stage, selection: Selection) -> u64 {
    (0..100).find_map(|_| try_to_cancel(stage, selection)).expect("it waits for no sweep")
}

#[test]
fn a_cancel_by_due_time_is_exact_beside_cancelled_groups_and_does_not_wait_for_their_sweeps() {
    for turns_between in 0..3 {
        let mut stage = with_three_groups(12_000);
        let range = numbers(&stage, None, 1500, 10_499);
        let [before, part, whole] =
            [("0", 12_000), ("1", 5999), ("1", 12_000)].map(|(group, last)| numbers(&stage, Some(group), 0, last));
        assert_eq!(cancel(&mut stage, before), 4000);
        (0..4).for_each(|_| assert_eq!(try_to_cancel(&mut stage, range), None));
        assert_eq!([part, whole].map(|it| cancel(&mut stage, it)), [2000, 2000]);
        publish_in(&mut stage, "1", 1501);
        let cancelled = (0..100).find_map(|attempt| {
            (0..turns_between * (attempt % 2)).for_each(|_| stage.node.turn());
            try_to_cancel(&mut stage, range)
        });
        assert_eq!((cancelled, held(&stage)), (Some(3001), 1000));
        stage.node.core().state().check().unwrap();
    }
}

#[test]
fn the_timeline_leaves_out_what_is_cancelled_while_it_is_swept() {
    let mut stage = with_three_groups(12_000);
    let selections = [(Some("0"), 0, 12_000), (Some("1"), 0, 5999), (None, 10_500, 12_000)];
    for selection in selections.map(|(group, first, last)| numbers(&stage, group, first, last)) {
        cancel(&mut stage, selection);
    }
    [("0", 3), ("2", 11_999)].into_iter().for_each(|(group, number)| publish_in(&mut stage, group, number));
    let bounds = [0, 6000, 11_000, 20_000].map(|number| due_of(&stage, number));
    let (exchange, mut timelines) = (stage.node.core().state().holders().next().unwrap(), 0);
    while !stage.node.core().state().held(exchange).unwrap().cancellations().is_empty() {
        let mut census = schedules::count(stage.node.core(), [exchange], &bounds);
        while !census.is_done() {
            census.copy_slice(stage.node.core());
            census.count_slice().unwrap();
            stage.node.turn();
            stage.node.write_batch();
            while stage.node.finish_read() {}
        }
        assert_eq!(census.counts, [2001, 3000, 1]);
        timelines += 1;
        assert!(timelines < 100, "the sweeps do not end");
    }
    assert!(timelines > 1, "the sweeps were over at once");
}

#[test]
fn a_cancel_that_would_wait_for_room_is_refused_until_there_is_some() {
    let (mut stage, total) = (Stage::of(Node::new(Config::default())), 1 << 40);
    (0..=1024).for_each(|number| publish_in(&mut stage, &number.to_string(), number));
    stage.node.settle();
    stage.node.core_mut().set_space(Space { free: 0, total });
    for number in 0..1024 {
        let group = numbers(&stage, Some(&number.to_string()), 0, 1024);
        assert_eq!(cancel(&mut stage, group), 1);
    }
    let rest = numbers(&stage, None, 0, 1024);
    let cancel_rest =
        |node: &mut Node| node.operate(|core, caller| schedules::cancel_selected(core, caller, b"", rest));
    assert!(cancel_rest(&mut stage.node).unwrap_err().to_string().contains("the disk is too full"));
    stage.node.core_mut().set_space(Space { free: total, total });
    stage.node.settle();
    assert_eq!(cancel_rest(&mut stage.node).unwrap(), 1);
}
