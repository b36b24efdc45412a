use std::fmt;
use std::sync::Arc;

use wasmtime::component::Component;
use wasmtime::{Engine, Module, Store};

use crate::compiled::Compiled;
use crate::guest::Guest;
use crate::labels::LabelSet;
use crate::recording::{Recording, Shared};
use crate::settings::Settings;
use crate::{Builder, Error, Profile, Wasm};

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
    pub(crate) shared: Arc<Shared>,
    pub(crate) recording: Arc<Recording>,
    labels: Option<LabelSet>,
}

impl Profiler {
    /// The default settings: CPU time, sampled 1000 times a second.
    pub fn builder() -> Builder {
        Builder::new()
    }

    pub(crate) fn new(settings: Settings) -> Self {
        let shared = Arc::new(Shared::new(settings));
        Self {
            recording: Arc::new(Recording::of_profiler(&shared)),
            labels: None,
            shared,
        }
    }

    /// Compiles a module and makes it known. For exact and heap profiles it gets probes first.
    ///
    /// Probes add no imports or exports. Those of the heap hold addresses of this process, so the
    /// module must never be serialized for another. Exact ones add a memory, so the module must be
    /// instantiated inside [`profile`](Self::profile) or [`observe`](Self::observe), on an engine
    /// that has had [`Builder::configure`].
    pub fn compile_module(&self, engine: &Engine, wasm: &Wasm) -> Result<Module, Error> {
        match (!wasm.is_component())
            .then(|| self.compile(engine, wasm))
            .transpose()?
        {
            Some(Compiled::Module(module)) => Ok(module),
            _ => Err(wasm.error("it is a component, not a core module")),
        }
    }

    /// Compiles a component and makes it known. See [`compile_module`](Self::compile_module).
    pub fn compile_component(&self, engine: &Engine, wasm: &Wasm) -> Result<Component, Error> {
        match wasm
            .is_component()
            .then(|| self.compile(engine, wasm))
            .transpose()?
        {
            Some(Compiled::Component(component)) => Ok(component),
            _ => Err(wasm.error("it is a core module, not a component")),
        }
    }

    fn compile(&self, engine: &Engine, wasm: &Wasm) -> Result<Compiled, Error> {
        if self.shared.settings.is_exact() {
            return self.shared.exact.compile(engine, wasm, &self.shared.guests);
        }
        if self.shared.settings.records_heap() {
            return self.shared.heap.compile(engine, wasm, &self.shared.guests);
        }
        let compiled = Compiled::new(engine, wasm.bytes(), wasm.is_component());
        let compiled =
            compiled.map_err(|cause| wasm.error(format!("it does not compile: {cause:#}")))?;
        self.add(compiled.clone(), wasm)?;
        Ok(compiled)
    }

    /// Makes a module known to a sampler, at any time. It must have been compiled from
    /// `wasm.bytes()`.
    ///
    /// The profiler keeps both until [`remove_module`](Self::remove_module). Time in a module that
    /// it does not know shows as `[unregistered code]`.
    pub fn add_module(&self, module: &Module, wasm: &Wasm) -> Result<(), Error> {
        self.add(Compiled::Module(module.clone()), wasm)
    }

    /// Makes a component known, with every core module in it. See [`add_module`](Self::add_module).
    pub fn add_component(&self, component: &Component, wasm: &Wasm) -> Result<(), Error> {
        self.add(Compiled::Component(component.clone()), wasm)
    }

    /// Forgets a module that will not run again, and returns whether it was known.
    ///
    /// The recordings that are under way still name its functions. Its code and its wasm are freed
    /// when the last of them ends.
    pub fn remove_module(&self, module: &Module) -> bool {
        self.remove(&Compiled::Module(module.clone()))
    }

    /// Forgets a component. See [`remove_module`](Self::remove_module).
    pub fn remove_component(&self, component: &Component) -> bool {
        self.remove(&Compiled::Component(component.clone()))
    }

    fn remove(&self, compiled: &Compiled) -> bool {
        let was_known = self.shared.guests.remove(compiled);
        self.shared.exact.forget_removed(&self.shared.guests);
        was_known
    }

    fn add(&self, compiled: Compiled, wasm: &Wasm) -> Result<(), Error> {
        if self.shared.settings.is_exact() || self.shared.settings.records_heap() {
            return Err(wasm.error(
                "an exact or heap profile needs probes in it; compile it with the profiler",
            ));
        }
        let guest = Guest::plain(compiled, wasm)?.with_language(&self.shared.settings);
        self.shared.guests.add(guest);
        Ok(())
    }

    /// The same profiler and recording, but what runs through the result gets these labels too.
    ///
    /// A profiler keeps up to 10,000 sets of labels, and gives later ones the label `labels=other`.
    /// In an exact profile, a store keeps the labels that it was first observed with.
    #[must_use]
    pub fn labelled(&self, labels: &[(&str, &str)]) -> Self {
        Self {
            labels: Some(self.shared.labels.intern(self.labels, labels)),
            ..self.clone()
        }
    }

    /// Runs `work` on this thread, and returns its value and a profile of it.
    pub fn profile<T, R>(
        &self,
        store: &mut Store<T>,
        work: impl FnOnce(&mut Store<T>) -> R,
    ) -> Result<(R, Profile), Error> {
        let recording = Recording::of_closure(&self.shared);
        recording.start()?;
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
        let recording = Recording::of_closure(&self.shared);
        recording.start()?;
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

impl fmt::Debug for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Profiler")
            .field(&self.shared.settings)
            .finish()
    }
}
