//! A kubeconfig's credentials, kept fresh in the background so that no measured request waits for a plugin.

use std::{
    cell::{Cell, RefCell},
    rc::{Rc, Weak},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use http::{
    HeaderMap, HeaderValue, Request, Response,
    header::{AUTHORIZATION, USER_AGENT},
};
use kube::{
    Config,
    client::{ConfigExt, middleware::AuthLayer},
};
use tokio::sync::Notify;
use tokio_rustls::TlsConnector;
use tower::{ServiceBuilder, ServiceExt};

/// The apiserver takes the part before the slash as the manager of the fields that a request writes.
pub(super) const MANAGER: &str = "planebench";
const AGENT: &str = concat!("planebench/", env!("CARGO_PKG_VERSION"));
/// kube runs a plugin only when its token is about to expire, so most looks cost nothing.
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub struct Credentials {
    config: Config,
    issued: RefCell<Issued>,
    headers: RefCell<HeaderMap>,
    /// Counts the changes of client certificate. A connection keeps the one that it was opened with.
    certificate: Cell<u64>,
    refused: Rc<Notify>,
    /// Why the latest renewal failed.
    trouble: RefCell<Option<String>>,
}

struct Issued {
    tls: TlsConnector,
    auth: Option<AuthLayer>,
}

impl Issued {
    /// This may run a plugin, and so blocks.
    async fn new(config: &Config) -> Result<Self> {
        let config = config.clone();
        let issue = move || {
            let mut tls = config.rustls_client_config()?;
            tls.alpn_protocols = vec![b"h2".to_vec()];
            Ok(Self { tls: Arc::new(tls).into(), auth: config.auth_layer()? })
        };
        tokio::task::spawn_blocking(issue).await?
    }
}

impl Credentials {
    pub async fn new(config: &Config) -> Result<Rc<Self>> {
        let credentials = Rc::new(Self {
            issued: Issued::new(config).await.context("cannot get credentials")?.into(),
            config: config.clone(),
            headers: RefCell::default(),
            certificate: Cell::default(),
            refused: Rc::default(),
            trouble: RefCell::default(),
        });
        credentials.refresh_headers().await?;
        if credentials.can_change() {
            tokio::task::spawn_local(keep_fresh(Rc::downgrade(&credentials), credentials.refused.clone()));
        }
        Ok(credentials)
    }

    pub fn can_change(&self) -> bool {
        let user = &self.config.auth_info;
        user.exec.is_some()
            || user.auth_provider.is_some()
            || user.token_file.is_some()
            || user.client_certificate.is_some()
    }

    pub fn headers(&self) -> HeaderMap {
        self.headers.borrow().clone()
    }

    pub fn tls(&self) -> TlsConnector {
        self.issued.borrow().tls.clone()
    }

    pub fn certificate(&self) -> u64 {
        self.certificate.get()
    }

    /// Asks for new ones, after a 401. Returns why the last attempt at that failed, if it did.
    pub fn were_refused(&self) -> Option<String> {
        self.refused.notify_one();
        self.trouble.borrow().clone()
    }

    async fn reissue(&self) -> Result<()> {
        let issued = Issued::new(&self.config).await?;
        self.certificate.update(|number| number + u64::from(issued.auth.is_none()));
        self.issued.replace(issued);
        self.refresh_headers().await
    }

    async fn refresh_headers(&self) -> Result<()> {
        // kube would keep a file's token for 50 s, and with its line end.
        let file = self.config.auth_info.token_file.as_ref();

        // kube hands out credentials only as tower layers, so an empty request is passed through them.
        let echo = |request: Request<String>| async move {
            Ok::<_, tower::BoxError>(Response::new(request.headers().clone()))
        };
        let signer = ServiceBuilder::new()
            .layer(self.config.extra_headers_layer()?)
            .option_layer(self.issued.borrow().auth.as_ref().filter(|_| file.is_none()))
            .service_fn(echo);
        let mut headers = signer.oneshot(Request::default()).await.map_err(|error| anyhow!(error))?.into_body();
        if let Some(file) = file {
            let token = std::fs::read_to_string(file).with_context(|| format!("cannot read {file}"))?;
            anyhow::ensure!(!token.trim().is_empty(), "{file} holds no token");
            headers.insert(AUTHORIZATION, format!("Bearer {}", token.trim()).parse()?);
        }
        headers.insert(USER_AGENT, HeaderValue::from_static(AGENT));
        self.headers.replace(headers);
        Ok(())
    }
}

/// After a failure the old credentials stay, since they may still be good.
async fn keep_fresh(credentials: Weak<Credentials>, refused: Rc<Notify>) {
    loop {
        let was_refused = tokio::time::timeout(LOOK_EVERY, refused.notified()).await.is_ok();
        let Some(credentials) = credentials.upgrade() else { return };
        let outcome = if was_refused { credentials.reissue().await } else { credentials.refresh_headers().await };
        if was_refused || outcome.is_err() {
            credentials.trouble.replace(outcome.err().map(|error| format!("{error:#}")));
            // A plugin that fails, or whose answers are refused, is not run back to back.
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}
