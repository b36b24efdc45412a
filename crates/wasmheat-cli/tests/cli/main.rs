//! The command, as a user runs it. The ignored tests need the programs of `guests/build`.

mod cases;
mod compare;
mod endings;
mod exact;
mod guests;
mod heap;
mod languages;
#[cfg(target_os = "linux")]
mod listen;
mod pgo;
#[cfg(target_os = "linux")]
mod pulley;
#[cfg(unix)]
mod push;
mod real_programs;
mod reports;
#[cfg(target_os = "linux")]
mod serve;
#[cfg(unix)]
mod service;
mod support;
mod top;
mod wzprof;
