//! Signal samplers that stand by for cpu and wall, whichever a profiler's own event is not.
//!
//! A guest may stay inside one call of `observe` for days, so a sampler that is started later must
//! have been there from the beginning. Until then it has no timer.

#[cfg(not(all(signal_sampler, feature = "http")))]
pub(crate) use self::absent::Companions;
#[cfg(all(signal_sampler, feature = "http"))]
pub(crate) use self::present::Companions;

#[cfg(all(signal_sampler, feature = "http"))]
mod present {
    use std::future::poll_fn;
    use std::pin::{Pin, pin};
    use std::sync::Arc;
    use std::sync::atomic::Ordering::SeqCst;
    use std::task::{Context, Poll};

    use wasmtime::Store;

    use crate::labels::LabelSet;
    use crate::recording::Shared;
    use crate::sampling::{Collector, Sampling};
    use crate::settings::Settings;
    use crate::signal::{Role, Visit};
    use crate::{Event, Sampler};

    #[derive(Default)]
    pub(crate) struct Companions {
        samplings: [Option<Arc<Sampling>>; 2],
        /// Whether the profiler's own sampler lies around them.
        has_leader: bool,
    }

    pub(crate) struct Visits([Option<Visit>; 2]);

    impl Companions {
        pub fn new(shared: &Shared) -> Self {
            let own = &*shared.settings;
            let can_sample = own.sampler() == Sampler::Signal && !own.is_exact();
            let sampling = |event| {
                let settings = Settings {
                    event,
                    timeline: false,
                    ..own.clone()
                };
                (can_sample && event != own.event)
                    .then(|| Sampling::new(Arc::new(settings), shared))
            };
            Self {
                samplings: [Event::Cpu, Event::Wall].map(sampling),
                has_leader: own.event != Event::Heap,
            }
        }

        pub fn samplings(&self) -> impl Iterator<Item = &Arc<Sampling>> {
            self.samplings.iter().flatten()
        }

        pub fn expect_requests(&self) {
            for sampling in self.samplings() {
                if let Collector::Signal(collector) = &sampling.collector {
                    collector.may_be_asked.store(true, SeqCst);
                }
            }
        }

        /// An engine that they cannot sample must not keep the profiler's own event from working.
        pub fn visit<T>(&self, store: &Store<T>, labels: Option<LabelSet>) -> Visits {
            Visits([0, 1].map(|position| {
                let Collector::Signal(collector) = &self.samplings[position].as_ref()?.collector
                else {
                    return None;
                };
                let is_companion = self.has_leader || position > 0;
                collector
                    .visit(
                        store.engine(),
                        Role {
                            is_companion,
                            ..Role::of(store, labels)
                        },
                    )
                    .ok()
            }))
        }
    }

    impl Visits {
        pub fn run<R>(&self, work: impl FnOnce() -> R) -> R {
            fn run<R>(visit: &Option<Visit>, work: impl FnOnce() -> R) -> R {
                match visit {
                    Some(visit) => visit.run(work),
                    None => work(),
                }
            }
            run(&self.0[0], || run(&self.0[1], work))
        }

        pub async fn watch<F: Future>(self, mut future: Pin<&mut F>) -> F::Output {
            fn poll<F: Future>(
                visit: &mut Option<Visit>,
                future: Pin<&mut F>,
                context: &mut Context<'_>,
            ) -> Poll<F::Output> {
                match visit {
                    Some(visit) => visit.poll(future, context),
                    None => future.poll(context),
                }
            }
            let [mut outer, mut inner] = self.0;
            let mut future = pin!(poll_fn(|context| poll(
                &mut inner,
                future.as_mut(),
                context
            )));
            poll_fn(|context| poll(&mut outer, future.as_mut(), context)).await
        }
    }
}

#[cfg(not(all(signal_sampler, feature = "http")))]
mod absent {
    use wasmtime::Store;

    use crate::labels::LabelSet;
    use crate::recording::Shared;

    #[derive(Default)]
    pub(crate) struct Companions {}

    impl Companions {
        pub fn new(_: &Shared) -> Self {
            Self {}
        }

        #[cfg(feature = "http")]
        pub fn samplings(
            &self,
        ) -> impl Iterator<Item = &std::sync::Arc<crate::sampling::Sampling>> {
            std::iter::empty()
        }

        #[cfg(feature = "http")]
        pub fn expect_requests(&self) {}

        pub fn visit<T>(&self, _: &Store<T>, _: Option<LabelSet>) -> Self {
            Self {}
        }

        pub fn run<R>(&self, work: impl FnOnce() -> R) -> R {
            work()
        }

        pub fn watch<F: Future>(self, future: F) -> F {
            future
        }
    }
}
