//! `wasmheat serve`

mod connection;
mod context;
mod cores;
mod handler;
mod instances;
mod routes;
mod scheduler;
mod summary;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use tokio::net::TcpListener;
use tokio::sync::watch;
use wasmheat::Mode;
use wasmtime::{Config, Engine, PoolingAllocationConfig};

use self::context::{MAX_REQUESTS, Policy};
use self::handler::Handler;
use self::instances::Reuse;
use crate::engine::options::refuse;
use crate::input::values::duration;
use crate::runner::ending::Ending;
use crate::runner::guest::GuestFiles;
use crate::runner::live;
use crate::runner::options::Options;
use crate::runner::session::{self, Session};
use crate::runner::supervise::signals::{self, Signals};
use crate::terminal;

/// At the end, for the requests under way to finish.
const LAST_REQUESTS_TIME: Duration = Duration::from_secs(5);
/// After that, for the guests that are left to be ended.
const CLOSING_TIME: Duration = Duration::from_secs(2);
/// Where a guest yields. The time there belongs to the function that made the check.
const EPOCH_CHECK_FRAME: &str = "[engine] new_epoch";

#[derive(Args)]
pub struct Arguments {
    /// Where to serve the component, on loopback unless a host is given
    #[arg(long, value_name = "[HOST:]PORT", default_value = "8080")]
    addr: String,

    /// End a request after this long
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    request_timeout: Option<Duration>,

    /// Deny the requests that the component makes to other servers
    #[arg(long)]
    no_outgoing_http: bool,

    #[command(flatten)]
    reuse: Reuse,

    #[command(flatten)]
    options: Options,
}

pub fn run(
    Arguments {
        addr,
        request_timeout,
        no_outgoing_http,
        reuse,
        mut options,
    }: Arguments,
) -> Result<ExitCode> {
    if let Some(option) = options.guest.for_one_run() {
        let advice = match option {
            "--preload" => "compose the components into one first",
            _ if option.starts_with("--") => "each request makes its own call",
            _ => "its own options go before the component",
        };
        bail!("serve takes no {option}; {advice}");
    }
    let outputs = session::outputs(&options)?;
    let file = options.guest.read_main()?;
    let name = &file.name;
    ensure!(
        file.is_component(),
        "{name} is a core module, and serve takes a wasi:http component; use `wasmheat run`, or build for wasm32-wasip2"
    );
    let files = GuestFiles {
        main: &file,
        preloads: &[],
    };
    options.adapt(files, true)?;
    let wasmtime = &mut options.guest.wasmtime;
    let has_no_http = wasmtime.wasi.http.replace(true) == Some(false);
    refuse(&[(
        has_no_http,
        "-S http=n",
        "a service gets its requests through wasi:http",
    )])?;
    // Precompiled code has epoch checks only if it was compiled with them.
    (wasmtime.wasm.epoch_interruption).get_or_insert(!file.is_precompiled());
    // A pool is the default, and any option for it makes it Wasmtime's own, with the sizes of that.
    let has_pool_options = wasmtime.to_string().contains("-Opooling-");
    if has_pool_options {
        wasmtime.opts.pooling_allocator.get_or_insert(true);
    }
    let listener = live::bind(&addr)?;
    let address = listener.local_addr()?;
    if !address.ip().is_loopback() {
        terminal::warning(&format!(
            "other machines can reach the component at {address}"
        ));
    }

    let options = Arc::new(options);
    let mut session = Session::new(&options, files, outputs, |builder, config| {
        let is_exact = builder.mode() == Mode::Exact;
        if let Some(pool) = (!is_exact && !has_pool_options).then(pool).flatten() {
            config.allocation_strategy(pool);
        }
        let builder = builder.epoch_callback(scheduler::on_epoch);
        // Probes never show that frame, and with a pattern they would look up every name first.
        match is_exact {
            true => builder,
            false => builder.skip(EPOCH_CHECK_FRAME),
        }
    })?;
    let component = session.loader().component(&file)?;
    let policy = Policy {
        timeout: options.guest.timeout(request_timeout),
        allows_outgoing: !no_outgoing_http,
    };
    let handler = Arc::new(Handler::new(
        &component,
        &session.profiler,
        &options,
        policy,
        reuse,
    )?);

    let runtime = tokio::runtime::Runtime::new().context("cannot start the server")?;
    let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
    let signals = Signals::catch()?;
    session.start()?;
    let (end, ending) = watch::channel(false);
    let (ended, has_ended) = std::sync::mpsc::channel();
    let accepting = connection::accept(listener, handler.clone(), ending);
    runtime.spawn(async move {
        accepting.await;
        ended.send(())
    });
    if !options.quiet {
        terminal::say(&format!("serving at http://{address}/\n"));
    }
    let signal = signals.wait(options.timeout);
    end.send_replace(true);
    let is_urgent = signal.is_some_and(signals::is_out_of_cpu);
    if is_urgent || has_ended.recv_timeout(LAST_REQUESTS_TIME).is_err() {
        handler.close();
        let _ = has_ended.recv_timeout(CLOSING_TIME);
    }
    let profiler = session.profiler.clone();
    let outcome = session.finish(&handler.remarks)?;
    let ending = (signal.filter(|it| !signals::is_orderly(*it)))
        .map_or(Ending::Finished(Ok(())), Ending::Signalled);
    ending.exit(&profiler, || {
        if !options.quiet {
            terminal::say(&summary::render(&handler.traffic(), outcome.profile()));
        }
        outcome.report()
    })
}

/// As Wasmtime does, instances come from a pool if there is address space for one.
fn pool() -> Option<PoolingAllocationConfig> {
    let requests = MAX_REQUESTS as u32;
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(requests)
        .total_stacks(4 * requests)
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
