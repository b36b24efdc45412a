//! The benchmarks behind docs/performance.md. They print its tables.
//!
//! They need the programs of `guests/build`, a quiet machine, and `perf` for `accuracy`.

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
