//! Adding the counters from which a profile is made.

mod counters;
mod manifest;
mod places;
mod winliner;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use wasm_encoder::{InstructionSink, ValType};
use wasmparser::{Operator, Parser, WasmModuleResources};

pub use self::manifest::Instrumentation;
use self::manifest::Manifest;
use super::Error;
use super::survey::Survey;
use crate::edit::body::Body;
use crate::edit::customs;
use crate::edit::editor::{ModuleEditor, NewBody};
use crate::edit::edits::{Edits, Prologue};
use crate::edit::indexed::Inner;
use crate::edit::module::Module;
use crate::edit::output::Output;

/// What is counted, and how it gets out of the guest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Strategy {
    /// For each indirect call, three exported globals: its calls, its last callee, and how many
    /// calls in a row went there. Cheap and inexact. Read by
    /// [`Profile::from_three_globals`](super::Profile::from_three_globals).
    #[default]
    ThreeGlobals,
    /// Each indirect call is reported to the import `winliner.add_indirect_call`, for a
    /// [`ProfileBuilder`](super::ProfileBuilder). Exact and slow.
    HostCalls,
    /// Counters for the top callees of each indirect call, and for all calls and branches. Most
    /// optimizations need these. Read by [`Instrumentation::read`].
    Counters,
}

/// Where [`Strategy::Counters`] keeps them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Storage {
    /// In globals, which every engine has. Only for a core module.
    Globals,
    /// In a memory of their own, which needs the multi-memory proposal. Quicker to compile.
    Memory,
}

/// Makes the file that a training run executes.
#[derive(Clone, Debug, Default)]
pub struct Instrumenter {
    strategy: Strategy,
    storage: Option<Storage>,
}

/// A file with counters.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Instrumented {
    /// The new module or component.
    pub wasm: Vec<u8>,
    /// The names of the custom sections that described the old code, such as DWARF's.
    pub dropped_sections: BTreeSet<String>,
}

/// One core module that is being instrumented.
struct Subject<'a> {
    module: &'a Module<'a>,
    survey: &'a Survey<'a>,
}

impl Instrumenter {
    /// An instrumenter with [`Strategy::ThreeGlobals`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets what is counted.
    pub fn strategy(&mut self, strategy: Strategy) -> &mut Self {
        self.strategy = strategy;
        self
    }

    /// The default is globals, unless the file is a component or would need too many.
    pub fn storage(&mut self, storage: Storage) -> &mut Self {
        self.storage = Some(storage);
        self
    }

    /// The bytes of [`Self::instrument_with_report`].
    pub fn instrument(&self, wasm: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(self.instrument_with_report(wasm)?.wasm)
    }

    /// Adds counters to each core module of `wasm`. The result is validated.
    pub fn instrument_with_report(&self, wasm: &[u8]) -> Result<Instrumented, Error> {
        let survey = Survey::of(wasm)?;
        if Instrumentation::find(wasm)?.is_some() {
            return Err(Error::setting("it is instrumented already"));
        }
        let storage = match (Parser::is_component(wasm), self.strategy, self.storage) {
            (false, _, storage) => storage,
            (true, Strategy::Counters, None | Some(Storage::Memory)) => Some(Storage::Memory),
            (true, ..) => {
                return Err(Error::setting(
                    "a component hides the globals and imports of its modules; \
                     use the counters strategy, in a memory",
                ));
            }
        };
        let mut dropped = BTreeSet::new();
        let instrumented = survey.rewrite(|module, out| {
            let survey = &survey;
            self.instrument_module(&Subject { module, survey }, storage, out, &mut dropped)
        })?;
        Ok(Instrumented {
            wasm: instrumented,
            dropped_sections: dropped,
        })
    }

    fn instrument_module<'a>(
        &self,
        subject: &Subject<'a>,
        storage: Option<Storage>,
        out: &mut Output<'a>,
        dropped: &mut BTreeSet<String>,
    ) -> Result<(), Error> {
        let mut editor = ModuleEditor::new(subject.module);
        let mut manifest = Manifest::new(self.strategy, subject.survey.fingerprint.clone());
        let has_code = !subject.module.functions.is_empty();
        match self.strategy {
            _ if !has_code => {}
            Strategy::ThreeGlobals => winliner::three_globals(subject, &mut editor)?,
            Strategy::HostCalls => winliner::host_calls(subject, &mut editor)?,
            Strategy::Counters => counters::add(subject, &mut editor, &mut manifest, storage)?,
        }
        let stale: &[_] = match self.strategy {
            Strategy::Counters => &[Inner::Labels],
            _ => &[],
        };
        if has_code && self.strategy == Strategy::HostCalls {
            let mut draft = Output::default();
            customs::write_module(editor, &mut draft, stale, dropped)?;
            let draft = draft.finish().bytes;
            out.push(winliner::move_import_into_place(&draft, subject.module)?);
        } else {
            customs::write_module(editor, out, stale, dropped)?;
        }
        manifest.write(out)
    }
}

impl Subject<'_> {
    /// The numbers of the module's indirect calls, in the order of the code.
    fn sites(&self) -> impl Iterator<Item = u32> {
        let sites = self.survey.sites.range(self.module.range.clone());
        sites.map(|(_, &number)| number)
    }

    /// A function's body with probes.
    ///
    /// `at_offset` may write code before any instruction. `at_site` writes code before an indirect
    /// call, given its number and an `i32` local that holds the table index.
    fn probe(
        &self,
        body: &mut Body<'_>,
        mut at_offset: impl FnMut(usize, &mut Edits<'_>),
        at_site: impl Fn(&mut InstructionSink<'_>, u32, u32),
    ) -> wasmparser::Result<NewBody> {
        let mut edits = Edits::new(body);
        let (mut narrow, mut wide) = (None, None);
        while !body.operators.eof() {
            let (operator, offset) = body.operators.read_with_offset()?;
            at_offset(offset, &mut edits);
            let (Operator::CallIndirect { table_index, .. }
            | Operator::ReturnCallIndirect { table_index, .. }) = operator
            else {
                continue;
            };
            let table = body.validator.resources().table_at(table_index);
            let callee = *narrow.get_or_insert_with(|| edits.add_local(ValType::I32));
            let wide = (table.is_some_and(|table| table.table64))
                .then(|| *wide.get_or_insert_with(|| edits.add_local(ValType::I64)));
            edits.insert(offset, |code| {
                // An index beyond 32 bits is about to trap, so it may count as another.
                match wide {
                    Some(wide) => code
                        .local_tee(wide)
                        .local_get(wide)
                        .i32_wrap_i64()
                        .local_set(callee),
                    None => code.local_tee(callee),
                };
                at_site(code, self.survey.sites[&offset], callee);
            });
        }
        Ok(edits.finish(&Prologue::default()))
    }
}
