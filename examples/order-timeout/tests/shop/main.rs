//! The shop as a real process, with a real broker and database.

mod kills;
mod rules;

use anyhow::Result;
use order_timeout::demo::Stage;
use order_timeout::settings::Mechanism;

const SHOP: &str = env!("CARGO_BIN_EXE_order-timeout");

async fn stage(mechanism: Mechanism, flags: &[&str]) -> Result<Stage> {
    Stage::set(SHOP.into(), None, mechanism, flags).await
}
