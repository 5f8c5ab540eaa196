//! Where a server is, and the credentials for it.

use std::{
    cell::RefCell,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Uri, header::USER_AGENT, uri::Scheme};
use kube::{
    Config,
    client::{ConfigExt, middleware::AuthLayer},
    config::{KubeConfigOptions, Kubeconfig},
};
use rustls::pki_types::ServerName;
use tokio::{net::TcpStream, sync::Mutex};
use tokio_rustls::TlsConnector;
use tower::{Layer, ServiceExt};

use super::failure::Failure;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// kube refreshes a token well before it expires, so asking it once a second is enough.
const HEADERS_FRESH_FOR: Duration = Duration::from_secs(1);
/// Large enough for a long link, and small enough that a big answer cannot hold up the load loop.
const STREAM_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = 16 << 20;
/// The apiserver's own limit, assumed until its settings arrive.
const USUAL_STREAMS: usize = 100;

pub struct Endpoint {
    url: Uri,
    server_name: ServerName<'static>,
    tls: TlsConnector,
    auth: Option<AuthLayer>,
    fixed_headers: HeaderMap,
    headers: RefCell<Option<(Instant, HeaderMap)>>,
    refreshing: Mutex<()>,
}

/// Reads a kubeconfig: the file given, or else the user's own.
pub async fn read_kubeconfig(file: Option<&Path>, context: Option<&str>) -> Result<Config> {
    let name = file.map_or("your kubeconfig".to_owned(), |file| file.display().to_string());
    let kubeconfig = file.map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    let kubeconfig = kubeconfig.with_context(|| format!("cannot read {name}"))?;
    let contexts: Vec<_> = kubeconfig.contexts.iter().map(|context| context.name.as_str()).collect();
    let failed = format!("cannot use {name}, whose contexts are: {}", contexts.join(", "));
    let options = KubeConfigOptions { context: context.map(String::from), ..KubeConfigOptions::default() };
    Config::from_custom_kubeconfig(kubeconfig, &options).await.context(failed)
}

impl Endpoint {
    pub fn new(config: &Config) -> Result<Self> {
        let url = config.cluster_url.clone();
        ensure!(url.scheme() == Some(&Scheme::HTTPS), "{url} is not an https address, and HTTP/2 needs one");
        ensure!(config.proxy_url.is_none(), "{url} is behind a proxy, which is not supported; add it to NO_PROXY");
        let mut tls = config.rustls_client_config()?;
        tls.alpn_protocols = vec![b"h2".to_vec()];
        let mut fixed_headers: HeaderMap = config.headers.iter().cloned().collect();
        fixed_headers.insert(USER_AGENT, HeaderValue::from_static(concat!("planebench/", env!("CARGO_PKG_VERSION"))));
        let user = config.auth_info.impersonate.iter().map(|user| (IMPERSONATE_USER, user));
        let groups = config.auth_info.impersonate_groups.iter().flatten().map(|group| (IMPERSONATE_GROUP, group));
        for (name, value) in user.chain(groups) {
            fixed_headers.append(name, value.parse()?);
        }
        Ok(Self {
            server_name: config.tls_server_name.clone().unwrap_or_else(|| host(&url).to_owned()).try_into()?,
            tls: Arc::new(tls).into(),
            auth: config.auth_layer()?,
            url,
            fixed_headers,
            headers: RefCell::new(None),
            refreshing: Mutex::new(()),
        })
    }

    pub fn url(&self) -> &Uri {
        &self.url
    }

    /// A request for `path`, with the credentials of the moment.
    pub(super) async fn request(&self, path: String) -> Result<Request<()>, Failure> {
        let prefix = self.url.path().trim_end_matches('/');
        let path = if prefix.is_empty() { path } else { format!("{prefix}{path}") };
        let mut uri = self.url.clone().into_parts();
        uri.path_and_query = Some(path.try_into().map_err(Failure::malformed)?);
        let mut request = Request::new(());
        *request.uri_mut() = Uri::from_parts(uri).map_err(Failure::malformed)?;
        *request.headers_mut() = match self.fresh_headers() {
            Some(headers) => headers,
            None => Box::pin(self.refresh_headers()).await?,
        };
        Ok(request)
    }

    fn fresh_headers(&self) -> Option<HeaderMap> {
        let cached = self.headers.borrow();
        cached.as_ref().filter(|(read, _)| read.elapsed() < HEADERS_FRESH_FOR).map(|(_, headers)| headers.clone())
    }

    /// kube hands out credentials only as a tower layer, so an empty request is passed through it.
    async fn refresh_headers(&self) -> Result<HeaderMap, Failure> {
        let _alone = self.refreshing.lock().await;
        if let Some(headers) = self.fresh_headers() {
            return Ok(headers);
        }
        let mut headers = self.fixed_headers.clone();
        if let Some(auth) = &self.auth {
            let echo = tower::service_fn(|request: Request<String>| {
                std::future::ready(Ok::<_, tower::BoxError>(http::Response::new(request.into_parts().0.headers)))
            });
            let signed = auth.layer(echo).oneshot(Request::new(String::new())).await;
            headers.extend(
                signed.map_err(|error| Failure::unanswered(format_args!("no credentials: {error}")))?.into_body(),
            );
        }
        self.headers.replace(Some((Instant::now(), headers.clone())));
        Ok(headers)
    }

    /// Opens a connection, which lives as long as its handle and its streams.
    pub(super) async fn connect(&self) -> Result<h2::client::SendRequest<Bytes>, Failure> {
        let opened = tokio::time::timeout(CONNECT_TIMEOUT, self.handshake()).await;
        let opened = opened.unwrap_or_else(|_| Err(anyhow!("no answer in {CONNECT_TIMEOUT:?}")));
        opened.with_context(|| format!("cannot connect to {}", self.url)).map_err(Failure::unanswered)
    }

    async fn handshake(&self) -> Result<h2::client::SendRequest<Bytes>> {
        let tcp = TcpStream::connect((host(&self.url), self.url.port_u16().unwrap_or(443))).await?;
        tcp.set_nodelay(true)?;
        let tls = self.tls.connect(self.server_name.clone(), tcp).await?;
        ensure!(tls.get_ref().1.alpn_protocol() == Some(b"h2"), "the server does not speak HTTP/2");
        let (sender, connection) = h2::client::Builder::new()
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .initial_max_send_streams(USUAL_STREAMS)
            .enable_push(false)
            .handshake(tls)
            .await?;
        // A connection's error reaches each of its streams, which report it.
        tokio::task::spawn_local(connection);
        Ok(sender)
    }
}

pub(super) const IMPERSONATE_USER: &str = "impersonate-user";
pub(super) const IMPERSONATE_GROUP: &str = "impersonate-group";

fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}
