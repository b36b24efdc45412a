//! The other optimizers, and the other engine.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use wasmheat_rewrite::pgo::Profile;

use super::workloads::{ENVIRONMENT, Workload, folders};
use crate::linux::paired::median;
use crate::linux::programs::{cache, root};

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

/// All is compiled beforehand by V8's optimizing tier, as it would be in a long run.
pub fn speed_ups_in_node(
    workload: &Workload,
    original: &[u8],
    variants: &[Vec<u8>],
    rounds: usize,
) -> Result<Vec<f64>> {
    let (folder, mut files) = (tempfile::tempdir()?, Vec::new());
    for wasm in std::iter::once(original).chain(variants.iter().map(Vec::as_slice)) {
        let file = folder.path().join(format!("{}.wasm", files.len()));
        std::fs::write(&file, wasm)?;
        files.push(file);
    }
    let job = json!({
        "files": files,
        "args": Vec::from_iter([workload.name].into_iter().chain(workload.held_out.split(' '))),
        "env": BTreeMap::from(ENVIRONMENT),
        "preopens": BTreeMap::from(folders()),
        "output": folder.path().join("stdout"),
        "rounds": rounds,
    });
    let node = Command::new("node")
        .args(["--no-warnings", "--no-liftoff"])
        .arg(root().join("guests/pgo/time.mjs"))
        .arg(job.to_string())
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run node")?;
    ensure!(
        node.status.success(),
        "{} failed in Node: {}",
        workload.name,
        node.status
    );
    let times: Vec<Vec<f64>> = serde_json::from_slice(&node.stdout)?;
    let speed_up = |variant: &Vec<f64>| {
        median(
            times[0]
                .iter()
                .zip(variant)
                .map(|(base, time)| base / time)
                .collect(),
        )
    };
    Ok(times[1..].iter().map(speed_up).collect())
}
