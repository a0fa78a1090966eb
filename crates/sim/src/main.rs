//! Runs a range of seeds, or one seed with each of its steps printed.

use std::process::ExitCode;

use duemq_sim::{Options, Totals, simulate};

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|argument| argument.parse()).collect();
    let (seeds, trace) = match numbers.as_deref() {
        Ok(&[seed]) => (seed..=seed, true),
        Ok(&[first, last]) => (first..=last, false),
        _ => {
            eprintln!("usage: duemq-sim FIRST_SEED LAST_SEED, or duemq-sim SEED to see its steps");
            return ExitCode::from(2);
        }
    };
    let mut totals = Totals::default();
    let failures = seeds.filter_map(|seed| simulate(seed, Options { trace, sabotage: None }, &mut totals).err());
    let count = failures.inspect(|failure| println!("{failure}")).count();
    println!("{count} failures in {totals:?}");
    ExitCode::from(u8::from(count > 0))
}
