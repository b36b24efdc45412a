//! What all instances of the service have in common.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use hyper::{Response, StatusCode};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};
use wasmheat::Profiler;
use wasmtime::{Engine, Store};
use wasmtime_wasi_http::WasiBody;

use super::scheduler::{self, Scheduler};
use crate::runner::ending::with_source_backtrace;
use crate::runner::guest::{Host, new_store};
use crate::runner::options::Options;

/// More wait their turn. It is also the most instances.
pub const MAX_REQUESTS: usize = 500;

pub type Answer = Response<WasiBody>;
pub type Failure = (StatusCode, anyhow::Error);

/// What a request's guest may do.
#[derive(Clone, Copy)]
pub struct Policy {
    pub timeout: Option<Duration>,
    pub allows_outgoing: bool,
}

pub struct Context {
    pub engine: Engine,
    pub profiler: Profiler,
    pub options: Arc<Options>,
    pub policy: Policy,
    pub scheduler: Scheduler,
    /// Once it is true, the guests that still run are ended.
    pub is_closed: watch::Sender<bool>,
}

impl Context {
    /// Whether a profile can ever be taken.
    pub fn is_observed(&self) -> bool {
        self.options.records() || self.options.live.is_wanted()
    }

    pub fn store(&self) -> Result<Store<Host>> {
        let mut store = new_store(&self.engine, &self.options.guest, |_| {})?;
        store.data_mut().outgoing.is_allowed = self.policy.allows_outgoing;
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|_| Ok(scheduler::on_epoch()));
        Ok(store)
    }

    /// Is ready when the time of work that starts now is up, or the server is closed.
    pub fn deadline(&self) -> impl Future<Output = Failure> {
        let timeout = self.policy.timeout;
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        async move {
            let mut is_closed = self.is_closed.subscribe();
            let timed_out = async {
                sleep_until(deadline?).await;
                Some(())
            };
            tokio::select! {
                Some(()) = timed_out => {
                    let timeout = humantime::format_duration(timeout.unwrap_or_default());
                    (StatusCode::GATEWAY_TIMEOUT, anyhow!("it took over {timeout}"))
                }
                _ = is_closed.wait_for(|it| *it) => {
                    (StatusCode::SERVICE_UNAVAILABLE, anyhow!("the server is ending"))
                }
            }
        }
    }

    /// The first backtrace loads the debug information, which other requests must not wait for.
    pub async fn describe(&self, error: wasmtime::Error) -> anyhow::Error {
        let profiler = self.profiler.clone();
        let described = spawn_blocking(move || with_source_backtrace(error, &profiler));
        described.await.unwrap_or_else(Into::into)
    }
}

pub fn failed(error: impl Into<anyhow::Error>) -> Failure {
    (StatusCode::INTERNAL_SERVER_ERROR, error.into())
}
