//! Profile-guided optimization of a finished module or component.
//!
//! An [`Instrumenter`] adds counters. After a run, [`Instrumentation`] turns them into a
//! [`Profile`], from which an [`Optimizer`] makes a faster file that behaves the same.
//!
//! ```
//! use wasmheat_rewrite::pgo::{Action, Optimizer, ProfileBuilder};
//!
//! let wasm = wat::parse_str(
//!     r#"(module
//!          (table funcref (elem $answer))
//!          (func $answer (result i32) (i32.const 42))
//!          (func (export "run") (param i32) (result i32)
//!            (call_indirect (result i32) (local.get 0))))"#,
//! )?;
//! let mut profile = ProfileBuilder::new();
//! (0..5000).for_each(|_| profile.add_indirect_call(0, 0));
//!
//! let optimized = Optimizer::new().optimize_with_report(&profile.build(), &wasm)?;
//! assert!(optimized.decisions.iter().any(|decision| decision.action == Action::Inlined));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Profiles, feedback counters and two of the [`Strategy`] values are those of the winliner crate.

mod feedback;
mod graph;
mod instrument;
mod optimize;
mod profile;
mod survey;

pub use self::feedback::{FeedbackCounter, FeedbackCounters};
pub use self::instrument::{Instrumentation, Instrumented, Instrumenter, Storage, Strategy};
pub use self::optimize::{Action, Decision, Objective, Optimized, Optimizer, Pass, Reason};
pub use self::profile::{Profile, ProfileBuilder};
pub use crate::Error;
