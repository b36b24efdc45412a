//! `wasmheat serve`

mod handler;
mod routes;

use std::convert::Infallible;
use std::pin::pin;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use wasmtime::{Config, Engine, PoolingAllocationConfig};

use self::handler::{Handler, MAX_REQUESTS};
use crate::compile::with_progress;
use crate::options::{Options, Sampler};
use crate::session::{self, Session};
use crate::supervise::Signals;
use crate::values::duration;
use crate::{live, terminal};

/// More wait their turn in the system's queue.
const MAX_CONNECTIONS: usize = 10_000;
const MAX_HEAD_BYTES: usize = 64 << 10;
const IDLE_TIME: Duration = Duration::from_secs(60);
const LAST_REQUESTS_TIME: Duration = Duration::from_secs(5);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const EPOCH: Duration = Duration::from_millis(10);

#[derive(Args)]
pub struct Arguments {
    /// Where to serve the component, on loopback unless a host is given
    #[arg(long, value_name = "[HOST:]PORT", default_value = "8080")]
    addr: String,

    /// End a request after this long. It makes the guest's code check the time, which slows it
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    request_timeout: Option<Duration>,

    #[command(flatten)]
    options: Options,
}

pub fn run(
    Arguments {
        addr,
        request_timeout,
        mut options,
    }: Arguments,
) -> Result<ExitCode> {
    if let Some(option) = options.guest.for_one_run() {
        bail!("serve takes no {option}; its own options go before the component");
    }
    let outputs = session::outputs(&options)?;
    let wasm = options.guest.read_wasm()?;
    let name = options.guest.command[0].clone();
    ensure!(
        wasm.is_component(),
        "{name} is a core module, and serve takes a wasi:http component; use `wasmheat run`, or build for wasm32-wasip2"
    );
    options.adapt(&wasm, true);
    let uses_epochs = options.sampler == Some(Sampler::Epoch)
        || !cfg!(target_os = "linux") && !options.is_exact();
    ensure!(
        request_timeout.is_none() || !uses_epochs,
        "--request-timeout does not go with the epoch sampler"
    );
    let listener = live::bind(&addr)?;
    let address = listener.local_addr()?;
    if !address.ip().is_loopback() {
        terminal::warning(&format!(
            "other machines can reach the component at {address}"
        ));
    }

    let options = Arc::new(options);
    let mut session = Session::new(&options, outputs, |config| {
        config.epoch_interruption(request_timeout.is_some());
        if let Some(pool) = pool().filter(|_| !options.is_exact()) {
            config.allocation_strategy(pool);
        }
    })?;
    let compile = || session.profiler.compile_component(&session.engine, &wasm);
    let component = with_progress(&name, &wasm, options.quiet, compile)?;
    let handler = Handler::new(&component, &session.profiler, &options, request_timeout)?;
    if request_timeout.is_some() {
        tick(session.engine.clone())?;
    }

    let runtime = tokio::runtime::Runtime::new().context("cannot start the server")?;
    let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
    let signals = Signals::catch()?;
    session.start()?;
    let (end, ending) = watch::channel(false);
    let (ended, has_ended) = std::sync::mpsc::channel();
    runtime.spawn(async move {
        accept(listener, Arc::new(handler), ending).await;
        ended.send(())
    });
    if !options.quiet {
        terminal::say(&format!("serving at http://{address}/\n"));
    }
    signals.wait(options.timeout);
    end.send_replace(true);
    // Not on the runtime, whose threads may all be in guests that never return.
    let _ = has_ended.recv_timeout(LAST_REQUESTS_TIME);
    let is_written = session.finish(None)?.report();
    std::process::exit(if is_written { 0 } else { 1 })
}

/// As Wasmtime does, instances come from a pool if there is address space for one.
fn pool() -> Option<PoolingAllocationConfig> {
    let requests = MAX_REQUESTS as u32;
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(requests)
        .total_stacks(requests)
        .total_gc_heaps(requests);
    pool.total_memories(4 * requests)
        .total_tables(8 * requests)
        .total_core_instances(64 * requests);
    pool.max_memories_per_module(4)
        .max_tables_per_module(4)
        .table_elements(200_000);
    pool.max_core_instance_size(16 << 20)
        .max_component_instance_size(256 << 20);
    let fits = Engine::new(Config::new().allocation_strategy(pool.clone())).is_ok();
    fits.then_some(pool)
}

fn tick(engine: Engine) -> std::io::Result<()> {
    let thread = std::thread::Builder::new().name("wasmheat-timeout".to_owned());
    let spawned = thread.spawn(move || {
        loop {
            std::thread::sleep(EPOCH);
            engine.increment_epoch();
        }
    });
    spawned.map(drop)
}

/// Returns once `ending` is true and the requests under way are answered.
async fn accept(listener: TcpListener, handler: Arc<Handler>, mut ending: watch::Receiver<bool>) {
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
    let service = service_fn(|request| {
        let handler = handler.clone();
        async { Ok::<_, Infallible>(handler.respond(request).await) }
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIME)
        .max_buf_size(MAX_HEAD_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = ending.changed() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
