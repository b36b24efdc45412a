//! Making a module faster by what a profile says.
//!
//! A profile only ever chooses among changes that are right for every input.

mod budget;
mod bulk;
mod debug_info;
mod devirtualize;
mod early_exit;
mod inline;
mod input;
mod options;
mod peel;
mod program;
mod report;
mod results;
mod search;
mod specialize;
mod tables;
mod template;
mod thread;
mod write;

use self::debug_info::DebugInfo;
use self::input::Input;
pub use self::options::{Objective, Optimizer, Pass};
pub use self::report::{Action, Decision, Optimized, Reason};
use super::survey::Survey;
use super::{Error, Instrumentation, Profile};
use crate::edit::output::Output;

impl Optimizer {
    /// The bytes of [`Self::optimize_with_report`].
    pub fn optimize(&self, profile: &Profile, wasm: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(self.optimize_with_report(profile, wasm)?.wasm)
    }

    /// Optimizes each core module of `wasm`, which is the file that was instrumented. With an empty
    /// profile, only what needs no counts is done.
    ///
    /// The result is validated, and the same for the same arguments. If there is nothing to do,
    /// it is `wasm` itself.
    pub fn optimize_with_report(&self, profile: &Profile, wasm: &[u8]) -> Result<Optimized, Error> {
        let survey = Survey::of(wasm)?;
        if Instrumentation::find(wasm)?.is_some() {
            return Err(Error::setting("it is instrumented; optimize the original"));
        }
        if self.emit_feedback_counters && wasmparser::Parser::is_component(wasm) {
            return Err(Error::setting(
                "a component hides the globals of its modules, so it cannot have feedback counters",
            ));
        }
        profile.check_against(&survey)?;

        let (mut report, mut fuel) = (Optimized::default(), self.fuel);
        let mut debug_info = DebugInfo::new(self, wasm);
        report.wasm = survey.rewrite(|module, out| {
            let mut input = Input::new(self, profile, &survey, module)?;
            if !survey.modules[module.position]
                .functions_with_switches
                .is_empty()
            {
                input.allocators = debug_info.symbolizer()?.stack_allocators(module.position);
            }
            let program = search::within_size(&input, fuel);
            fuel = program.budget.fuel;
            program.add_to(&mut report);
            if !program.bodies.is_empty() {
                return debug_info.write_module(program, out, &mut report);
            }
            if !program.decisions.iter().any(|(_, it)| it.is_change()) {
                out.push(&wasm[module.range.clone()]);
                return Ok(());
            }
            // No instruction has moved, so all that describes the code still holds.
            let mut unmoved = Output::default();
            (program.editor).write(&mut unmoved, |_, data| Some(data.into()))?;
            out.push(unmoved.finish().bytes);
            Ok(())
        })?;
        if !report.decisions.iter().any(Decision::is_change) {
            report.wasm = wasm.to_vec();
        }
        Ok(report)
    }
}
