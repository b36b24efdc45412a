//! A listener for `/debug/pprof/` alone, which no client can tie up for long.

use std::convert::Infallible;
use std::io;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Sleep, sleep, timeout};

use super::Pprof;

/// For a request's head or body to arrive, and for a client to take more of an answer.
pub(super) const IDLE_TIME: Duration = Duration::from_secs(30);
/// More wait their turn in the system's queue.
const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: usize = 16 << 10;
const LAST_ANSWERS_TIME: Duration = Duration::from_secs(10);
/// Accepting fails while the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn serve(listener: TcpListener, pprof: &Pprof) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = pprof.closed() => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => drop(connections.spawn(converse(stream, pprof.clone()))),
                Err(_) => sleep(ACCEPT_PAUSE).await,
            },
        }
    }
    drop(listener);
    let _ = timeout(LAST_ANSWERS_TIME, async {
        while connections.join_next().await.is_some() {}
    })
    .await;
}

/// A connection's failure is its client's to see.
async fn converse(stream: TcpStream, pprof: Pprof) {
    let has_asked = AtomicBool::new(false);
    let service = service_fn(|request| async {
        has_asked.store(true, Relaxed);
        Ok::<_, Infallible>(pprof.respond(request).await)
    });
    let stream = TokioIo::new(Impatient {
        stream,
        stall: None,
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIME)
        .max_buf_size(MAX_HEAD_BYTES);
    let mut connection = pin!(builder.serve_connection(stream, service));
    tokio::select! {
        _ = connection.as_mut() => {}
        // A client that has not yet asked anything is not waited for.
        () = pprof.closed() => if has_asked.load(Relaxed) {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        },
    }
}

/// A stream whose writes fail once its reader has taken nothing for [`IDLE_TIME`].
struct Impatient {
    stream: TcpStream,
    stall: Option<Pin<Box<Sleep>>>,
}

impl AsyncRead for Impatient {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Impatient {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write(context, bytes) {
            self.stall = None;
            return Poll::Ready(written);
        }
        let stall = self.stall.get_or_insert_with(|| Box::pin(sleep(IDLE_TIME)));
        ready!(stall.as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
