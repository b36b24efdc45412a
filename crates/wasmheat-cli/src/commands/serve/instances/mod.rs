//! The instances of a wasi:http 0.3 service. As in Wasmtime, each takes many requests, and several
//! of them at once.

mod worker;

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;
use tokio::sync::{Semaphore, oneshot};
use wasmheat::Profiler;
use wasmheat_core::sync::lock;
use wasmtime_wasi_http::p3::bindings::ServicePre;

use self::worker::{Job, Worker};
use super::context::{Answer, Context, Failure, MAX_REQUESTS, failed};
use crate::engine::options::refuse;
use crate::input::values::duration;
use crate::runner::guest::Host;

/// Wasmtime's defaults.
const REQUESTS_IN_ALL: usize = 128;
const REQUESTS_AT_ONCE: usize = 16;

#[derive(Args, Clone, Copy)]
#[group(skip)]
pub struct Reuse {
    /// For wasi:http 0.3, how many requests one instance takes in all [default: 128]
    #[arg(long, value_name = "COUNT")]
    max_instance_reuse_count: Option<NonZeroUsize>,

    /// For wasi:http 0.3, how many it takes at once [default: 16]
    #[arg(long, value_name = "COUNT")]
    max_instance_concurrent_reuse_count: Option<NonZeroUsize>,

    /// For wasi:http 0.3, how long an instance is kept with no request
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "1s")]
    idle_instance_timeout: Duration,
}

impl Reuse {
    /// For a service whose instances are not shared.
    pub fn check_unused(self) -> Result<()> {
        let is_given = self.max_instance_reuse_count.is_some_and(|it| it.get() > 1);
        let reason =
            "wasmheat gives each request of a wasi:http 0.2 service an instance of its own";
        refuse(&[(is_given, "--max-instance-reuse-count", reason)])
    }
}

pub struct Instances {
    service: ServicePre<Host>,
    context: Arc<Context>,
    reuse: Reuse,
    /// Those that may take another request, oldest first.
    workers: Mutex<Vec<Arc<Worker>>>,
    /// An instance can outlive its requests, so these are counted apart.
    slots: Arc<Semaphore>,
}

/// One request's place in an instance.
struct Lease {
    worker: Arc<Worker>,
    /// Whether the guest may still be at work for it, with nobody waiting.
    is_given_up: bool,
}

impl Instances {
    pub fn new(service: ServicePre<Host>, context: &Arc<Context>, reuse: Reuse) -> Arc<Self> {
        Arc::new(Self {
            service,
            context: context.clone(),
            reuse,
            workers: Mutex::default(),
            slots: Arc::new(Semaphore::new(MAX_REQUESTS)),
        })
    }

    /// Returns once the body has been sent, or `end` is ready. `profiler` has the request's labels.
    pub async fn handle(
        &self,
        request: Request<Incoming>,
        profiler: Option<Profiler>,
        answer: impl FnOnce(Answer),
        end: impl Future<Output = Failure>,
    ) -> Result<(), Failure> {
        let mut lease = self.lease();
        let (head, has_head) = oneshot::channel();
        lease.worker.send(Job {
            request,
            profiler,
            head,
        });
        let work = async {
            let Ok(head) = has_head.await else {
                // The instance has ended, and is about to say so.
                return std::future::pending().await;
            };
            let (sending, is_sent) = oneshot::channel::<()>();
            let keep = move |error| {
                let _until_the_body_is_sent = &sending;
                error
            };
            answer(
                head.map_err(failed)?
                    .map(|body| body.map_err(keep).boxed_unsync()),
            );
            let _ = is_sent.await;
            Ok(())
        };
        let result = tokio::select! {
            biased;
            () = lease.worker.failure() => Err(failed(anyhow!("its instance has failed"))),
            result = work => result,
            failure = end => return Err(failure),
        };
        lease.is_given_up = false;
        result
    }

    /// Returns when every instance has finished its work.
    pub async fn retire_all(&self) {
        let workers = std::mem::take(&mut *lock(&self.workers));
        workers.iter().for_each(|worker| worker.retire());
        let _ = self.slots.acquire_many(MAX_REQUESTS as u32).await;
    }

    fn lease(&self) -> Lease {
        let in_all = self.reuse.max_instance_reuse_count;
        let at_once = self.reuse.max_instance_concurrent_reuse_count;
        let in_all = in_all.map_or(REQUESTS_IN_ALL, usize::from);
        let at_once = at_once.map_or(REQUESTS_AT_ONCE, usize::from);
        let mut workers = lock(&self.workers);
        workers.retain(|worker| !worker.is_retired());
        let free = workers
            .iter()
            .find(|it| it.take_on(in_all, at_once))
            .cloned();
        let worker = free.unwrap_or_else(|| {
            let (service, idle_time) = (self.service.clone(), self.reuse.idle_instance_timeout);
            let worker = Worker::spawn(
                service,
                self.context.clone(),
                self.slots.clone(),
                idle_time,
                in_all,
            );
            workers.push(worker.clone());
            worker
        });
        Lease {
            worker,
            is_given_up: true,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.worker.finish(self.is_given_up);
    }
}
