//! One request, in an instance of its own.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode};
use tokio::sync::{Semaphore, oneshot};
use wasmheat::Profiler;
use wasmtime::Store;
use wasmtime::component::{Component, Linker, ResourceTable};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::p2::bindings::ProxyPre;
use wasmtime_wasi_http::p2::bindings::http::types::{ErrorCode, Scheme};
use wasmtime_wasi_http::p2::body::HyperOutgoingBody;
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use super::routes::Routes;
use crate::guest::{link_component, world};
use crate::options::Options;
use crate::terminal;

/// More wait their turn.
pub const MAX_REQUESTS: usize = 500;

type Answer = Response<HyperOutgoingBody>;

pub struct Handler {
    proxy: ProxyPre<Host>,
    options: Arc<Options>,
    /// `None` if no profile can ever be taken.
    routes: Option<Routes>,
    timeout: Option<Duration>,
    turns: Arc<Semaphore>,
}

struct Host {
    wasi: WasiCtx,
    http: WasiHttpCtx,
    table: ResourceTable,
}

impl Handler {
    pub fn new(
        component: &Component,
        profiler: &Profiler,
        options: &Arc<Options>,
        timeout: Option<Duration>,
    ) -> Result<Self> {
        world(&options.guest)?;
        let mut linker = Linker::new(component.engine());
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(&mut linker)?;
        let linked = link_component(linker, component, &options.guest)?;
        let proxy = (ProxyPre::new(linked).map_err(anyhow::Error::from))
            .context("the component does not export wasi:http/incoming-handler; for a command, use `wasmheat run`")?;
        Ok(Self {
            proxy,
            routes: (options.records() || options.live.is_wanted()).then(|| Routes::new(profiler)),
            options: options.clone(),
            timeout,
            turns: Arc::new(Semaphore::new(MAX_REQUESTS)),
        })
    }

    /// Returns when no guest is running.
    pub async fn idle(&self) {
        let _ = self.turns.acquire_many(MAX_REQUESTS as u32).await;
    }

    pub async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Answer {
        let turn = self.turns.clone().acquire_owned().await;
        let (answer, answered) = oneshot::channel();
        // The guest goes on writing the body after it has given the head.
        let guest = tokio::spawn(async move {
            let (method, uri) = (request.method().clone(), request.uri().clone());
            let result = self.run(request, answer).await;
            drop(turn);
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

    async fn run(
        &self,
        request: Request<Incoming>,
        answer: oneshot::Sender<Result<Answer, ErrorCode>>,
    ) -> Result<(), (StatusCode, anyhow::Error)> {
        let failed = |error: anyhow::Error| (StatusCode::INTERNAL_SERVER_ERROR, error);
        let profiler =
            (self.routes.as_ref()).map(|it| it.profiler(request.method(), request.uri().path()));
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
        let observed = async {
            let result = match profiler {
                Some(profiler) => profiler.observe_async(&mut store, call).await?,
                None => call(&mut store).await,
            };
            result.map_err(anyhow::Error::from)
        };
        match self.timeout {
            None => observed.await.map_err(failed),
            Some(timeout) => match tokio::time::timeout(timeout, observed).await {
                Ok(result) => result.map_err(failed),
                Err(_) => Err((
                    StatusCode::GATEWAY_TIMEOUT,
                    anyhow!("it took over {}", humantime::format_duration(timeout)),
                )),
            },
        }
    }

    fn store(&self) -> Result<Store<Host>> {
        let host = Host {
            wasi: world(&self.options.guest)?.0.build(),
            http: WasiHttpCtx::new(),
            table: ResourceTable::new(),
        };
        let mut store = Store::new(self.proxy.engine(), host);
        if store.engine().get_consume_fuel() {
            store.set_fuel(u64::MAX)?;
        }
        if self.timeout.is_some() {
            store.set_epoch_deadline(1);
            store.epoch_deadline_async_yield_and_update(1);
        }
        Ok(store)
    }
}

impl WasiView for Host {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView {
            ctx: &mut self.wasi,
            table: &mut self.table,
        }
    }
}

impl WasiHttpView for Host {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView {
            ctx: &mut self.http,
            table: &mut self.table,
            hooks: Default::default(),
        }
    }
}
