//! The command line, and the wiring of the shop's parts.

use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Parser;
use order_timeout::settings::Settings;
use order_timeout::shop::Shop;
use order_timeout::{api, demo, provider, worker};
use tokio::net::TcpListener;

/// A ticket shop that cancels unpaid orders on time.
#[derive(Parser)]
enum Command {
    /// Start a broker, the provider and the shop, and show orders being paid and expiring
    Demo(demo::Options),
    /// Run the shop
    Serve(Settings),
    /// Run the stand-in payment provider
    Provider {
        /// Address of the provider's HTTP API
        #[arg(long, default_value = "127.0.0.1:8081")]
        listen: String,
        /// Where payment notices go
        #[arg(long, default_value = "http://127.0.0.1:8080")]
        shop_url: reqwest::Url,
    },
}

#[tokio::main]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Demo(options) => demo::run(options).await,
        Command::Serve(settings) => serve(settings).await,
        Command::Provider { listen, shop_url } => {
            let listener = bind(&listen).await?;
            println!("The provider is ready: http://{}", listener.local_addr()?);
            provider::serve(listener, shop_url).await
        }
    }
}

async fn serve(settings: Settings) -> Result<()> {
    let listener = bind(&settings.listen).await?;
    let shop = Arc::new(Shop::open(settings)?);
    let session = shop.timers.connect().await.context("cannot set up the broker at --amqp-url")?;
    println!("The shop is ready: http://{}", listener.local_addr()?);
    tokio::select! {
        stopped = axum::serve(listener, api::router(shop.clone())) => Ok(stopped?),
        stopped = worker::run(&shop, session) => stopped,
    }
}

async fn bind(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}
