//! Requests to the management API, one at a time.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{HeaderMap, Method, StatusCode};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::Exit;
use crate::endpoint::{Endpoint, Remote};
use crate::failure::Failure;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub struct Client {
    endpoint: Endpoint,
    pub timeout: Option<Duration>,
    runtime: Runtime,
}

pub struct Request<'a> {
    client: &'a Client,
    method: Method,
    target: String,
    headers: Vec<(&'static str, &'a str)>,
    body: Bytes,
}

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Client {
    /// For `http[s]://user:password@host:port`.
    pub fn remote(url: &str, timeout: Option<Duration>) -> anyhow::Result<Self> {
        Ok(Self::new(Endpoint::Remote(Remote::parse(url.trim())?), timeout)?)
    }

    pub(crate) fn new(endpoint: Endpoint, timeout: Option<Duration>) -> std::io::Result<Self> {
        Ok(Self { endpoint, timeout, runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()? })
    }

    pub(crate) fn is_local(&self) -> bool {
        matches!(self.endpoint, Endpoint::Local(_))
    }

    pub fn require_local(&self, command: &str) -> anyhow::Result<()> {
        match self.is_local() {
            true => Ok(()),
            false => Err(Exit::Usage.because(format!("{command} works only on the broker's host, without a URL"))),
        }
    }

    /// The password with which it logs in, if it does so as this user.
    pub(crate) fn password_of(&self, user: &str) -> Option<String> {
        let Endpoint::Remote(remote) = &self.endpoint else { return None };
        let login =
            String::from_utf8(BASE64_STANDARD.decode(remote.authorization.strip_prefix("Basic ")?).ok()?).ok()?;
        login.split_once(':').filter(|(own, _)| *own == user).map(|(_, password)| password.to_owned())
    }

    /// `path` is what follows `/api`.
    pub fn request(&self, method: Method, path: &[&str]) -> Request<'_> {
        let segments = path.iter().map(|segment| format!("/{}", utf8_percent_encode(segment, RESERVED)));
        Request { client: self, method, target: segments.collect(), headers: Vec::new(), body: Bytes::new() }
    }

    pub fn get(&self, path: &[&str]) -> Request<'_> {
        self.request(Method::GET, path)
    }

    pub fn put(&self, path: &[&str], body: Value) -> Request<'_> {
        self.request(Method::PUT, path).body(body.to_string())
    }

    pub fn post(&self, path: &[&str]) -> Request<'_> {
        self.request(Method::POST, path)
    }

    pub fn delete(&self, path: &[&str]) -> Request<'_> {
        self.request(Method::DELETE, path)
    }
}

impl<'a> Request<'a> {
    pub fn query(mut self, name: &str, value: Option<impl ToString>) -> Self {
        if let Some(value) = value {
            self.target.push(if self.target.contains('?') { '&' } else { '?' });
            self.target += &format!("{name}={}", utf8_percent_encode(&value.to_string(), RESERVED));
        }
        self
    }

    pub fn header(mut self, name: &'static str, value: &'a str) -> Self {
        self.headers.push((name, value));
        self
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Gives the answer, whatever its status.
    pub fn answer(self) -> anyhow::Result<Answer> {
        let (client, timeout) = (self.client, self.client.timeout.unwrap_or(Duration::MAX));
        let answer = client.runtime.block_on(async { tokio::time::timeout(timeout, self.exchange()).await });
        answer.map_err(|_| Exit::TimedOut.because(format!("no answer within {} seconds", timeout.as_secs_f64())))?
    }

    /// Gives the JSON of a successful answer, or null if it has no body.
    pub fn send(self) -> anyhow::Result<Value> {
        self.answer()?.json()
    }

    /// Like [`Self::send`], with this error in place of a 404.
    pub fn send_or(self, exit: Exit, missing: impl std::fmt::Display) -> anyhow::Result<Value> {
        match self.answer()? {
            answer if answer.status == StatusCode::NOT_FOUND => Err(exit.because(missing)),
            answer => answer.json(),
        }
    }

    /// For a removal of something that need not be there.
    pub fn send_if_found(self) -> anyhow::Result<Option<Value>> {
        let answer = self.answer()?;
        (answer.status != StatusCode::NOT_FOUND).then(|| answer.json()).transpose()
    }

    async fn exchange(self) -> anyhow::Result<Answer> {
        let request = hyper::Request::builder().method(self.method);
        let mut request = match &self.client.endpoint {
            Endpoint::Local(_) => request.uri(format!("/api{}", self.target)).header(HOST, "localhost"),
            Endpoint::Remote(remote) => request
                .uri(format!("{}/api{}", remote.prefix, self.target))
                .header(HOST, &remote.authority)
                .header(AUTHORIZATION, &remote.authorization),
        };
        for (name, value) in self.headers {
            request = request.header(name, value.as_bytes());
        }
        let request = request.header(CONTENT_TYPE, "application/json").body(Full::new(self.body))?;
        let stream = TokioIo::new(self.client.endpoint.connect().await?);
        let converse = async {
            let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
            tokio::spawn(connection);
            let (head, body) = sender.send_request(request).await?.into_parts();
            let body = match body.collect().await {
                // The answer to `stop` breaks off when the process ends.
                Err(_) if head.status == StatusCode::ACCEPTED => Bytes::new(),
                body => body?.to_bytes(),
            };
            hyper::Result::Ok(Answer { status: head.status, headers: head.headers, body })
        };
        converse.await.map_err(|error| match error.is_parse() {
            true => Exit::Unavailable.because("the answer is not HTTP; the management API's port is 15672 by default"),
            false => Exit::Unavailable.because(format!("the broker's answer was lost: {error}")),
        })
    }
}

impl Answer {
    /// Why the broker refused.
    pub fn reason(&self) -> String {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        match body["reason"].as_str() {
            Some("Not_Authorized") => "wrong user name or password".into(),
            Some(reason) => reason.trim().into(),
            None => format!("the broker answered {}", self.status),
        }
    }

    pub fn successful(self) -> anyhow::Result<Self> {
        match self.status {
            status if status.is_success() => Ok(self),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Exit::NoPermission.because(self.reason())),
            status => {
                let is_final = !status.is_server_error();
                Err(Failure { exit: Exit::Unavailable, is_final, text: self.reason() }.into())
            }
        }
    }

    pub fn json(self) -> anyhow::Result<Value> {
        match self.successful()?.body {
            body if body.is_empty() => Ok(Value::Null),
            body => serde_json::from_slice(&body).map_err(|_| {
                Exit::Unavailable.because("the answer is not JSON; is this the address of the management API?")
            }),
        }
    }
}
