//! The profiler: its guests, and the ways to record them.

use std::fmt;
use std::sync::Arc;

use wasmheat_core::code_map::CodeMap;
use wasmheat_core::error::Error;
use wasmheat_core::raw::LabelSet;
use wasmheat_core::wasm::Wasm;
use wasmheat_profile::Profile;
#[cfg(feature = "component-model")]
use wasmtime::component::Component;
use wasmtime::{Module, Store};

use super::recording::Recording;
use super::setup::Setup;
use crate::collect::Extent;
use crate::engine::compiled::Compiled;
use crate::engine::guests::Guests;
use crate::engine::internals::image;

/// Records profiles of guests. Clones share their modules and their recording.
///
/// There are two ways to use one:
///
/// - [`profile`](Self::profile) runs a closure and returns a profile of that closure alone. Any
///   number of threads and tasks may do so at once.
/// - [`start`](Self::start), [`snapshot`](Self::snapshot) and [`stop`](Self::stop) control one
///   recording from any thread. It takes in all that runs inside [`observe`](Self::observe).
#[derive(Clone)]
pub struct Profiler {
    pub(super) recording: Arc<Recording>,
    labels: Option<LabelSet>,
}

impl Profiler {
    pub(super) fn new(setup: Setup) -> Self {
        Self {
            recording: Arc::new(Recording::new(&Arc::new(setup), Extent::Profiler)),
            labels: None,
        }
    }

    pub(super) fn setup(&self) -> &Arc<Setup> {
        &self.recording.setup
    }

    pub(crate) fn guests(&self) -> &Guests {
        &self.setup().guests
    }

    /// Compiles a module and makes it known. For exact and heap profiles it gets probes first.
    ///
    /// Probes add no imports or exports. Those of the heap hold addresses of this process, so the
    /// module must never be serialized for another. Exact ones add a memory, so the module must be
    /// instantiated inside [`profile`](Self::profile) or [`observe`](Self::observe), on an engine
    /// that has had [`configure`](crate::Builder::configure).
    #[cfg(feature = "cranelift")]
    pub fn compile_module(&self, engine: &wasmtime::Engine, wasm: &Wasm) -> Result<Module, Error> {
        let compiled = (!wasm.is_component())
            .then(|| self.compile(engine, wasm))
            .transpose()?;
        (compiled.and_then(Compiled::module))
            .ok_or_else(|| wasm.error("it is a component, not a core module"))
    }

    #[cfg(feature = "cranelift")]
    fn compile(&self, engine: &wasmtime::Engine, wasm: &Wasm) -> Result<Compiled, Error> {
        let mut collectors = self.setup().collectors.iter();
        collectors
            .find_map(|it| it.factory.compile(engine, wasm))
            .unwrap_or_else(|| {
                let compiled = Compiled::new(engine, wasm.bytes());
                let compiled = compiled
                    .map_err(|cause| wasm.error(format!("it does not compile: {cause:#}")))?;
                let code = image::plain_code_map(&compiled, wasm.binary());
                self.add_unprobed(&compiled, wasm, Some(code))
                    .map(|()| compiled)
            })
    }

    /// Makes a module known to a sampler, at any time. It must have been compiled from
    /// `wasm.bytes()`.
    ///
    /// The profiler keeps both until [`remove_module`](Self::remove_module). Time in a module that
    /// it does not know shows as `[unregistered code]`.
    pub fn add_module(&self, module: &Module, wasm: &Wasm) -> Result<(), Error> {
        self.add(&Compiled::Module(module.clone()), wasm)
    }

    /// Makes a module known whose wasm is not at hand. Profiles call it `name`, and have the names of
    /// its functions but no lines.
    pub fn add_precompiled_module(&self, module: &Module, name: &str) -> Result<(), Error> {
        self.add_precompiled(&Compiled::Module(module.clone()), name)
    }

    /// Forgets a module that will not run again, and returns whether it was known.
    ///
    /// The recordings that are under way still name its functions. Its code and its wasm are freed
    /// when the last of them ends.
    pub fn remove_module(&self, module: &Module) -> bool {
        self.remove(&Compiled::Module(module.clone()))
    }

    fn remove(&self, compiled: &Compiled) -> bool {
        let was_known = self.guests().remove(compiled);
        self.setup().forget_removed();
        was_known
    }

    fn add(&self, compiled: &Compiled, wasm: &Wasm) -> Result<(), Error> {
        let code = image::plain_code_map(compiled, wasm.binary());
        let fits = image::is_made_from(compiled, wasm.binary(), &code);
        self.add_unprobed(compiled, wasm, fits.then_some(code))
    }

    fn add_precompiled(&self, compiled: &Compiled, name: &str) -> Result<(), Error> {
        let (binary, code) = image::outline(compiled).map_err(|cause| Error::Wasm {
            name: name.to_owned(),
            reason: cause.to_string(),
        })?;
        self.add_unprobed(
            compiled,
            &Wasm::from_binary(name.to_owned(), None, binary),
            Some(code),
        )
    }

    /// There is no `code` if that was not compiled from `wasm`.
    fn add_unprobed(
        &self,
        compiled: &Compiled,
        wasm: &Wasm,
        code: Option<CodeMap>,
    ) -> Result<(), Error> {
        if self.setup().mode.has_probes() {
            return Err(wasm.error(
                "an exact or heap profile needs probes in it, and takes no code that was compiled earlier; compile it with the profiler",
            ));
        }
        let code = code.ok_or_else(|| wasm.error("the compiled code was not made from it"))?;
        self.guests().add(compiled, wasm, code);
        Ok(())
    }

    /// The same profiler and recording, but what runs through the result gets these labels too.
    ///
    /// A profiler keeps up to 10,000 sets of labels, and gives later ones the label `labels=other`.
    /// In an exact profile, a store keeps the labels that it was first observed with.
    #[must_use]
    pub fn labelled(&self, labels: &[(&str, &str)]) -> Self {
        Self {
            labels: Some(self.setup().label_sets.intern(self.labels, labels)),
            ..self.clone()
        }
    }

    /// Runs `work` on this thread, and returns its value and a profile of it.
    ///
    /// That is a recording of its own. One from [`start`](Self::start) does not take it in.
    pub fn profile<T, R>(
        &self,
        store: &mut Store<T>,
        work: impl FnOnce(&mut Store<T>) -> R,
    ) -> Result<(R, Profile), Error> {
        let recording = self.recording.for_closure()?;
        let value = recording.observe(store, self.labels, work)?;
        Ok((value, recording.stop()?))
    }

    /// Runs `work` on whichever threads poll it, and returns its value and a profile of it.
    ///
    /// Other tasks on those threads are left out. Names are looked up before it returns, which
    /// can keep the thread busy for some tenths of a second on a large module.
    pub async fn profile_async<T, R>(
        &self,
        store: &mut Store<T>,
        work: impl AsyncFnOnce(&mut Store<T>) -> R,
    ) -> Result<(R, Profile), Error> {
        let recording = self.recording.for_closure()?;
        let value = recording.observe_async(store, self.labels, work).await?;
        Ok((value, recording.stop()?))
    }

    /// Runs `work` on this thread. Whenever the profiler is started, even midway, it is recorded.
    ///
    /// In an exact profile this replaces the store's call hook, and the store goes on counting
    /// afterwards.
    pub fn observe<T, R>(
        &self,
        store: &mut Store<T>,
        work: impl FnOnce(&mut Store<T>) -> R,
    ) -> Result<R, Error> {
        self.recording.observe(store, self.labels, work)
    }

    /// Runs `work` on whichever threads poll it. See [`observe`](Self::observe).
    pub async fn observe_async<T, R>(
        &self,
        store: &mut Store<T>,
        work: impl AsyncFnOnce(&mut Store<T>) -> R,
    ) -> Result<R, Error> {
        self.recording.observe_async(store, self.labels, work).await
    }

    /// Starts an empty recording. Fails with [`Error::AlreadyStarted`] during one.
    pub fn start(&self) -> Result<(), Error> {
        self.recording.start()
    }

    /// Returns all that has been recorded since the start, and goes on recording.
    pub fn snapshot(&self) -> Result<Profile, Error> {
        self.recording.snapshot()
    }

    /// Ends the recording and returns it. The guests need not have finished.
    pub fn stop(&self) -> Result<Profile, Error> {
        self.recording.stop()
    }
}

#[cfg(feature = "component-model")]
impl Profiler {
    /// Compiles a component and makes it known. See [`compile_module`](Self::compile_module).
    #[cfg(feature = "cranelift")]
    pub fn compile_component(
        &self,
        engine: &wasmtime::Engine,
        wasm: &Wasm,
    ) -> Result<Component, Error> {
        match wasm
            .is_component()
            .then(|| self.compile(engine, wasm))
            .transpose()?
        {
            Some(Compiled::Component(component)) => Ok(component),
            _ => Err(wasm.error("it is a core module, not a component")),
        }
    }

    /// Makes a component known, with every core module in it. See [`add_module`](Self::add_module).
    pub fn add_component(&self, component: &Component, wasm: &Wasm) -> Result<(), Error> {
        self.add(&Compiled::Component(component.clone()), wasm)
    }

    /// See [`add_precompiled_module`](Self::add_precompiled_module).
    pub fn add_precompiled_component(
        &self,
        component: &Component,
        name: &str,
    ) -> Result<(), Error> {
        self.add_precompiled(&Compiled::Component(component.clone()), name)
    }

    /// Gives this profiler's [labels](Self::labelled) to a task that has just been started with
    /// `start_call_concurrent`, and to the tasks that it starts in turn.
    ///
    /// Wasmtime gives the id of a task that has ended to a later one, so do this for all tasks of
    /// a store or for none. It fails without [`Builder::tasks`](crate::Builder::tasks).
    #[cfg(feature = "component-model-async")]
    pub fn label_task(
        &self,
        store: impl wasmtime::AsContextMut,
        task: wasmtime::component::GuestTaskId,
    ) -> Result<(), Error> {
        let known = self.setup().task_labels.as_ref().ok_or_else(|| {
            Error::Settings("labels for tasks need a profiler with Builder::tasks".to_owned())
        })?;
        crate::collect::tasks::TaskLabels::of(store, known).set(task, self.labels);
        Ok(())
    }

    /// Forgets a component. See [`remove_module`](Self::remove_module).
    pub fn remove_component(&self, component: &Component) -> bool {
        self.remove(&Compiled::Component(component.clone()))
    }
}

impl fmt::Debug for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Setup { mode, options, .. } = &**self.setup();
        f.debug_struct("Profiler")
            .field("mode", mode)
            .field("options", options)
            .finish_non_exhaustive()
    }
}
