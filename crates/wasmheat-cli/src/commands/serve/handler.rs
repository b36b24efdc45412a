//! One request, in an instance of its own.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode};
use tokio::sync::{Notify, Semaphore, oneshot, watch};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, sleep_until};
use wasmheat::Profiler;
use wasmtime::Store;
use wasmtime::component::{Component, Linker};
use wasmtime_wasi_http::WasiHttpView;
use wasmtime_wasi_http::p2::bindings::ProxyPre;
use wasmtime_wasi_http::p2::bindings::http::types::{ErrorCode, Scheme};
use wasmtime_wasi_http::p2::body::HyperOutgoingBody;

use super::host::Host;
use super::routes::{Route, Routes, Traffic};
use super::scheduler::{self, Scheduler};
use crate::runner::ending::with_source_backtrace;
use crate::runner::guest::{Remarks, link_component, world};
use crate::runner::options::Options;
use crate::terminal;

/// More wait their turn.
pub const MAX_REQUESTS: usize = 500;
/// A guest whose client has gone gets this long to end by itself.
const ABANDONED_TIME: Duration = Duration::from_millis(100);

type Answer = Response<HyperOutgoingBody>;
type Failure = (StatusCode, anyhow::Error);

/// What a request's guest may do.
#[derive(Clone, Copy)]
pub struct Policy {
    pub timeout: Option<Duration>,
    pub allows_outgoing: bool,
}

pub struct Handler {
    proxy: ProxyPre<Host>,
    pub remarks: Remarks,
    profiler: Profiler,
    options: Arc<Options>,
    /// `None` if no profile can ever be taken.
    routes: Option<Routes>,
    policy: Policy,
    turns: Arc<Semaphore>,
    scheduler: Scheduler,
    is_closed: watch::Sender<bool>,
}

impl Handler {
    pub fn new(
        component: &Component,
        profiler: &Profiler,
        options: &Arc<Options>,
        policy: Policy,
    ) -> Result<Self> {
        world(&options.guest)?;
        let remarks = Remarks::default();
        let mut linker = Linker::new(component.engine());
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
        let linked = link_component(linker, component, &options.guest, &remarks)?;
        let proxy = (ProxyPre::new(linked).map_err(anyhow::Error::from))
            .context("the component does not export wasi:http/incoming-handler; for a command, use `wasmheat run`")?;
        Ok(Self {
            proxy,
            remarks,
            profiler: profiler.clone(),
            routes: (options.records() || options.live.is_wanted()).then(|| Routes::new(profiler)),
            options: options.clone(),
            policy,
            turns: Arc::new(Semaphore::new(MAX_REQUESTS)),
            scheduler: Scheduler::start(component.engine().clone())
                .context("cannot start the server")?,
            is_closed: watch::Sender::new(false),
        })
    }

    /// Returns when no guest is running.
    pub async fn idle(&self) {
        let _ = self.turns.acquire_many(MAX_REQUESTS as u32).await;
    }

    pub fn traffic(&self) -> Vec<Traffic> {
        self.routes.as_ref().map_or_else(Vec::new, Routes::traffic)
    }

    /// Ends the guests that are still running.
    pub fn close(&self) {
        self.is_closed.send_replace(true);
    }

    /// `abandoned` is notified if the client leaves before it has all of the answer.
    pub async fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
        abandoned: Arc<Notify>,
    ) -> Answer {
        let arrival = Instant::now();
        let turn = self.turns.clone().acquire_owned().await;
        let (answer, answered) = oneshot::channel();
        // The guest goes on writing the body after it has given the head.
        let guest = tokio::spawn(async move {
            let (method, uri) = (request.method().clone(), request.uri().clone());
            let _turn = turn;
            let route = (self.routes.as_ref()).map(|routes| routes.route(&method, uri.path()));
            let guest = self.clone().run(request, answer, route.clone());
            let result = self
                .scheduler
                .run(guest, self.end(&abandoned))
                .await
                .flatten();
            route.inspect(|route| route.count(arrival.elapsed(), result.is_err()));
            result.map_err(|(status, error)| {
                terminal::error(&error.context(format!("{method} {} failed", uri.path())));
                status
            })
        });
        let status = match answered.await {
            Ok(Ok(answer)) => return answer,
            Ok(Err(_)) => None,
            Err(_) => guest.await.ok().and_then(Result::err),
        };
        let status = status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let body = Full::new(format!("{status}\n").into()).map_err(|never| match never {});
        let mut answer = Response::new(body.boxed_unsync());
        *answer.status_mut() = status;
        answer
    }

    /// Is ready when the guest of a request that starts now must be ended.
    fn end(&self, abandoned: &Notify) -> impl Future<Output = Failure> {
        let timeout = self.policy.timeout;
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        async move {
            let mut is_closed = self.is_closed.subscribe();
            let given_up = async {
                abandoned.notified().await;
                sleep(ABANDONED_TIME).await;
            };
            let timed_out = async {
                sleep_until(deadline?).await;
                Some(())
            };
            let unavailable = StatusCode::SERVICE_UNAVAILABLE;
            tokio::select! {
                Some(()) = timed_out => {
                    let timeout = humantime::format_duration(timeout.unwrap_or_default());
                    (StatusCode::GATEWAY_TIMEOUT, anyhow!("it took over {timeout}"))
                }
                () = given_up => (unavailable, anyhow!("its client has gone")),
                _ = is_closed.wait_for(|it| *it) => (unavailable, anyhow!("the server is ending")),
            }
        }
    }

    async fn run(
        self: Arc<Self>,
        request: Request<Incoming>,
        answer: oneshot::Sender<Result<Answer, ErrorCode>>,
        route: Option<Arc<Route>>,
    ) -> Result<(), Failure> {
        let failed = |error: anyhow::Error| (StatusCode::INTERNAL_SERVER_ERROR, error);
        let mut store = self.store().map_err(failed)?;
        let request = (store
            .data_mut()
            .http()
            .new_incoming_request(Scheme::Http, request))
        .map_err(|error| (StatusCode::BAD_REQUEST, error.into()))?;
        let answer = (store.data_mut().http().new_response_outparam(answer))
            .map_err(|it| failed(it.into()))?;
        let call = async |store: &mut Store<Host>| {
            let proxy = self.proxy.instantiate_async(&mut *store).await?;
            proxy
                .wasi_http_incoming_handler()
                .call_handle(store, request, answer)
                .await
        };
        let result = match route {
            Some(route) => (route.profiler.observe_async(&mut store, call).await)
                .map_err(|error| failed(error.into()))?,
            None => call(&mut store).await,
        };
        let Err(error) = result else {
            return Ok(());
        };
        // The first backtrace loads the debug information, which other requests must not wait for.
        let describe = move || with_source_backtrace(error, &self.profiler);
        Err(failed(
            spawn_blocking(describe).await.unwrap_or_else(Into::into),
        ))
    }

    fn store(&self) -> Result<Store<Host>> {
        let wasi = world(&self.options.guest)?.0.build();
        let host = Host::new(wasi, self.policy.allows_outgoing);
        let mut store = Store::new(self.proxy.engine(), host);
        if store.engine().get_consume_fuel() {
            store.set_fuel(u64::MAX)?;
        }
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|_| Ok(scheduler::on_epoch()));
        Ok(store)
    }
}
