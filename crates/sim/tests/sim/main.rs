//! Seeded runs, and named scenarios on virtual time.

mod bad_input;
mod cluster_log;
mod disk;
mod last_letters;
mod leader;
mod limits;
mod links;
mod overload;
mod rates;
mod schedules;
mod seeds;
mod stage;
mod time;
mod turns;
