//! A stdin that can be read again from its start.

use std::io::{self, Read};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use hyper::body::Bytes;
use tokio::io::{AsyncRead, ReadBuf};
use wasmheat_core::sync::lock;
use wasmtime_wasi::cli::{IsTerminal, StdinStream};
use wasmtime_wasi::p2::{InputStream, Pollable, StreamError};

const CHUNK_BYTES: usize = 64 << 10;

/// It reads ours only as far as the guest asks, as that may be a terminal that never ends.
#[derive(Clone, Default)]
pub struct ReplayedStdin(Arc<Mutex<Kept>>);

#[derive(Default)]
struct Kept {
    bytes: Vec<u8>,
    position: usize,
    has_ended: bool,
}

impl ReplayedStdin {
    pub fn rewind(&self) {
        lock(&self.0).position = 0;
    }

    /// `None` at the end. It waits for our own stdin.
    fn take(&self, most: usize) -> io::Result<Option<Bytes>> {
        let kept = &mut *lock(&self.0);
        while kept.position == kept.bytes.len() && !kept.has_ended && most > 0 {
            let mut chunk = vec![0; CHUNK_BYTES];
            match io::stdin().read(&mut chunk) {
                Ok(0) => kept.has_ended = true,
                Ok(length) => {
                    kept.bytes.try_reserve(length)?;
                    kept.bytes.extend_from_slice(&chunk[..length]);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        let rest = &kept.bytes[kept.position..];
        if rest.is_empty() && kept.has_ended {
            return Ok(None);
        }
        let taken = Bytes::copy_from_slice(&rest[..most.min(rest.len())]);
        kept.position += taken.len();
        Ok(Some(taken))
    }
}

impl IsTerminal for ReplayedStdin {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdinStream for ReplayedStdin {
    fn async_stream(&self) -> Box<dyn AsyncRead + Send + Sync> {
        Box::new(self.clone())
    }

    fn p2_stream(&self) -> Box<dyn InputStream> {
        Box::new(self.clone())
    }
}

impl InputStream for ReplayedStdin {
    fn read(&mut self, size: usize) -> Result<Bytes, StreamError> {
        let taken = self
            .take(size)
            .map_err(|it| StreamError::LastOperationFailed(it.into()));
        taken?.ok_or(StreamError::Closed)
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for ReplayedStdin {
    async fn ready(&mut self) {}
}

impl AsyncRead for ReplayedStdin {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let taken = self.take(buffer.remaining());
        Poll::Ready(taken.map(|bytes| buffer.put_slice(&bytes.unwrap_or_default())))
    }
}
