//! The shop's client for the payment provider.

use std::time::Duration;

use anyhow::Result;
use reqwest::{Client, Method, Url};
use serde::{Deserialize, Serialize};

use crate::orders::OrderId;

/// An order's payment as the provider sees it. `Paid` and `Closed` are final.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Payment {
    Open,
    Paid,
    Closed,
}

pub struct Payments {
    http: Client,
    provider: Url,
}

impl Payments {
    pub fn new(provider: Url) -> Result<Payments> {
        Ok(Payments { http: http_client()?, provider })
    }

    pub async fn look_up(&self, id: &OrderId) -> Result<Payment> {
        self.call(Method::GET, &format!("payments/{id}")).await
    }

    /// Asks once more whether the order was paid and, if not, makes the provider refuse payment from now on.
    /// Only asking would leave a moment in which the customer pays for an order that is being cancelled.
    pub async fn close(&self, id: &OrderId) -> Result<Payment> {
        self.call(Method::POST, &format!("payments/{id}/close")).await
    }

    async fn call(&self, method: Method, path: &str) -> Result<Payment> {
        Ok(self.http.request(method, self.provider.join(path)?).send().await?.error_for_status()?.json().await?)
    }
}

/// A client that never waits for ever and, since every party runs nearby, uses no proxy.
pub fn http_client() -> Result<Client> {
    Ok(Client::builder().no_proxy().timeout(Duration::from_secs(10)).build()?)
}
