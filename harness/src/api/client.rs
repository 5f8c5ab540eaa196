//! The measured client: HTTP/2 connections that are added as streams run out, and no hidden retries.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
    time::Duration,
};

use bytes::Bytes;
use h2::{RecvStream, client::SendRequest};
use http::{
    HeaderMap, HeaderValue, StatusCode,
    header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE},
};
use tokio::sync::Mutex;

use super::{
    call::{Call, Label, METRICS_PATH},
    endpoint::{Endpoint, IMPERSONATE_GROUP, IMPERSONATE_USER},
    failure::Failure,
};

/// The harness's requests to one server, by label and status code.
#[derive(Default)]
pub struct OwnRequests {
    pub answered: RefCell<HashMap<(Label, u16), u64>>,
    /// Sent but never answered, so the server may or may not have counted them.
    pub unanswered: Cell<u64>,
}

#[derive(Clone)]
pub struct Client(Rc<Pool>);

struct Pool {
    endpoint: Rc<Endpoint>,
    own: Rc<OwnRequests>,
    connections: RefCell<Vec<Rc<Connection>>>,
    connecting: Mutex<()>,
}

struct Connection {
    sender: RefCell<SendRequest<Bytes>>,
    streams: Cell<usize>,
}

/// One stream's place on a connection. The request is counted when it ends, as the apiserver counts it.
struct Seat {
    connection: Rc<Connection>,
    own: Rc<OwnRequests>,
    label: Label,
    status: Option<StatusCode>,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.connection.streams.update(|streams| streams - 1);
        match self.status {
            // Scrapes are not load, and the apiserver does not count them either.
            _ if self.label.subresource == METRICS_PATH => {}
            Some(status) => {
                *self.own.answered.borrow_mut().entry((self.label.clone(), status.as_u16())).or_default() += 1;
            }
            None => self.own.unanswered.update(|count| count + 1),
        }
    }
}

impl Client {
    pub fn new(endpoint: Rc<Endpoint>, own: Rc<OwnRequests>) -> Self {
        Self(Rc::new(Pool { endpoint, own, connections: RefCell::default(), connecting: Mutex::new(()) }))
    }

    /// The same server and credentials over connections of its own, so that neither's traffic delays the other's.
    pub fn apart(&self) -> Self {
        Self::new(self.0.endpoint.clone(), self.0.own.clone())
    }

    pub fn own_requests(&self) -> &OwnRequests {
        &self.0.own
    }

    /// Opens the first connection ahead of time, so that no measured request pays for the handshake.
    pub async fn warmed(self) -> Result<Self, Failure> {
        self.connection_with_room().await?;
        Ok(self)
    }

    fn find_room(&self) -> Option<Rc<Connection>> {
        let has_room = |connection: &&Rc<Connection>| {
            connection.streams.get() < connection.sender.borrow().current_max_send_streams()
        };
        self.0.connections.borrow().iter().find(has_room).cloned()
    }

    async fn connection_with_room(&self) -> Result<Rc<Connection>, Failure> {
        let _alone = self.0.connecting.lock().await;
        if let Some(connection) = self.find_room() {
            return Ok(connection);
        }
        let connection = Rc::new(Connection { sender: self.0.endpoint.connect().await?.into(), streams: 0.into() });
        self.0.connections.borrow_mut().push(connection.clone());
        Ok(connection)
    }

    /// Sends a request once, and returns when the answer's headers have come, whatever its status.
    pub async fn exchange(&self, call: Call) -> Result<Response, Failure> {
        let mut request = self.0.endpoint.request(call.path).await?;
        *request.method_mut() = call.method;
        let headers = request.headers_mut();
        headers.insert(ACCEPT, HeaderValue::from_static(call.accept));
        if let Some((content_type, body)) = &call.body {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
            headers.insert(CONTENT_LENGTH, body.len().into());
        }
        if let Some(identity) = call.identity {
            headers.insert(IMPERSONATE_USER, identity.user);
            headers.insert(IMPERSONATE_GROUP, identity.group);
        }

        let connection = self.live_connection().await?;
        let opened = connection.sender.borrow_mut().send_request(request, call.body.is_none());
        connection.streams.update(|streams| streams + 1);
        let mut seat = Seat { connection, own: self.0.own.clone(), label: call.label, status: None };
        let (answer, mut upload) = opened.map_err(Failure::unanswered)?;
        if let Some((_, body)) = call.body {
            upload.send_data(body, true).map_err(Failure::unanswered)?;
        }
        drop(upload);
        let (head, body) = answer.await.map_err(Failure::unanswered)?.into_parts();
        seat.status = Some(head.status);
        Ok(Response { status: head.status, headers: head.headers, body, _seat: seat })
    }

    /// Passes over connections that the server has closed. Nothing was sent on them, so this is no retry.
    async fn live_connection(&self) -> Result<Rc<Connection>, Failure> {
        while let Some(connection) = self.find_room() {
            let mut context = std::task::Context::from_waker(std::task::Waker::noop());
            // A handle waits for its last stream to open before it sends another, and a fresh clone has none.
            let fresh = connection.sender.borrow().clone();
            connection.sender.replace(fresh);
            if matches!(connection.sender.borrow_mut().poll_ready(&mut context), std::task::Poll::Ready(Ok(()))) {
                return Ok(connection);
            }
            self.0.connections.borrow_mut().retain(|other| !Rc::ptr_eq(other, &connection));
        }
        Box::pin(self.connection_with_room()).await
    }

    /// Sends a request once. Any status but success is a failure.
    pub async fn send(&self, call: Call) -> Result<Response, Failure> {
        let response = self.exchange(call).await?;
        if response.status.is_success() {
            return Ok(response);
        }
        let status = response.status;
        Err(Failure::refused(status, &response.bytes().await.unwrap_or_default()))
    }

    /// Sends a request once, and reads the whole answer.
    pub async fn fetch(&self, call: Call) -> Result<Bytes, Failure> {
        self.send(call).await?.bytes().await
    }

    /// For set-up and clean-up, never for measured load: tries again through a server's bad moment.
    pub async fn insist(&self, call: Call) -> Result<Bytes, Failure> {
        const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(30);
        let mut pauses = [100, 400, 1000, 2500].map(Duration::from_millis).into_iter();
        loop {
            let answer = tokio::time::timeout(ATTEMPT_TIMEOUT, self.fetch(call.clone())).await;
            let answer = answer.map_err(|_| Failure::unanswered(format_args!("no answer in {ATTEMPT_TIMEOUT:?}")))?;
            match (&answer, pauses.next()) {
                (Err(failure), Some(pause)) if failure.is_passing() => tokio::time::sleep(pause).await,
                _ => return answer,
            }
        }
    }
}

pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    body: RecvStream,
    _seat: Seat,
}

impl Response {
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        let Some(chunk) = self.body.data().await.transpose().map_err(Failure::unanswered)? else { return Ok(None) };
        self.body.flow_control().release_capacity(chunk.len()).map_err(Failure::unanswered)?;
        Ok(Some(chunk))
    }

    pub async fn bytes(mut self) -> Result<Bytes, Failure> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            body.extend_from_slice(&chunk);
        }
        Ok(body.into())
    }

    /// Reads the answer to its end without keeping it, and returns its size.
    pub async fn discard(mut self) -> Result<usize, Failure> {
        let mut size = 0;
        while let Some(chunk) = self.chunk().await? {
            size += chunk.len();
        }
        Ok(size)
    }

    /// Hands over each line as it arrives, until the answer ends or `line` fails.
    pub async fn lines(
        &mut self,
        silence: Duration,
        mut line: impl FnMut(&[u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut partial = Vec::new();
        let silent = |_| Failure::unanswered(format_args!("nothing came for {silence:?}"));
        while let Some(chunk) = tokio::time::timeout(silence, self.chunk()).await.map_err(silent)?? {
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', &chunk) {
                if partial.is_empty() {
                    line(&chunk[start..end])?;
                } else {
                    partial.extend_from_slice(&chunk[start..end]);
                    line(&partial)?;
                    partial.clear();
                }
                start = end + 1;
            }
            partial.extend_from_slice(&chunk[start..]);
            // Buffered chunks are always ready, and the load loop shares this thread.
            if !self.body.is_end_stream() && self.body.flow_control().used_capacity() > 0 {
                tokio::task::consume_budget().await;
            }
        }
        if partial.is_empty() { Ok(()) } else { line(&partial) }
    }
}
