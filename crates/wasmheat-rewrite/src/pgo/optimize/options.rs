//! What the optimizer is to do.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::Error;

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
    /// Orders the blocks of changed functions by their counts. For fuel, it does so in every hot
    /// function.
    Layout,
    /// Adds branch hints to every hot function.
    Hints,
    /// Turns the jumps of a state machine, such as every Go function is, into plain branches. It
    /// needs no counts.
    Thread,
    /// Copies a function for while a global that it keeps testing is 0, as Asyncify's state is.
    Specialize,
    /// Does a short `memory.copy` or `memory.fill` with loads and stores.
    Bulk,
}

/// What an [`Optimizer`] makes less of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Objective {
    /// The time that the code takes, once it is compiled.
    #[default]
    Speed,
    /// The fuel that it burns, at Wasmtime's default costs.
    Fuel,
}

impl Pass {
    /// Every pass, in the order in which they run.
    pub const ALL: &[Self] = &[
        Self::Thread,
        Self::Devirtualize,
        Self::Peel,
        Self::Specialize,
        Self::Bulk,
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
            Self::Thread => "thread",
            Self::Specialize => "specialize",
            Self::Bulk => "bulk",
        }
    }
}

/// Turns a module or component and its [`Profile`](crate::pgo::Profile) into a faster one.
#[derive(Clone, Debug)]
pub struct Optimizer {
    pub(super) objective: Objective,
    min_total_calls: u64,
    pub(super) min_ratio: f64,
    pub(super) max_targets: usize,
    pub(super) max_inline_depth: usize,
    pub(super) max_growth: f64,
    pub(super) emit_feedback_counters: bool,
    pub(super) allow_table_exports: bool,
    pub(super) fuel: Option<u32>,
    pub(super) path: Option<PathBuf>,
    pub(super) source_map_url: Option<String>,
    skipped: BTreeSet<Pass>,
}

impl Default for Optimizer {
    fn default() -> Self {
        Self {
            objective: Objective::default(),
            min_total_calls: 1000,
            min_ratio: 0.9,
            max_targets: 8,
            max_inline_depth: 8,
            max_growth: 0.1,
            emit_feedback_counters: false,
            allow_table_exports: false,
            fuel: None,
            path: None,
            source_map_url: None,
            skipped: BTreeSet::new(),
        }
    }
}

impl Optimizer {
    /// An optimizer with every [`Pass`].
    pub fn new() -> Self {
        Self::default()
    }

    /// What to make less of. The default is time.
    pub fn objective(&mut self, objective: Objective) -> &mut Self {
        self.objective = objective;
        self
    }

    /// Where the module was read from, so that its source map and its split DWARF can be found.
    pub fn path(&mut self, path: &Path) -> &mut Self {
        self.path = Some(path.to_owned());
        self
    }

    /// Where the new module is to look for its source map, if the original's is a file. Without
    /// this, it holds the map itself.
    pub fn source_map_url(&mut self, url: &str) -> &mut Self {
        self.source_map_url = Some(url.to_owned());
        self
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
    /// [`FeedbackCounters`](crate::pgo::FeedbackCounters). Only for a core module.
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

    pub(super) fn runs(&self, pass: Pass) -> bool {
        // A test takes more fuel than the call or the `br_table` that it saves.
        let adds_tests = matches!(pass, Pass::Devirtualize | Pass::Peel | Pass::EarlyExit);
        !(self.skipped.contains(&pass) || adds_tests && self.objective == Objective::Fuel)
    }

    pub(super) fn is_hot(&self, count: f64) -> bool {
        count > 0.0 && count >= self.min_total_calls as f64
    }
}
