//! A set of engines that keeps none of them alive.

use std::sync::Mutex;

use wasmtime::{Engine, EngineWeak};

use crate::Error;
use crate::sync::lock;

#[derive(Default)]
pub(crate) struct Engines(Mutex<Vec<EngineWeak>>);

impl Engines {
    /// Adds `engine` if it is new and passes `check`.
    pub fn admit(
        &self,
        engine: &Engine,
        check: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut engines = lock(&self.0);
        let mut alive = engines.iter().filter_map(EngineWeak::upgrade);
        if !alive.any(|known| Engine::same(&known, engine)) {
            check()?;
            engines.retain(|known| known.upgrade().is_some());
            engines.push(engine.weak());
        }
        Ok(())
    }

    pub fn for_each(&self, action: impl FnMut(Engine)) {
        (lock(&self.0).iter().filter_map(EngineWeak::upgrade)).for_each(action);
    }
}
