//! Where a server is, and how a connection to it is opened.

use std::{cell::Cell, net::IpAddr, path::Path, rc::Rc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http::{Uri, uri::Scheme};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use rustls::pki_types::ServerName;

use super::{credentials::Credentials, dial::Dialer, failure::Failure};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Large enough for a long link, and small enough that a big answer cannot hold up the load loop.
const STREAM_WINDOW: u32 = 1 << 20;
const CONNECTION_WINDOW: u32 = 16 << 20;
/// The apiserver's own limit, assumed until its settings arrive.
const USUAL_STREAMS: usize = 100;

pub struct Endpoint {
    url: Uri,
    server_name: ServerName<'static>,
    dialer: Dialer,
    pub(super) credentials: Rc<Credentials>,
    /// A server that has answered before is worth waiting for, and a wrong address is not.
    pub(super) was_reached: Cell<bool>,
}

/// Reads a kubeconfig: the file given, or else the user's own.
pub async fn read_kubeconfig(file: Option<&Path>, context: Option<&str>) -> Result<Config> {
    let name = file.map_or("your kubeconfig".to_owned(), |file| file.display().to_string());
    let kubeconfig = file.map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    let kubeconfig = kubeconfig.with_context(|| format!("cannot read {name}"))?;
    let contexts: Vec<_> = kubeconfig.contexts.iter().map(|context| context.name.as_str()).collect();
    let failed = format!("cannot use {name}, whose contexts are: {}", contexts.join(", "));
    let written =
        kubeconfig.clusters.iter().filter_map(|entry| entry.cluster.as_ref()?.proxy_url.as_ref()?.parse().ok());
    let written: Vec<Uri> = written.collect();
    let options = KubeConfigOptions { context: context.map(String::from), ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await.context(failed)?;
    // As with kubectl, a proxy from the environment is not for loopback.
    config.proxy_url.take_if(|proxy| is_loopback(&config.cluster_url) && !written.contains(proxy));
    Ok(config)
}

pub fn is_loopback(url: &Uri) -> bool {
    host(url) == "localhost" || host(url).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

impl Endpoint {
    pub async fn new(config: &Config) -> Result<Self> {
        let url = config.cluster_url.clone();
        ensure!(url.scheme() == Some(&Scheme::HTTPS), "{url} is not an https address, and HTTP/2 needs one");
        Ok(Self {
            server_name: config.tls_server_name.clone().unwrap_or_else(|| host(&url).to_owned()).try_into()?,
            dialer: Dialer::new(config.proxy_url.as_ref())?,
            credentials: Credentials::new(config).await?,
            was_reached: false.into(),
            url,
        })
    }

    /// Without any password that the URL may hold.
    pub fn address(&self) -> String {
        let authority = self.url.authority().map(http::uri::Authority::as_str).unwrap_or_default();
        format!("https://{}", authority.rsplit('@').next().unwrap_or_default())
    }

    pub(super) fn uri(&self, path: String) -> Result<Uri, Failure> {
        let prefix = self.url.path().trim_end_matches('/');
        let path = if prefix.is_empty() { path } else { format!("{prefix}{path}") };
        let mut uri = self.url.clone().into_parts();
        uri.path_and_query = Some(path.try_into().map_err(Failure::malformed)?);
        Uri::from_parts(uri).map_err(Failure::malformed)
    }

    /// Opens a connection, which lives as long as its handle and its streams.
    pub(super) async fn connect(&self) -> Result<h2::client::SendRequest<Bytes>, Failure> {
        let opened = tokio::time::timeout(CONNECT_TIMEOUT, self.handshake()).await;
        let opened = opened.unwrap_or_else(|_| Err(anyhow!("no answer in {CONNECT_TIMEOUT:?}")));
        opened.with_context(|| format!("cannot connect to {}", self.address())).map_err(Failure::unanswered)
    }

    async fn handshake(&self) -> Result<h2::client::SendRequest<Bytes>> {
        let tcp = self.dialer.dial(self.url.clone()).await?;
        let tls = self.credentials.tls().connect(self.server_name.clone(), tcp).await?;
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
        self.was_reached.set(true);
        Ok(sender)
    }
}

fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}
