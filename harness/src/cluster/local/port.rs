//! GETs from a local process's diagnostic port, which may be plain or TLS and need not speak HTTP/2.
//!
//! Requests are HTTP/1.0, so that an answer is simply all that comes before the connection closes. No HTTP library
//! offers the half-close by which [`Port::get_until`] ends a Go profile.

use std::{net::Ipv4Addr, sync::Arc};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::StatusCode;
use kube::{Config, client::ConfigExt};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::TlsConnector;

use crate::api::failure::Failure;

const MAX_ANSWER_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub struct Port {
    number: u16,
    tls: Option<TlsConnector>,
    /// Empty, or a whole line.
    authorization: String,
}

impl Port {
    pub fn plain(number: u16) -> Self {
        Self { number, tls: None, authorization: String::new() }
    }

    pub fn secure(number: u16, config: &Config, token: Option<&str>) -> Result<Self> {
        let authorization = token.map(|token| format!("Authorization: Bearer {token}\r\n")).unwrap_or_default();
        Ok(Self { number, tls: Some(Arc::new(config.rustls_client_config()?).into()), authorization })
    }

    pub async fn get(&self, path: &str) -> Result<Bytes, Failure> {
        self.get_until(path, std::future::pending()).await
    }

    /// Closes its own half of the connection at `enough`. A Go server takes that as the request's cancellation, and
    /// still sends what its handler then writes.
    pub async fn get_until(&self, path: &str, enough: impl Future<Output = ()>) -> Result<Bytes, Failure> {
        let request = format!("GET {path} HTTP/1.0\r\nHost: 127.0.0.1:{}\r\n{}\r\n", self.number, self.authorization);
        let answer = async {
            let tcp = TcpStream::connect((Ipv4Addr::LOCALHOST, self.number)).await?;
            tcp.set_nodelay(true)?;
            match &self.tls {
                Some(tls) => exchange(tls.connect(Ipv4Addr::LOCALHOST.into(), tcp).await?, &request, enough).await,
                None => exchange(tcp, &request, enough).await,
            }
        };
        let (status, body) = answer.await.map_err(Failure::unanswered)?;
        if status.is_success() { Ok(body) } else { Err(Failure::refused(status, &body)) }
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite,
    request: &str,
    enough: impl Future<Output = ()>,
) -> Result<(StatusCode, Bytes)> {
    let (reader, mut writer) = tokio::io::split(stream);
    writer.write_all(request.as_bytes()).await?;
    writer.flush().await?;
    let hang_up = async {
        enough.await;
        writer.shutdown().await?;
        std::future::pending().await
    };
    let (mut reader, mut answer) = (reader.take(MAX_ANSWER_BYTES), Vec::new());
    let size = tokio::select! { read = reader.read_to_end(&mut answer) => read, failed = hang_up => failed }?;
    ensure!((size as u64) < MAX_ANSWER_BYTES, "the answer is over the limit of 256 MiB");

    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut head = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(start) = head.parse(&answer)? else { anyhow::bail!("the answer is cut short") };
    let status = StatusCode::from_u16(head.code.context("the answer has no status")?)?;
    Ok((status, Bytes::from(answer).slice(start..)))
}
