//! A wasi:http service. Each path does one kind of work.

use std::hint::black_box;

use serde_json::{Value, json};
use wasip2::clocks::monotonic_clock;
use wasip2::http::types::{
    Fields, IncomingRequest, OutgoingBody, OutgoingResponse, ResponseOutparam,
};

struct Service;

wasip2::http::proxy::export!(Service);

impl wasip2::exports::http::incoming_handler::Guest for Service {
    fn handle(request: IncomingRequest, out: ResponseOutparam) {
        let path = request.path_with_query().unwrap_or_default();
        let text = match path.split(['/', '?']).nth(1).unwrap_or("") {
            "heavy" => spin(300_000).to_string(),
            "light" => spin(100_000).to_string(),
            "orders" => orders(),
            "nap" => nap(),
            "trap" => panic!("as asked"),
            "forever" => spin(u64::MAX).to_string(),
            _ => std::env::var("GREETING").unwrap_or("hello".to_owned()),
        };
        let response = OutgoingResponse::new(Fields::new());
        let body = response.body().expect("the body is taken once");
        ResponseOutparam::set(out, Ok(response));
        if let Ok(stream) = body.write() {
            // A client that has left needs no answer.
            let _ = (text.as_bytes().chunks(4096))
                .try_for_each(|it| stream.blocking_write_and_flush(it));
        }
        let _ = OutgoingBody::finish(body, None);
    }
}

#[inline(never)]
fn spin(turns: u64) -> u64 {
    (0..turns).fold(1, |sum: u64, turn| black_box(sum.wrapping_mul(31) ^ turn))
}

#[inline(never)]
fn orders() -> String {
    let order =
        |id: u32| json!({"id": id, "item": format!("item-{}", id % 7), "tags": ["new", "paid"]});
    let text = Value::from_iter((0..20).map(order)).to_string();
    serde_json::from_str::<Value>(&text).map_or_else(|error| error.to_string(), |it| it.to_string())
}

#[inline(never)]
fn nap() -> String {
    monotonic_clock::subscribe_duration(200_000_000).block();
    "rested".to_owned()
}

/// Only the export is called.
fn main() {}
