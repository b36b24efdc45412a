//! From a profiler's settings to its collectors. This is the one file that names them all.

use std::sync::Arc;

use wasmheat_core::event::Event;
use wasmheat_core::raw::LabelSets;
use wasmheat_core::resolve::Options;
use wasmheat_rewrite::probes::Limits;

use super::mode::{Mode, Sampler};
use crate::collect::settings::{CommonSettings, ExactSettings, HeapSettings, SamplerSettings};
use crate::collect::{self, CollectorFactory};
use crate::engine::guests::Guests;
use crate::engine::store::PerStore;

/// What a builder has been told, in groups by who needs it.
#[derive(Clone)]
pub struct Settings {
    pub sampler: Option<Sampler>,
    pub with_heap: bool,
    pub has_history: bool,
    pub follows_tasks: bool,
    pub common: CommonSettings,
    pub sampling: SamplerSettings,
    pub exact: ExactSettings,
    pub heap: HeapSettings,
    /// Its event and frequency are filled in from the others.
    pub view: Options,
}

/// What all recordings of one profiler have in common.
pub struct Setup {
    pub mode: Mode,
    pub frequency: u32,
    pub has_history: bool,
    pub options: Options,
    pub guests: Arc<Guests>,
    pub label_sets: LabelSets,
    /// There if the profiler follows tasks.
    #[cfg(feature = "component-model-async")]
    pub task_labels: Option<PerStore<collect::tasks::TaskLabels>>,
    /// Outermost first, as their observations lie around a guest.
    pub collectors: Vec<ChosenCollector>,
}

/// One of a profiler's collectors.
#[derive(Clone)]
pub struct ChosenCollector {
    pub event: Event,
    /// Whether it only runs while a client asks for its event.
    pub is_standby: bool,
    pub factory: Arc<dyn CollectorFactory>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            sampler: None,
            with_heap: false,
            has_history: false,
            follows_tasks: false,
            common: CommonSettings {
                event: Event::default(),
                max_depth: Limits::default().max_depth,
                max_stacks: Limits::default().max_stacks,
                epoch_callback: None,
            },
            sampling: SamplerSettings {
                frequency: 1000,
                timeline: false,
            },
            exact: ExactSettings {
                sample_ratio: 1.0,
                clock: None,
                operator_cost: Box::default(),
            },
            heap: HeapSettings::default(),
            view: Options {
                host_time: true,
                ..Options::default()
            },
        }
    }
}

impl Setup {
    pub fn new(settings: Settings) -> Result<Self, String> {
        settings.check()?;
        let (mode, event) = (settings.mode(), settings.common.event);
        log::debug!("{event:?} is recorded in the mode {mode:?}");
        // Exact probes give wasm stacks only.
        let guests = Guests::new(!settings.view.native && mode != Mode::Exact);
        let frequency = (mode != Mode::Exact).then_some(settings.sampling.frequency);
        Ok(Self {
            mode,
            frequency: settings.sampling.frequency,
            // A reading would hold up the calls that are being timed, and coverage has no stacks.
            has_history: settings.has_history && !matches!(event, Event::Calls | Event::Coverage),
            collectors: settings.collectors(&guests)?,
            options: Options {
                event,
                frequency,
                ..settings.view
            },
            guests,
            label_sets: LabelSets::default(),
            #[cfg(feature = "component-model-async")]
            task_labels: settings.follows_tasks.then(PerStore::default),
        })
    }

    pub fn forget_removed(&self) {
        self.collectors
            .iter()
            .for_each(|it| it.factory.forget_removed());
    }
}

impl Settings {
    pub fn mode(&self) -> Mode {
        Mode::of(self.common.event, self.sampler, self.with_heap).0
    }

    fn check(&self) -> Result<(), String> {
        self.sampling.check()?;
        self.common.check()?;
        if self.view.labels.contains_key("") {
            return Err("a label needs a name".to_owned());
        }
        self.exact.check(self.common.event)?;
        match Mode::of(self.common.event, self.sampler, self.with_heap) {
            (_, Some(conflict)) => Err(conflict.to_owned()),
            (mode, None) => self.heap.check(mode.has_heap()),
        }
    }

    /// Outermost first. It fails if this build lacks one.
    pub fn collectors(&self, guests: &Arc<Guests>) -> Result<Vec<ChosenCollector>, String> {
        let (mode, own) = (self.mode(), self.common.event);
        let first = match mode {
            Mode::Sampled(sampler) | Mode::SampledWithHeap(sampler) => Some(Kind::Sampler(sampler)),
            Mode::Exact => Some(Kind::Exact),
            Mode::Heap => None,
        };
        let mut kinds = Vec::from_iter(first.map(|kind| (own, kind)));
        // A guest may stay inside one call of `observe` for days, so a sampler that a client starts
        // later must have been there from the beginning. Until then it has no timer.
        if cfg!(feature = "http") && mode.has_standby_samplers() {
            let others = [Event::Cpu, Event::Wall]
                .into_iter()
                .filter(|it| *it != own);
            kinds.extend(others.map(|event| (event, Kind::Sampler(Sampler::Signal))));
        }
        kinds.extend(mode.has_heap().then_some((Event::Heap, Kind::Heap)));
        let chosen = kinds
            .into_iter()
            .enumerate()
            .map(|(position, (event, kind))| {
                let is_standby = event != own && event != Event::Heap;
                let factory = self.factory(kind, event, position > 0, guests.clone())?;
                Ok(ChosenCollector {
                    event,
                    is_standby,
                    factory,
                })
            });
        chosen.collect()
    }

    /// One that `is_inner` lies inside another collector of the same profiler.
    fn factory(
        &self,
        kind: Kind,
        event: Event,
        is_inner: bool,
        guests: Arc<Guests>,
    ) -> Result<Arc<dyn CollectorFactory>, String> {
        let common = self.common.clone();
        let missing = match kind {
            #[cfg(signal_sampler)]
            Kind::Sampler(Sampler::Signal) => {
                let sampler = SamplerSettings {
                    timeline: self.sampling.timeline && event == common.event,
                    ..self.sampling
                };
                return Ok(Arc::new(collect::signal::SignalFactory {
                    guests,
                    event,
                    max_depth: common.max_depth,
                    sampler,
                    is_inner,
                }));
            }
            #[cfg(feature = "epoch")]
            Kind::Sampler(Sampler::Epoch) => {
                let operator_cost = self.exact.operator_cost.clone();
                return Ok(Arc::new(collect::epoch::EpochFactory {
                    guests,
                    common,
                    sampler: self.sampling,
                    operator_cost,
                }));
            }
            #[cfg(feature = "exact")]
            Kind::Exact => {
                let (settings, filter) = (self.exact.clone(), self.view.filter.clone());
                return Ok(Arc::new(collect::exact::ExactFactory::new(
                    guests, common, settings, filter,
                )));
            }
            #[cfg(feature = "heap")]
            Kind::Heap => {
                return Ok(Arc::new(collect::heap::HeapFactory::new(
                    guests,
                    common,
                    self.heap.clone(),
                )));
            }
            #[allow(unreachable_patterns, reason = "it is reached where a feature is off")]
            missing => missing,
        };
        Err(missing.needs().to_owned())
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Sampler(Sampler),
    Exact,
    Heap,
}

impl Kind {
    fn needs(self) -> &'static str {
        match self {
            Self::Sampler(Sampler::Signal) => {
                "the signal sampler needs Linux on x86-64 or aarch64; use the epoch sampler"
            }
            Self::Sampler(Sampler::Epoch) => "the epoch sampler needs the feature `epoch`",
            Self::Exact => "exact fuel and calls need the feature `exact`",
            Self::Heap => "heap profiles need the feature `heap`",
        }
    }
}
