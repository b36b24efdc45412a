//! Making a module faster by what a profile says.
//!
//! A profile only ever chooses among changes that are right for every input.

mod budget;
mod devirtualize;
mod early_exit;
mod inline;
mod input;
mod peel;
mod program;
mod report;
mod splice;
mod tables;
mod template;

use std::collections::BTreeSet;

pub use self::report::{Action, Decision, Optimized, Reason};
use super::survey::Survey;
use super::{Error, Instrumentation, Profile};
use crate::edit::customs;
use crate::edit::indexed::Inner;

/// A deeper nest would gain nothing, and takes stack to build.
const MAX_INLINE_DEPTH: usize = 64;

/// One of the things that an [`Optimizer`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Pass {
    /// Tests an indirect call for its usual callees, and calls those directly.
    Devirtualize,
    /// Tests a `br_table` for its usual case first.
    Peel,
    /// Copies hot callees into their callers.
    Inline,
    /// Inlines only the quick way out of a callee, where that is the better bargain.
    EarlyExit,
    /// Follows constants and copies in changed functions, and skips the tests that they decide.
    CleanUp,
    /// Rewrites every hot function with the likely side of each branch first.
    Layout,
    /// Adds branch hints to changed functions.
    Hints,
}

impl Pass {
    /// Every pass, in the order in which they run.
    pub const ALL: &[Self] = &[
        Self::Devirtualize,
        Self::Peel,
        Self::Inline,
        Self::EarlyExit,
        Self::CleanUp,
        Self::Layout,
        Self::Hints,
    ];

    /// Its name on the command line, such as `early-exit`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Devirtualize => "devirtualize",
            Self::Peel => "peel",
            Self::Inline => "inline",
            Self::EarlyExit => "early-exit",
            Self::CleanUp => "clean-up",
            Self::Layout => "layout",
            Self::Hints => "hints",
        }
    }
}

/// Turns a module or component and its [`Profile`] into a faster one.
#[derive(Clone, Debug)]
pub struct Optimizer {
    min_total_calls: u64,
    min_ratio: f64,
    max_targets: usize,
    max_inline_depth: usize,
    max_growth: f64,
    emit_feedback_counters: bool,
    allow_table_exports: bool,
    fuel: Option<u32>,
    skipped: BTreeSet<Pass>,
}

impl Default for Optimizer {
    fn default() -> Self {
        Self {
            min_total_calls: 1000,
            min_ratio: 0.9,
            max_targets: 8,
            max_inline_depth: 8,
            max_growth: 0.1,
            emit_feedback_counters: false,
            allow_table_exports: false,
            fuel: None,
            skipped: BTreeSet::new(),
        }
    }
}

impl Optimizer {
    /// An optimizer with every [`Pass`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Leaves alone what ran less often than this. The default is 1000.
    pub fn min_total_calls(&mut self, calls: u64) -> &mut Self {
        self.min_total_calls = calls;
        self
    }

    /// The least share of an indirect call's runs that its guarded callees must have between
    /// them, from 0 to 1. The default is 0.9.
    pub fn min_ratio(&mut self, ratio: f64) -> Result<&mut Self, Error> {
        if !(0.0..=1.0).contains(&ratio) {
            return Err(Error::setting("the ratio must be from 0 to 1"));
        }
        self.min_ratio = ratio;
        Ok(self)
    }

    /// The most callees that one indirect call is tested for. The default is 8.
    pub fn max_targets(&mut self, targets: usize) -> &mut Self {
        self.max_targets = targets;
        self
    }

    /// How deeply inlined calls may nest, up to 64. The default is 8.
    pub fn max_inline_depth(&mut self, depth: usize) -> &mut Self {
        self.max_inline_depth = depth.min(MAX_INLINE_DEPTH);
        self
    }

    /// The share by which each module's code section may grow. The default is 0.1. Unless it is
    /// 0, a small module may always grow by 1 KiB.
    pub fn max_growth(&mut self, share: f64) -> Result<&mut Self, Error> {
        if !(share.is_finite() && share >= 0.0) {
            return Err(Error::setting("the growth must be a number, 0 or more"));
        }
        self.max_growth = share;
        Ok(self)
    }

    /// Counts right and wrong guesses at each guarded call, for
    /// [`FeedbackCounters`](super::FeedbackCounters). Only for a core module.
    pub fn emit_feedback_counters(&mut self, emit: bool) -> &mut Self {
        self.emit_feedback_counters = emit;
        self
    }

    /// Promises that nothing outside changes the entries that a module's own element segments put
    /// in a table that it exports. Without this, calls through such a table stay as they are.
    pub fn allow_table_exports(&mut self, allow: bool) -> &mut Self {
        self.allow_table_exports = allow;
        self
    }

    /// Stops after this many changes, to find by bisection which one is at fault.
    pub fn fuel(&mut self, fuel: Option<u32>) -> &mut Self {
        self.fuel = fuel;
        self
    }

    /// Leaves out a pass.
    pub fn skip(&mut self, pass: Pass) -> &mut Self {
        self.skipped.insert(pass);
        self
    }

    /// The bytes of [`Self::optimize_with_report`].
    pub fn optimize(&self, profile: &Profile, wasm: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(self.optimize_with_report(profile, wasm)?.wasm)
    }

    /// Optimizes each core module of `wasm`, which is the file that was instrumented.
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
        report.wasm = survey.rewrite(|module, out| {
            let input = input::Input::new(self, profile, &survey, module)?;
            match input.optimize(&mut fuel, &mut report) {
                Some(editor) => {
                    let stale = [Inner::Locals, Inner::Labels];
                    customs::write_module(editor, out, &stale, &mut report.dropped_sections)?;
                }
                None => out.push(&wasm[module.range.clone()]),
            }
            Ok(())
        })?;
        if !report.decisions.iter().any(Decision::is_change) {
            report.wasm = wasm.to_vec();
        }
        Ok(report)
    }

    fn runs(&self, pass: Pass) -> bool {
        !self.skipped.contains(&pass)
    }

    fn is_hot(&self, count: f64) -> bool {
        count > 0.0 && count >= self.min_total_calls as f64
    }
}
