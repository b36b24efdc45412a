//! One request, from its arrival to the end of its guest's work.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode};
use tokio::sync::{Notify, Semaphore, oneshot, watch};
use tokio::time::{Instant, sleep};
use wasmheat::Profiler;
use wasmtime::Store;
use wasmtime::component::Component;
use wasmtime_wasi_http::WasiHttpView;
use wasmtime_wasi_http::p2::bindings::ProxyPre;
use wasmtime_wasi_http::p2::bindings::http::types::{ErrorCode, Scheme};
use wasmtime_wasi_http::p3::bindings::ServicePre;

use super::context::{Answer, Context, Failure, MAX_REQUESTS, Policy, failed};
use super::instances::{Instances, Reuse};
use super::routes::{Routes, Traffic};
use super::scheduler::Scheduler;
use crate::runner::guest::{Host, Remarks, link_service, world};
use crate::runner::options::Options;
use crate::terminal;

/// A guest whose client has gone gets this long to end by itself.
const ABANDONED_TIME: Duration = Duration::from_millis(100);

pub struct Handler {
    service: Service,
    pub remarks: Remarks,
    context: Arc<Context>,
    /// `None` if no profile can ever be taken.
    routes: Option<Routes>,
    turns: Arc<Semaphore>,
}

enum Service {
    /// wasi:http 0.2, where each request has an instance of its own.
    Proxy(ProxyPre<Host>),
    /// wasi:http 0.3, where requests share them.
    Shared(Arc<Instances>),
}

impl Handler {
    pub fn new(
        component: &Component,
        profiler: &Profiler,
        options: &Arc<Options>,
        policy: Policy,
        reuse: Reuse,
    ) -> Result<Self> {
        world(&options.guest)?;
        let (remarks, engine) = (Remarks::default(), component.engine());
        let linked = link_service(component, &options.guest, &remarks)?;
        let context = Arc::new(Context {
            engine: engine.clone(),
            profiler: profiler.clone(),
            options: options.clone(),
            policy,
            scheduler: Scheduler::start(engine.clone()).context("cannot start the server")?,
            is_closed: watch::Sender::new(false),
        });
        let service = match ServicePre::new(linked.clone()) {
            Ok(service) => Service::Shared(Instances::new(service, &context, reuse)),
            Err(_) => {
                let proxy = (ProxyPre::new(linked).map_err(anyhow::Error::from))
                    .context("the component does not export wasi:http/incoming-handler or wasi:http/handler; for a command, use `wasmheat run`")?;
                reuse.check_unused()?;
                Service::Proxy(proxy)
            }
        };
        Ok(Self {
            service,
            remarks,
            routes: context.is_observed().then(|| Routes::new(profiler)),
            context,
            turns: Arc::new(Semaphore::new(MAX_REQUESTS)),
        })
    }

    /// Returns when no guest is running.
    pub async fn idle(&self) {
        let _ = self.turns.acquire_many(MAX_REQUESTS as u32).await;
        if let Service::Shared(instances) = &self.service {
            instances.retire_all().await;
        }
    }

    pub fn traffic(&self) -> Vec<Traffic> {
        self.routes.as_ref().map_or_else(Vec::new, Routes::traffic)
    }

    /// Ends the guests that are still running.
    pub fn close(&self) {
        self.context.is_closed.send_replace(true);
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
            let (profiler, end) = (
                route.as_ref().map(|it| it.profiler.clone()),
                self.end(&abandoned),
            );
            let result = match &self.service {
                Service::Proxy(proxy) => {
                    let guest = run_proxy(
                        proxy.clone(),
                        self.context.clone(),
                        request,
                        answer,
                        profiler,
                    );
                    self.context.scheduler.run(guest, end).await.flatten()
                }
                Service::Shared(instances) => {
                    let answer = |it| drop(answer.send(Ok(it)));
                    instances.handle(request, profiler, answer, end).await
                }
            };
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
        let deadline = self.context.deadline();
        async move {
            let given_up = async {
                abandoned.notified().await;
                sleep(ABANDONED_TIME).await;
            };
            tokio::select! {
                failure = deadline => failure,
                () = given_up => (StatusCode::SERVICE_UNAVAILABLE, anyhow!("its client has gone")),
            }
        }
    }
}

/// `profiler` has the request's labels.
async fn run_proxy(
    proxy: ProxyPre<Host>,
    context: Arc<Context>,
    request: Request<Incoming>,
    answer: oneshot::Sender<Result<Answer, ErrorCode>>,
    profiler: Option<Profiler>,
) -> Result<(), Failure> {
    let mut store = context.store().map_err(failed)?;
    let mut http = store.data_mut().http();
    let request = (http.new_incoming_request(Scheme::Http, request))
        .map_err(|error| (StatusCode::BAD_REQUEST, error.into()))?;
    let answer = http.new_response_outparam(answer).map_err(failed)?;
    let call = async |store: &mut Store<Host>| {
        let proxy = proxy.instantiate_async(&mut *store).await?;
        let handler = proxy.wasi_http_incoming_handler();
        handler.call_handle(store, request, answer).await
    };
    let result = match profiler {
        Some(profiler) => (profiler.observe_async(&mut store, call).await).map_err(failed)?,
        None => call(&mut store).await,
    };
    match result {
        Ok(()) => Ok(()),
        Err(error) => Err(failed(context.describe(error).await)),
    }
}
