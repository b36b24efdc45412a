//! The other optimizers, and the other engine.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use wasmheat_rewrite::pgo::Profile;

use super::workloads::{ENVIRONMENT, Workload, folders};
use crate::linux::node;
use crate::linux::programs::cache;

/// Winliner on its defaults, with our counts, which are better than its cheap strategy's.
pub fn winliner(profile: &Profile, wasm: &[u8]) -> Result<Vec<u8>> {
    let profile = serde_json::from_value(serde_json::to_value(profile)?)?;
    winliner::Optimizer::new().optimize(&profile, wasm)
}

/// `wasm-opt -O3`. Its results are kept, as it takes minutes.
pub fn wasm_opt(wasm: &[u8]) -> Result<Vec<u8>> {
    let mut hasher = DefaultHasher::new();
    wasm.hash(&mut hasher);
    let kept = cache().join(format!("pgo/wasm-opt-{:016x}.wasm", hasher.finish()));
    if !kept.exists() {
        let folder = tempfile::tempdir_in(cache())?;
        let (input, output) = (
            folder.path().join("in.wasm"),
            folder.path().join("out.wasm"),
        );
        std::fs::write(&input, wasm)?;
        let status = Command::new(cache().join("tools/binaryen/bin/wasm-opt"))
            .args([
                "--strip-dwarf",
                "-O3",
                "--enable-bulk-memory",
                "--enable-nontrapping-float-to-int",
            ])
            .args([&input, std::path::Path::new("-o"), &output])
            .status()
            .context("cannot run wasm-opt; run guests/pgo/build first")?;
        ensure!(status.success(), "wasm-opt failed");
        std::fs::rename(output, &kept)?;
    }
    Ok(std::fs::read(kept)?)
}

pub fn speed_ups_in_node(
    workload: &Workload,
    original: &[u8],
    variants: &[Vec<u8>],
    rounds: usize,
) -> Result<Vec<f64>> {
    let arguments = [workload.name]
        .into_iter()
        .chain(workload.held_out.split(' '));
    let wasi = node::Wasi {
        arguments: arguments.map(str::to_owned).collect(),
        environment: ENVIRONMENT.into(),
        folders: folders().into(),
    };
    let comparison = node::compare(&wasi, original, variants, rounds)?;
    Ok(comparison.ratios.into_iter().map(f64::recip).collect())
}
