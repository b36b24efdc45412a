//! The benchmarks behind docs/performance.md. They print its tables.
//!
//! `.ci/bench` installs what they need, and runs them.

#[cfg(target_os = "linux")]
mod linux;

#[cfg(target_os = "linux")]
fn main() -> anyhow::Result<()> {
    linux::main()
}

#[cfg(not(target_os = "linux"))]
fn main() -> anyhow::Result<()> {
    anyhow::bail!("the benchmarks need Linux")
}
