//! A web service that runs a guest, and serves its profiles beside its own routes.
//!
//!     cargo run --example axum -- 127.0.0.1:3000
//!     curl localhost:3000/sum/500000000
//!     go tool pprof 'http://localhost:3000/debug/pprof/profile?seconds=10'
//!
//! With no address, it asks itself for one profile and prints that.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use axum::Router;
use axum::extract::{Path, Request};
use axum::routing::{any, get};
use wasmheat::http::Pprof;
use wasmheat::{Profiler, Wasm};
use wasmtime::{Engine, Instance, Module, Store};

const GUEST: &str = r#"(module
  (func $sum (export "sum") (param $n i32) (result i64) (local $sum i64)
    (loop $next
      (local.set $sum (i64.add (local.get $sum) (i64.extend_i32_u (local.get $n))))
      (br_if $next (i32.gt_s (local.tee $n (i32.sub (local.get $n) (i32.const 1))) (i32.const 0))))
    (local.get $sum)))"#;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let profiler = Profiler::builder().build()?;
    let module =
        profiler.compile_module(&Engine::default(), &Wasm::from_bytes("sum.wat", GUEST)?)?;
    let pprof = Pprof::new(&profiler);
    let profiles = any(async move |request: Request| pprof.respond(request).await);
    let profiler = profiler.labelled(&[("route", "sum")]);
    let sums = get(
        async move |Path(n): Path<i32>| match sum(&profiler, &module, n).await {
            Ok(sum) => format!("{sum}\n"),
            Err(error) => format!("{error}\n"),
        },
    );
    let app = (Router::new().route("/sum/{n}", sums))
        .route("/debug/pprof/", profiles.clone())
        .route("/debug/pprof/{name}", profiles);

    let address = std::env::args().nth(1);
    let listener =
        tokio::net::TcpListener::bind(address.as_deref().unwrap_or("127.0.0.1:0")).await?;
    let own = listener.local_addr()?;
    let server = tokio::spawn(async { axum::serve(listener, app).await });
    if address.is_some() {
        return Ok(server.await??);
    }
    let profile =
        std::thread::spawn(move || fetch(own, "/debug/pprof/profile?seconds=1&format=text"));
    while !profile.is_finished() {
        fetch(own, "/sum/20000000")?;
    }
    print!("{}", profile.join().expect("fetching does not panic")?);
    Ok(())
}

async fn sum(profiler: &Profiler, module: &Module, n: i32) -> anyhow::Result<i64> {
    let call = async |store: &mut Store<()>| {
        let instance = Instance::new_async(&mut *store, module, &[]).await?;
        (instance.get_typed_func(&mut *store, "sum")?)
            .call_async(store, n)
            .await
    };
    Ok(profiler
        .observe_async(&mut Store::new(module.engine(), ()), call)
        .await??)
}

fn fetch(address: SocketAddr, path: &str) -> std::io::Result<String> {
    let mut stream = TcpStream::connect(address)?;
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    Ok(answer
        .split_once("\r\n\r\n")
        .map_or("", |(_, body)| body)
        .to_owned())
}
