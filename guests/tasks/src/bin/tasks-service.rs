//! A wasi:http 0.3 service. Each path does one kind of work.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tasks::{heavy, leak, light, long_nap, short_nap};
use wasip3::http::types::{ErrorCode, Fields, Request, Response};
use wasip3::{wit_bindgen, wit_future, wit_stream};

/// How many requests this instance has begun.
static REQUESTS: AtomicU32 = AtomicU32::new(0);

struct Service;

wasip3::http::service::export!(Service);

impl wasip3::exports::http::handler::Guest for Service {
    async fn handle(request: Request) -> Result<Response, ErrorCode> {
        let number = REQUESTS.fetch_add(1, Relaxed) + 1;
        match request.get_path_with_query().as_deref().unwrap_or("") {
            "/heavy" => around_a_nap(heavy, 3000).await,
            "/light" => around_a_nap(light, 1000).await,
            "/nap" => long_nap().await,
            "/trap" => panic!("as asked"),
            "/forever" => _ = light(u64::MAX),
            "/refuse" => return Err(ErrorCode::HttpRequestDenied),
            _ => {}
        }
        let (mut body, body_reader) = wit_stream::new();
        let (_, trailers) = wit_future::new(|| Ok(None));
        let (response, _) = Response::new(Fields::new(), Some(body_reader), trailers);
        wit_bindgen::spawn_local(async move {
            body.write_all(number.to_string().into_bytes()).await;
        });
        Ok(response)
    }
}

/// Other requests get their turn in the middle.
async fn around_a_nap(work: fn(u64) -> u64, bytes: usize) {
    work(100_000);
    short_nap().await;
    work(3_000_000);
    leak(bytes);
}

/// Only the export is called.
fn main() {}
