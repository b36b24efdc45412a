//! A set of engines that keeps none of them alive.

use std::sync::Mutex;

use wasmheat_core::error::Error;
use wasmheat_core::sync::lock;
use wasmtime::{Engine, EngineWeak};

#[derive(Default)]
pub struct EngineSet(Mutex<Vec<EngineWeak>>);

impl EngineSet {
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
