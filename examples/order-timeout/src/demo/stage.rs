//! A broker, a shop and a provider on free ports with throwaway data, and a customer to visit them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::ValueEnum;
use reqwest::{Client, Method, StatusCode, Url};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use super::process::{Server, broker_program};
use crate::orders::{Order, Status};
use crate::payments::http_client;
use crate::provider;
use crate::settings::Mechanism;

pub struct Stage {
    pub shop: Server,
    /// `None` if the shop uses a broker that was already running.
    pub broker: Option<Server>,
    pub customer: Customer,
    pub database: PathBuf,
    _data: TempDir,
}

impl Stage {
    /// Runs `shop_program serve` with `flags`. A broker at `amqp_url` may be RabbitMQ, so then the sweep is local.
    pub async fn set(
        shop_program: PathBuf,
        amqp_url: Option<&str>,
        mechanism: Mechanism,
        flags: &[&str],
    ) -> Result<Stage> {
        let data = tempfile::tempdir()?;
        let database = data.path().join("shop.db");
        let (broker, amqp_url, sweep) = match amqp_url {
            Some(url) => (None, url.to_owned(), "local"),
            None => {
                let data_dir = format!("--data-dir={}", data.path().join("broker").display());
                let arguments = ["serve", &data_dir, "--http-listen=127.0.0.1:0", "--amqp-listen"].map(String::from);
                let broker = Server::start(broker_program().await?, arguments.into()).await?;
                let url = broker.url.to_string();
                (Some(broker), url, "schedule")
            }
        };
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let provider: Url = format!("http://{}", listener.local_addr()?).parse()?;
        let mut arguments = vec![
            "serve".to_owned(),
            format!("--database={}", database.display()),
            format!("--amqp-url={amqp_url}"),
            format!("--provider-url={provider}"),
            format!("--mechanism={}", mechanism.to_possible_value().context("a hidden mechanism")?.get_name()),
            format!("--sweep={sweep}"),
        ];
        arguments.extend(flags.iter().chain(&["--listen"]).map(|flag| flag.to_string()));
        let shop = Server::start(shop_program, arguments).await?;
        tokio::spawn(provider::serve(listener, shop.url.clone()));
        let customer = Customer { http: http_client()?, shop: shop.url.clone(), provider };
        Ok(Stage { shop, broker, customer, database, _data: data })
    }

    /// Calls the HTTP API of the stage's own broker, as an operator would. An empty answer is null.
    pub async fn operate(&self, method: Method, path: &str) -> Result<serde_json::Value> {
        let api = self.broker.as_ref().and_then(|broker| broker.second_url.as_ref()).context("no broker of our own")?;
        let request = self.customer.http.request(method, format!("{api}api/{path}")).basic_auth("guest", Some("guest"));
        let answer = request.send().await?.error_for_status()?.bytes().await?;
        Ok(if answer.is_empty() { serde_json::Value::Null } else { serde_json::from_slice(&answer)? })
    }

    /// Has the provider fail the next `count` times that the shop wants to close a payment.
    pub async fn fail_provider(&self, count: u32) -> Result<()> {
        let Customer { http, provider, .. } = &self.customer;
        http.post(format!("{provider}failures/{count}")).send().await?.error_for_status()?;
        Ok(())
    }
}

pub struct Customer {
    pub http: Client,
    pub shop: Url,
    provider: Url,
}

impl Customer {
    /// `None` if the seat is taken.
    pub async fn place(&self, id: &str, seat: u32) -> Result<Option<Order>> {
        self.place_as(None, id, seat).await
    }

    pub async fn place_as(&self, account: Option<&str>, id: &str, seat: u32) -> Result<Option<Order>> {
        let order = serde_json::json!({ "seat": seat, "customer": account });
        match self.http.put(format!("{}orders/{id}", self.shop)).json(&order).send().await? {
            reply if reply.status() == StatusCode::CONFLICT => Ok(None),
            reply => Ok(Some(reply.error_for_status()?.json().await?)),
        }
    }

    pub async fn close_account(&self, account: &str) -> Result<()> {
        self.http.delete(format!("{}customers/{account}", self.shop)).send().await?.error_for_status()?;
        Ok(())
    }

    /// Whether the provider took the money. If so, it sends the shop that many `notices`.
    pub async fn pay(&self, id: &str, notices: u8) -> Result<bool> {
        match self.http.post(format!("{}payments/{id}?notices={notices}", self.provider)).send().await? {
            reply if reply.status() == StatusCode::CONFLICT => Ok(false),
            reply => Ok(reply.error_for_status().map(|_| true)?),
        }
    }

    pub async fn order(&self, id: &str) -> Result<Order> {
        Ok(self.http.get(format!("{}orders/{id}", self.shop)).send().await?.error_for_status()?.json().await?)
    }

    /// Waits until the order is paid or cancelled.
    pub async fn settled(&self, id: &str) -> Result<Order> {
        let poll = async {
            loop {
                match self.order(id).await? {
                    order if order.status == Status::Unpaid => sleep(Duration::from_millis(20)).await,
                    order => return Ok(order),
                }
            }
        };
        timeout(Duration::from_secs(60), poll).await.with_context(|| format!("order {id} stayed unpaid"))?
    }

    pub async fn free_seats(&self) -> Result<Vec<u32>> {
        Ok(self.http.get(format!("{}seats", self.shop)).send().await?.error_for_status()?.json().await?)
    }
}
