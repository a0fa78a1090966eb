//! What a broker does differently as the leader of a cluster.

use duemq_sim::{Letter, START};

use crate::stage::*;

const LEAD_MICROS: i64 = (START.system.as_micros() - START.steady.as_micros()) as i64;
const HOUR_MICROS: i64 = HOUR.as_micros() as i64;

#[test]
fn a_forward_step_of_the_system_clock_moves_dates_only_once_the_cluster_agrees() {
    let mut stage = Stage::leading();
    stage.node.broker.limit_dates(LEAD_MICROS);
    stage.publish(&Letter::to("q", b"first").with("x-opt-delivery-time", text("2030-01-01T00:00:01Z")));
    stage.publish(&Letter::to("q", b"second").with("x-opt-delivery-time", text("2030-01-01T00:30:00Z")));
    stage.node.step_clock(HOUR_MICROS);
    stage.expect_after(SECOND, &["first"]);
    stage.node.broker.limit_dates(LEAD_MICROS + HOUR_MICROS);
    stage.pass(MS);
    assert_eq!(stage.take_all("q"), ["second"]);
}
