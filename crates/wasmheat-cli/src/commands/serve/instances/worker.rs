//! One instance, and the task of the runtime that runs its store.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Result, anyhow};
use hyper::Request;
use hyper::body::Incoming;
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use wasmheat::Profiler;
use wasmtime::Store;
use wasmtime::component::{Accessor, AccessorTask};
use wasmtime_wasi_http::p3::bindings::{Service, ServicePre};
use wasmtime_wasi_http::{WasiHttpView, p3};

use crate::commands::serve::context::{Answer, Context};
use crate::commands::serve::scheduler;
use crate::runner::guest::Host;
use crate::terminal;

pub struct Job {
    pub request: Request<Incoming>,
    /// Has the request's labels.
    pub profiler: Option<Profiler>,
    pub head: oneshot::Sender<Result<Answer>>,
}

pub struct Worker {
    jobs: mpsc::UnboundedSender<Job>,
    load: watch::Sender<Load>,
    /// Whether it would begin a request at once, as all its tasks are waiting.
    is_free: AtomicBool,
}

#[derive(Default)]
struct Load {
    under_way: usize,
    in_all: usize,
    is_retired: bool,
    /// A single task cannot be ended, so the instance is, once its other requests have finished.
    has_given_up_one: bool,
    has_failed: bool,
}

impl Worker {
    /// It has taken on its first request, and takes `in_all`.
    pub fn spawn(
        service: ServicePre<Host>,
        context: Arc<Context>,
        slots: Arc<Semaphore>,
        idle_time: Duration,
        in_all: usize,
    ) -> Arc<Self> {
        let (jobs, queue) = mpsc::unbounded_channel();
        let worker = Arc::new(Self {
            jobs,
            load: watch::Sender::default(),
            is_free: AtomicBool::new(true),
        });
        worker.take_on(in_all, 1);
        let own = worker.clone();
        tokio::spawn(async move {
            let _slot = slots.acquire().await;
            let guest = own.clone().run(service, context.clone(), queue, idle_time);
            if let Ok(Err(error)) = context.scheduler.run(guest, own.end(&context)).await {
                own.retire();
                terminal::error(
                    &context
                        .describe(error)
                        .await
                        .context("an instance has failed"),
                );
            }
            (own.load).send_modify(|load| (load.is_retired, load.has_failed) = (true, true));
        });
        worker
    }

    /// Returns whether it has counted another request as its own.
    pub fn take_on(&self, in_all: usize, at_once: usize) -> bool {
        self.load.send_if_modified(|load| {
            let has_room = !load.is_retired && load.under_way < at_once;
            let is_taken = has_room && self.is_free.swap(false, SeqCst);
            if is_taken {
                (load.under_way, load.in_all) = (load.under_way + 1, load.in_all + 1);
                load.is_retired = load.in_all >= in_all;
            }
            is_taken
        })
    }

    pub fn send(&self, job: Job) {
        // An instance that has ended says so through `failure`.
        let _ = self.jobs.send(job);
    }

    pub fn finish(&self, is_given_up: bool) {
        self.load.send_modify(|load| {
            load.under_way -= 1;
            load.has_given_up_one |= is_given_up;
            load.is_retired |= is_given_up;
        });
    }

    pub fn retire(&self) {
        self.load.send_modify(|load| load.is_retired = true);
    }

    pub fn is_retired(&self) -> bool {
        self.load.borrow().is_retired
    }

    /// Is ready once the instance is gone, which for a request under way is a failure.
    pub async fn failure(&self) {
        self.until(|load| load.has_failed).await;
    }

    async fn until(&self, holds: impl Fn(&Load) -> bool) {
        let _ = self.load.subscribe().wait_for(holds).await;
    }

    /// Is ready when the instance must be ended, whatever its tasks are doing.
    async fn end(&self, context: &Context) {
        loop {
            self.until(|load| load.under_way == 0).await;
            // What its tasks do after their answers gets as long as a request does.
            tokio::select! {
                _ = context.deadline() => {}
                () = self.until(|load| load.has_given_up_one || load.under_way > 0) => {
                    if !self.load.borrow().has_given_up_one {
                        continue;
                    }
                }
            }
            if self.retire_if_idle() {
                return;
            }
        }
    }

    fn retire_if_idle(&self) -> bool {
        self.load.send_if_modified(|load| {
            load.is_retired |= load.under_way == 0;
            load.under_way == 0
        })
    }

    /// The time between two spells of work lies in no observation, so `wall` does not count it.
    async fn run(
        self: Arc<Self>,
        linked: ServicePre<Host>,
        context: Arc<Context>,
        mut jobs: mpsc::UnboundedReceiver<Job>,
        idle_time: Duration,
    ) -> wasmtime::Result<()> {
        let mut store = context.store().map_err(wasmtime::Error::from_anyhow)?;
        let mut service = None;
        loop {
            let job = tokio::select! {
                Some(job) = jobs.recv() => job,
                () = self.until(|load| load.is_retired && load.under_way == 0) => return Ok(()),
                () = tokio::time::sleep(idle_time) => match self.retire_if_idle() {
                    true => return Ok(()),
                    false => continue,
                },
            };
            let work = async |store: &mut Store<Host>| {
                let service = match &service {
                    Some(service) => service,
                    None => service.insert(Arc::new(linked.instantiate_async(&mut *store).await?)),
                };
                self.work(store, service, job, &mut jobs).await
            };
            match context.is_observed() {
                true => context.profiler.observe_async(&mut store, work).await??,
                false => work(&mut store).await?,
            }
            self.is_free.store(true, SeqCst);
        }
    }

    /// Runs the store until it has no request and no task left.
    async fn work(
        &self,
        store: &mut Store<Host>,
        service: &Arc<Service>,
        first: Job,
        jobs: &mut mpsc::UnboundedReceiver<Job>,
    ) -> wasmtime::Result<()> {
        let is_ready = AtomicBool::new(false);
        let function = *service.wasi_http_handler().func_handle().func();
        let mut work = pin!(store.run_concurrent(async |accessor| {
            let mut taking = pin!(self.take_jobs(accessor, service, first, jobs));
            poll_fn(|context| {
                let readiness = accessor.poll_ready_for_concurrent_call(function, context);
                is_ready.store(readiness.is_ready(), SeqCst);
                taking.as_mut().poll(context)
            })
            .await
        }));
        let poll = poll_fn(|context| {
            self.is_free.store(false, SeqCst);
            let mut poll = work.as_mut().poll(context);
            if poll.is_pending() && scheduler::is_slice_over() {
                context.waker().wake_by_ref();
            } else if poll.is_pending() {
                // A task that blocks in WASI 0.2 keeps the store. Only if another poll gets as far
                // as the future above can a new task begin.
                is_ready.store(false, SeqCst);
                poll = work.as_mut().poll(context);
                let is_free = poll.is_pending() && !scheduler::is_slice_over();
                self.is_free.store(is_free && is_ready.load(SeqCst), SeqCst);
            }
            poll
        });
        poll.await?
    }

    async fn take_jobs(
        &self,
        accessor: &Accessor<Host>,
        service: &Arc<Service>,
        mut job: Job,
        jobs: &mut mpsc::UnboundedReceiver<Job>,
    ) -> wasmtime::Result<()> {
        loop {
            accessor.spawn(Call(service.clone(), job))?;
            let all_done = async {
                self.until(|load| load.under_way == 0).await;
                poll_fn(|context| accessor.poll_no_interesting_tasks(context)).await;
            };
            job = tokio::select! {
                biased;
                Some(job) = jobs.recv() => job,
                () = all_done => return Ok(()),
            };
        }
    }
}

struct Call(Arc<Service>, Job);

impl AccessorTask<Host> for Call {
    async fn run(self, accessor: &Accessor<Host>) -> wasmtime::Result<()> {
        let Self(
            service,
            Job {
                request,
                profiler,
                head,
            },
        ) = self;
        let function = service.wasi_http_handler().func_handle();
        let (call, request_outcome) = accessor.with(|mut store| {
            let http = store.data_mut().http();
            let (request, outcome) = p3::Request::from_http(http.hooks, request);
            // Boxed, as its type would otherwise keep the store borrowed.
            let outcome: Pin<Box<dyn Future<Output = _> + Send>> = Box::pin(outcome);
            let request = http.table.push(request)?;
            let call = function.start_call_concurrent(&mut store, (request,))?;
            if let Some(profiler) = profiler {
                profiler.label_task(&mut store, call.task())?;
            }
            wasmtime::error::Ok((call, outcome))
        })?;
        let answer = match function.finish_call_concurrent(accessor, call).await?.0 {
            Ok(response) => accessor
                .with(|mut store| {
                    let response = store.data_mut().http().table.delete(response)?;
                    response.into_http(&mut store, request_outcome)
                })
                .map_err(anyhow::Error::from),
            Err(code) => Err(anyhow!("the guest has answered with the error {code:?}")),
        };
        let _ = head.send(answer);
        Ok(())
    }
}
