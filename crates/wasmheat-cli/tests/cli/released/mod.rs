//! What a release has offered and stored must go on working. `.ci/released` writes each one's folder.

use std::collections::BTreeSet;

use serde_json::Value;
use wasmheat::Profile;

use crate::support::{Sandbox, in_repository};

/// It only has to compile.
#[allow(dead_code, unused_imports, unused_variables, clippy::all)]
mod api_of_b26a151 {
    include!("b26a151/api.rs");
}

const RELEASE: &str = "b26a151";

fn stored(name: &str) -> String {
    in_repository(&format!(
        "crates/wasmheat-cli/tests/cli/released/{RELEASE}/{name}"
    ))
}

fn text(path: impl AsRef<std::path::Path>) -> String {
    std::fs::read_to_string(path).unwrap()
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn a_profile_of_each_event_has_the_stacks_that_the_release_read_in_it() {
    let sandbox = Sandbox::new();
    for event in ["cpu", "wall", "fuel", "calls", "heap"] {
        let profile = stored(&format!("{event}.pb.gz"));
        sandbox.succeed(&["convert", &profile, "-o", "now.folded", "-o", "now.html"]);
        let [now, then] = [
            text(sandbox.path("now.folded")),
            text(stored(&format!("{event}.folded"))),
        ];
        assert_eq!(
            BTreeSet::from_iter(now.lines()),
            BTreeSet::from_iter(then.lines()),
            "{event}"
        );
    }
}

#[test]
fn a_stored_profile_keeps_its_machine_code_and_its_columns() {
    let listing = Sandbox::new().succeed(&["annotate", "--show=machine", &stored("cpu.pb.gz")]);
    assert!(listing.stdout.contains("mulss"), "{}", listing.stdout);

    // Each of 500 requests leaks 96 bytes, and each of 64 users has 8.
    let heap = Profile::open(stored("heap.pb.gz")).unwrap();
    let in_use = heap.sample_type("inuse_space").unwrap();
    assert_eq!(
        crate::support::under(&heap, in_use, &["log_in"]),
        500 * 96 + 64 * 8
    );
}

#[test]
fn stored_fuel_is_what_the_same_run_burns_today() {
    let module = std::fs::read(in_repository("examples/raytrace.wasm")).unwrap();
    let sandbox = Sandbox::with("raytrace.wasm", module);
    sandbox.succeed(&["run", "-e", "fuel", "raytrace.wasm", "1000"]);
    let then = Profile::open(stored("fuel.pb.gz")).unwrap();
    assert_eq!(sandbox.profile().total(1), then.total(1));

    let top = sandbox.succeed(&["top", "--json", "-n", "0", &stored("fuel.pb.gz")]);
    assert_eq!(json(&top.stdout), json(&text(stored("top.json"))));
}

#[test]
fn the_optimizer_takes_the_stored_profile_modules_and_counters() {
    let (sandbox, original) = (Sandbox::new(), in_repository("examples/dispatch.wat"));
    let optimize = ["pgo", "optimize", "-o", "fast.wasm", "--profile"];
    let report = sandbox.succeed(&[&optimize[..], &[&stored("pgo.json"), &original]].concat());
    assert!(
        report.stderr.contains("devirtualized 2"),
        "{}",
        report.stderr
    );

    let pgo = |words: &[&str]| json(&sandbox.succeed(&[&["pgo"], words].concat()).stdout);
    let expected = json(&text(stored("pgo.json")));
    assert_eq!(pgo(&["profile", &stored("counters.wasm")]), expected);
    for strategy in ["three-globals", "host-calls"] {
        let profile = pgo(&["profile", &stored(&format!("{strategy}.wasm"))]);
        assert_eq!(profile["call_sites"]["0"]["total_call_count"], 1_000_000);
    }

    let counters = stored("feedback.json");
    assert_eq!(
        pgo(&["counters", &stored("feedback.wasm")]),
        json(&text(&counters))
    );
    assert_eq!(
        pgo(&["counters", &counters, &counters])["total_correct"],
        2_000_000
    );
}

#[test]
fn each_command_has_the_options_that_it_had() {
    for line in text(stored("options.txt")).lines() {
        let (command, options) = line.split_once(':').unwrap();
        let words = Vec::from_iter(command.split(' ').chain(["--help"]));
        let help = Sandbox::new().succeed(&words).stdout;
        let heads = help.lines().map(str::trim_start);
        let heads = heads.filter(|line| line.starts_with('-'));
        let known = BTreeSet::from_iter(heads.flat_map(|line| line.split([' ', ',']).take(3)));
        let lost = Vec::from_iter(options.split_whitespace().filter(|it| !known.contains(it)));
        assert!(lost.is_empty(), "{command} has lost {lost:?}");
    }
}

#[test]
#[cfg(unix)]
fn the_command_lines_of_its_manual_work() {
    let examples = in_repository("examples");
    let finished = Sandbox::new().shell(&format!(
        "set -ex
        cp '{examples}'/* . && cp raytrace.wasm app.wasm
        wasmheat run --dir . app.wasm 100
        wasmheat top --by line
        wasmheat annotate
        wasmheat view --no-open -o report.html
        wasmheat run -e cpu,heap --heap-rate 512KiB --sampler epoch --label a=b leak.wasm
        wasmheat run -e calls --sample 1/19 --skip 'random_*' --no-host-time app.wasm 5
        wasmheat run -q -e fuel --fixed-clock --seed 1 -o base.pb.gz -o base.folded app.wasm 5
        wasmheat merge base.pb.gz base.pb.gz -o twice.pb.gz
        wasmheat diff twice.pb.gz base.pb.gz --fail-above 2% --markdown --by line -o diff.html
        wasmheat top base.pb.gz --tree --focus shade --sample-type calls
        wasmheat convert base.pb.gz -o a.svg -o a.speedscope.json -o a.json -o a.callgrind
        wasmheat -sample 1 -memprofile mem.pprof leak.wasm
        wasmheat pgo profile app.wasm -o profile.json -- 5
        wasmheat pgo merge profile.json profile.json -o sum.json
        wasmheat pgo optimize --profile sum.json app.wasm -o fast.wasm
        wasmheat completions bash"
    ));
    assert_eq!(finished.status, Some(0), "{}", finished.stderr);
}
