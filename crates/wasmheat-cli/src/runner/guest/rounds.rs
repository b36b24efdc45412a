//! Making a guest's calls, once or again and again. A round is each call of `--invoke` once.

use std::mem::ManuallyDrop;
use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use wasmheat::Profiler;
use wasmtime::{Engine, Store, bail, format_err};
use wasmtime_wasi::I32Exit;

use super::arguments::{Arguments, Repeat};
use super::program::{Program, Running, Stop};
use super::remarks::{Remarks, quoted};
use super::stdin::ReplayedStdin;
use super::trial::{Reading, Trial};
use super::wasi::{Host, new_store};
use crate::terminal;

pub struct Rounds<'a> {
    program: &'a dyn Program,
    arguments: &'a Arguments,
    engine: &'a Engine,
    profiler: &'a Profiler,
    remarks: &'a Remarks,
    trial: Option<&'a Trial>,
    stdin: Option<ReplayedStdin>,
    start: Instant,
    done: u64,
}

impl<'a> Rounds<'a> {
    pub fn new(
        program: &'a dyn Program,
        arguments: &'a Arguments,
        engine: &'a Engine,
        profiler: &'a Profiler,
        remarks: &'a Remarks,
        trial: Option<&'a Trial>,
    ) -> Self {
        let repeated = || arguments.repeat.map(|_| ReplayedStdin::default());
        Self {
            program,
            arguments,
            engine,
            profiler,
            remarks,
            trial,
            stdin: trial.map(|trial| trial.stdin.clone()).or_else(repeated),
            start: Instant::now(),
            done: 0,
        }
    }

    pub async fn run(mut self, after_setup: impl FnOnce() -> Result<()>) -> Result<(), Stop> {
        let mut result = self.all_rounds(after_setup).await;
        let Err(Stop::Guest(error)) = &mut result else {
            self.remarks.lock().rounds = self.done;
            return result;
        };
        let Arguments {
            expect,
            repeat,
            setup,
            ..
        } = self.arguments;
        if expect.is_some() && matches!(error.downcast_ref(), Some(I32Exit(0))) {
            *error = format_err!("the guest has exited, and so never returned what was expected");
        }
        // For a guest that is run once, to exit is an ordinary end.
        if !error.is::<I32Exit>() || repeat.is_some() || !setup.is_empty() {
            let how = if error.is::<I32Exit>() {
                "exited"
            } else {
                "failed"
            };
            let when = repeat.map_or_else(String::new, |_| format!(" in call {}", self.done + 1));
            self.remarks.lock().early_end = Some(format!(
                "the guest {how}{when}, so the profile may lack the rest of its work"
            ));
        }
        result
    }

    async fn all_rounds(&mut self, after_setup: impl FnOnce() -> Result<()>) -> Result<(), Stop> {
        let is_renewed = self.arguments.fresh || self.program.is_command();
        if self.arguments.setup.is_empty() && (is_renewed || self.arguments.repeat.is_none()) {
            return self.on_new_instances().await;
        }
        if is_renewed && self.arguments.repeat.is_some() {
            let problem =
                "a command cannot run twice on one instance, so --setup cannot go with --repeat";
            return Err(Stop::Unlinked(anyhow::anyhow!(problem)));
        }
        let (mut store, profiler, program) = (self.store()?, self.profiler, self.program);
        let unlinked = |error: wasmheat::Error| Stop::Unlinked(error.into());
        self.remarks.lock().is_in_setup = true;
        let instance =
            profiler.observe_async(&mut store, async |store| program.instantiate(store).await);
        let instance = instance.await.map_err(unlinked)??;
        let set_up = profiler.observe_async(&mut store, async |store| {
            instance.initialize(store)?;
            self.call(&*instance, 0..self.arguments.setup.len(), store)
                .await
        });
        let mut result = set_up.await.map_err(unlinked)?;
        if result.is_ok() {
            after_setup().map_err(Stop::Unlinked)?;
            self.remarks.lock().is_in_setup = false;
            self.start = Instant::now();
            let reading = Reading::of(&store);
            let rounds = profiler.observe_async(&mut store, async |store| {
                while self.round(&*instance, store).await? {
                    if let Some(fuel) = self.arguments.wasmtime.wasm.fuel {
                        store.set_fuel(fuel)?;
                    }
                }
                Ok(())
            });
            result = rounds.await.map_err(unlinked)?;
            (self.trial.iter()).for_each(|trial| trial.charge(reading, &store));
        }
        instance.end(&mut store);
        if self.trial.is_some() {
            drop(ManuallyDrop::into_inner(store));
        }
        Ok(result?)
    }

    async fn on_new_instances(&mut self) -> Result<(), Stop> {
        let (profiler, program) = (self.profiler, self.program);
        loop {
            let mut store = self.store()?;
            let reading = Reading::of(&store);
            let goes_on = profiler.observe_async(&mut store, async |store| {
                let instance = program.instantiate(store).await?;
                let goes_on = match instance.initialize(store) {
                    Ok(()) => self.round(&*instance, store).await,
                    Err(error) => Err(error),
                };
                instance.end(store);
                Ok::<_, Stop>(goes_on?)
            });
            let goes_on = (goes_on.await).map_err(|error| Stop::Unlinked(error.into()))??;
            (self.trial.iter()).for_each(|trial| trial.charge(reading, &store));
            if goes_on || self.trial.is_some() {
                drop(ManuallyDrop::into_inner(store));
            }
            if !goes_on {
                return Ok(());
            }
        }
    }

    /// A profiled run never drops its last store, as that would free the blocks that the guest has left.
    fn store(&self) -> Result<ManuallyDrop<Store<Host>>, Stop> {
        let store = new_store(self.engine, self.arguments, |world| {
            // File work then happens on the guest's thread, where the profile sees it.
            world.allow_blocking_current_thread(true);
            self.trial.iter().for_each(|trial| trial.capture(world));
            self.stdin.iter().for_each(ReplayedStdin::rewind);
            match self.stdin.clone() {
                _ if self.arguments.wasmtime.wasi.inherit_stdin == Some(false) => world,
                Some(replayed) => world.stdin(replayed),
                None => world.inherit_stdin(),
            };
        });
        store.map(ManuallyDrop::new).map_err(Stop::Unlinked)
    }

    /// Returns whether another is wanted.
    async fn round(
        &mut self,
        instance: &dyn Running,
        store: &mut Store<Host>,
    ) -> wasmtime::Result<bool> {
        self.stdin.iter().for_each(ReplayedStdin::rewind);
        let calls = self.arguments.setup.len()..self.program.call_count();
        match self.call(instance, calls, store).await {
            Err(error)
                if self.program.is_command()
                    && self.arguments.expect.is_none()
                    && matches!(error.downcast_ref(), Some(I32Exit(0))) => {}
            result => result?,
        }
        self.done += 1;
        Ok(match self.arguments.repeat {
            None => false,
            Some(Repeat::Times(times)) => self.done < times,
            Some(Repeat::For(time)) => self.start.elapsed() < time,
        })
    }

    /// Only the first round's results are printed, but all are checked.
    async fn call(
        &self,
        instance: &dyn Running,
        positions: Range<usize>,
        store: &mut Store<Host>,
    ) -> wasmtime::Result<()> {
        for position in positions {
            let returned = instance.call(position, store).await?;
            let is_printed = self.done == 0 && position >= self.arguments.setup.len();
            match (returned.text.filter(|_| is_printed), self.trial) {
                (Some(text), Some(trial)) => trial.print(text())?,
                (Some(text), None) => {
                    let printed = terminal::write_result(&mut std::io::stdout().lock(), &text());
                    printed.map_err(wasmtime::Error::from_anyhow)?;
                }
                (None, _) => {}
            }
            match (returned.function, returned.error, returned.mismatch) {
                (function, Some(error), _) if self.arguments.expect.is_some() => {
                    bail!("`{function}` returned an error: {}", quoted(&error))
                }
                (function, Some(error), _) => self.remarks.lock().add_error(function, &error),
                (function, None, Some(texts)) => {
                    let [found, expected] = texts.map(|text| quoted(&text));
                    bail!("`{function}` returned {found}, where {expected} was expected")
                }
                (_, None, None) => {}
            }
        }
        Ok(())
    }
}
