//! Connections, and noticing when a client leaves before it has its answer.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use wasmheat_core::sync::lock;

use super::handler::Handler;

/// More wait their turn in the system's queue.
const MAX_CONNECTIONS: usize = 10_000;
const MAX_HEAD_BYTES: usize = 64 << 10;
const IDLE_TIME: Duration = Duration::from_secs(60);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const HANG_UP_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// Returns once `ending` is true and the requests under way are answered.
pub async fn accept(
    listener: TcpListener,
    handler: Arc<Handler>,
    mut ending: watch::Receiver<bool>,
) {
    let mut connections = JoinSet::new();
    let for_connections = ending.clone();
    loop {
        tokio::select! {
            _ = ending.changed() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(converse(stream, handler.clone(), for_connections.clone()))),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            },
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
    handler.idle().await;
}

/// A connection's failure is its client's to see.
async fn converse(stream: TcpStream, handler: Arc<Handler>, mut ending: watch::Receiver<bool>) {
    let _ = stream.set_nodelay(true);
    let client = Client {
        stream: Mutex::new(stream),
        request: Mutex::default(),
        has_asked: Notify::new(),
    };
    let service = service_fn(|request| {
        let (handler, unanswered) = (handler.clone(), client.ask());
        async {
            let answer = handler.respond(request, unanswered.abandoned.clone()).await;
            let keep = move |error| {
                let _until_the_body_is_sent = &unanswered;
                error
            };
            Ok::<_, Infallible>(answer.map(|body| body.map_err(keep)))
        }
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIME)
        .max_buf_size(MAX_HEAD_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(&client), service));
    let conversation = async {
        tokio::select! {
            _ = connection.as_mut() => return,
            _ = ending.changed() => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.as_mut().await;
    };
    tokio::select! {
        () = conversation => {}
        () = client.hang_up() => {}
    }
    // Before the connection is dropped, which holds the answer that it was waiting for or sending.
    if let Some(request) = client.unanswered() {
        request.abandoned.notify_one();
    }
}

struct Client {
    stream: Mutex<TcpStream>,
    request: Mutex<Weak<Unanswered>>,
    has_asked: Notify,
}

/// It lives until hyper has all of a request's answer. A guest may work on after that, and is not
/// ended when its client then leaves.
#[derive(Default)]
struct Unanswered {
    abandoned: Arc<Notify>,
}

impl Client {
    fn ask(&self) -> Arc<Unanswered> {
        let request = Arc::default();
        *lock(&self.request) = Arc::downgrade(&request);
        self.has_asked.notify_one();
        request
    }

    fn unanswered(&self) -> Option<Arc<Unanswered>> {
        lock(&self.request).upgrade()
    }

    /// Returns when the client has closed its side with a request unanswered. hyper only sees that
    /// once all before it has been read, and a guest need not read its request's body.
    async fn hang_up(&self) {
        loop {
            self.has_asked.notified().await;
            while self.unanswered().is_some() {
                tokio::time::sleep(HANG_UP_CHECK_INTERVAL).await;
                if self.unanswered().is_some() && self.is_closed() {
                    return;
                }
            }
        }
    }

    fn is_closed(&self) -> bool {
        let stream = lock(&self.stream);
        let mut context = Context::from_waker(Waker::noop());
        let readiness = pin!(stream.ready(Interest::READABLE)).poll(&mut context);
        matches!(readiness, Poll::Ready(Ok(ready)) if ready.is_read_closed())
    }
}

impl AsyncRead for &Client {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *lock(&self.stream)).poll_read(context, buffer)
    }
}

impl AsyncWrite for &Client {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *lock(&self.stream)).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *lock(&self.stream)).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        lock(&self.stream).is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *lock(&self.stream)).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *lock(&self.stream)).poll_shutdown(context)
    }
}
