//! Large cancellations and resumes, a turn at a time.

use duemq_core::{Error, Wait, exchanges, schedules};
use duemq_sim::Letter;

use crate::stage::*;

const MANY: u64 = 3000;
const CHANGES: u64 = 50;

fn publish_member(stage: &mut Stage, number: u64) {
    let letter = Letter::to("q", b"m").with("x-opt-delivery-delay", millis(HOUR + number as u32 * MS));
    let letter = letter.with("x-schedule-id", text(&number.to_string())).with("x-schedule-group", text("g"));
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
