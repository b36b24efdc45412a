//! The command, as a user runs it. The ignored tests need the programs of `guests/build`.
// Helpers of the tests that only Linux runs are otherwise unused.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

mod advice;
mod budgets;
mod cases;
mod compare;
mod coverage;
mod endings;
mod exact;
mod filters;
mod gc;
mod guests;
mod heap;
mod languages;
#[cfg(target_os = "linux")]
mod limits;
#[cfg(target_os = "linux")]
mod listen;
#[cfg(target_os = "linux")]
mod manual;
mod namesakes;
mod optimized;
mod pgo;
mod planted;
mod plugins;
#[cfg(target_os = "linux")]
mod pulley;
#[cfg(unix)]
mod push;
mod real_programs;
#[cfg(target_os = "linux")]
mod record;
mod released;
mod reports;
mod scripts;
#[cfg(target_os = "linux")]
mod serve;
#[cfg(unix)]
mod service;
mod shell;
mod size;
mod standalone;
mod support;
mod symbols;
mod tasks;
mod top;
mod verdict;
mod wasmtime_options;
#[cfg(target_os = "linux")]
mod writing;
mod wzprof;
