//! Opens a TCP connection to a server, directly or through a proxy.

use anyhow::{Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use hyper_util::client::legacy::connect::{
    HttpConnector,
    proxy::{SocksV5, Tunnel},
};
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tower::ServiceExt;

#[derive(Clone)]
pub enum Dialer {
    Direct(HttpConnector),
    Connect(Tunnel<HttpConnector>),
    Socks(SocksV5<HttpConnector>),
}

impl Dialer {
    pub fn new(proxy: Option<&Uri>) -> Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let Some(proxy) = proxy else { return Ok(Self::Direct(tcp)) };
        let login = login(proxy);
        Ok(match proxy.scheme_str().unwrap_or("http") {
            "http" => {
                let mut tunnel = Tunnel::new(proxy.clone(), tcp);
                if let Some([user, password]) = login {
                    let basic = BASE64_STANDARD.encode(format!("{user}:{password}"));
                    tunnel = tunnel.with_auth(format!("Basic {basic}").parse()?);
                }
                Self::Connect(tunnel)
            }
            "socks5" | "socks5h" => {
                let mut socks = SocksV5::new(proxy.clone(), tcp);
                if let Some([user, password]) = login {
                    socks = socks.with_auth(user, password);
                }
                Self::Socks(socks)
            }
            other => bail!("the proxy's address starts with {other}://, and only http:// and socks5:// are supported"),
        })
    }

    pub async fn dial(&self, server: Uri) -> Result<TcpStream> {
        let stream = match self.clone() {
            Self::Direct(tcp) => tcp.oneshot(server).await?,
            Self::Connect(tunnel) => tunnel.oneshot(server).await?,
            Self::Socks(socks) => socks.oneshot(server).await?,
        };
        Ok(stream.into_inner())
    }
}

fn login(proxy: &Uri) -> Option<[String; 2]> {
    let (login, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    Some([user, password].map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned()))
}
