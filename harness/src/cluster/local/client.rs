//! The few plain requests with which a control plane is set up and probed.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use http::{Method, Request, header::CONTENT_TYPE};
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use serde_json::Value;

const POLL: Duration = Duration::from_millis(25);

pub struct Client(kube::Client);

impl Client {
    /// A client of `server` with the kubeconfig's credentials.
    pub async fn new(kubeconfig: &Path, server: &str) -> Result<Self> {
        let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        config.cluster_url = server.parse()?;
        config.proxy_url = None;
        config.default_retry = false;
        Ok(Self(config.try_into()?))
    }

    pub async fn get(&self, path: &str) -> Result<Value> {
        let body = self.send(Method::GET, path, Vec::new()).await.with_context(|| format!("GET {path}"))?;
        Ok(serde_json::from_str(&body)?)
    }

    /// An object that is already there is as good.
    pub async fn create(&self, collection: &str, object: &Value) -> Result<()> {
        let outcome = self.send(Method::POST, collection, object.to_string().into_bytes()).await;
        tolerate(409, outcome).with_context(|| format!("POST {collection}"))
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        tolerate(404, self.send(Method::DELETE, path, Vec::new()).await).with_context(|| format!("DELETE {path}"))
    }

    /// Waits until a GET succeeds with a body that contains `text`.
    pub async fn until_served(&self, path: &str, text: &str) {
        poll(async || self.send(Method::GET, path, Vec::new()).await.is_ok_and(|body| body.contains(text))).await;
    }

    pub async fn until_gone(&self, path: &str) {
        poll(async || self.send(Method::GET, path, Vec::new()).await.is_err_and(|error| has_code(&error, 404))).await;
    }

    async fn send(&self, method: Method, path: &str, body: Vec<u8>) -> kube::Result<String> {
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, "application/json").body(body);
        self.0.request_text(request.map_err(kube::Error::HttpError)?).await
    }
}

pub async fn poll(holds: impl AsyncFn() -> bool) {
    while !holds().await {
        tokio::time::sleep(POLL).await;
    }
}

fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

fn tolerate(code: u16, outcome: kube::Result<String>) -> kube::Result<()> {
    match outcome {
        Err(error) if !has_code(&error, code) => Err(error),
        _ => Ok(()),
    }
}
