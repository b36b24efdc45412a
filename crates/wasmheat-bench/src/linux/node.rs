//! Timing WASI programs on V8.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::paired::Comparison;
use super::programs::root;

/// What a program is given.
pub struct Wasi {
    pub arguments: Vec<String>,
    pub environment: BTreeMap<&'static str, &'static str>,
    /// By the guest's path.
    pub folders: BTreeMap<&'static str, PathBuf>,
}

/// All is compiled beforehand by V8's optimizing tier, as it would be in a long run.
pub fn compare(
    wasi: &Wasi,
    original: &[u8],
    variants: &[Vec<u8>],
    rounds: usize,
) -> Result<Comparison> {
    let (folder, mut files) = (tempfile::tempdir()?, Vec::new());
    for wasm in std::iter::once(original).chain(variants.iter().map(Vec::as_slice)) {
        let file = folder.path().join(format!("{}.wasm", files.len()));
        std::fs::write(&file, wasm)?;
        files.push(file);
    }
    let job = json!({
        "files": files,
        "args": wasi.arguments,
        "env": wasi.environment,
        "preopens": wasi.folders,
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
        wasi.arguments[0],
        node.status
    );
    Ok(Comparison::of(&serde_json::from_slice::<Vec<_>>(
        &node.stdout,
    )?))
}
