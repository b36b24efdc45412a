//! The HTTP requests that a guest makes of other servers.

use hyper::{Request, Response};
use wasmtime_cli_flags::WasiOptions;
use wasmtime_wasi_http::p2::{
    DEFAULT_OUTGOING_BODY_BUFFER_CHUNKS, DEFAULT_OUTGOING_BODY_CHUNK_SIZE,
};
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks};

type Later<T> = Box<dyn Future<Output = Result<T, Error>> + Send>;

pub struct Outgoing {
    pub is_allowed: bool,
    buffer_chunks: Option<usize>,
    chunk_bytes: Option<usize>,
}

impl Outgoing {
    pub fn new(options: &WasiOptions) -> Self {
        Self {
            is_allowed: true,
            buffer_chunks: options.http_outgoing_body_buffer_chunks,
            chunk_bytes: options.http_outgoing_body_chunk_size,
        }
    }
}

impl WasiHttpHooks for Outgoing {
    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        options: Option<RequestOptions>,
        outcome: Later<()>,
    ) -> Later<(Response<WasiBody>, Later<()>)> {
        match self.is_allowed {
            true => <&mut dyn WasiHttpHooks>::default().send_request(request, options, outcome),
            false => Box::new(async { Err(Error::HttpRequestDenied) }),
        }
    }

    fn p2_outgoing_body_buffer_chunks(&mut self) -> usize {
        self.buffer_chunks
            .unwrap_or(DEFAULT_OUTGOING_BODY_BUFFER_CHUNKS)
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        self.chunk_bytes.unwrap_or(DEFAULT_OUTGOING_BODY_CHUNK_SIZE)
    }
}
