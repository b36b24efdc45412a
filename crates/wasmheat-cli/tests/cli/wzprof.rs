//! wzprof's command lines.

use wasmheat::Profile;

use crate::support::{Sandbox, under};

const GUEST: &str = r#"(module
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (import "wasi_snapshot_preview1" "path_create_directory" (func $mkdir (param i32 i32 i32) (result i32)))
  (memory (export "memory") 1) (data (i32.const 8) "made")
  (func $malloc (param i32) (result i32) (i32.const 16))
  (func $free (param i32))
  (func $work (call $free (call $malloc (i32.const 10))) (drop (call $malloc (i32.const 32))))
  (func $main (export "_start")
    (call $work)
    (drop (call $mkdir (i32.const 3) (i32.const 8) (i32.const 4)))
    (call $exit (i32.const 3))))"#;

fn sandbox() -> Sandbox {
    Sandbox::with("app.wasm", wat::parse_str(GUEST).unwrap())
}

#[track_caller]
fn run(sandbox: &Sandbox, line: &str) -> String {
    let finished = sandbox.run(&Vec::from_iter(line.split(' ')));
    assert_eq!(finished.status, Some(3), "{}", finished.stderr);
    assert!(!sandbox.path("wasmheat.pb.gz").exists());
    finished.stderr
}

fn open(sandbox: &Sandbox, name: &str) -> (Profile, String) {
    let profile = Profile::open(sandbox.path(name)).unwrap();
    let types = Vec::from_iter(profile.sample_types().iter().map(ToString::to_string));
    (profile, types.join(" "))
}

#[test]
fn a_memory_profile_has_wzprof_s_sample_types() {
    let sandbox = sandbox();
    assert_eq!(
        run(&sandbox, "-sample 1 -memprofile mem app.wasm -sample"),
        ""
    );
    let (profile, types) = open(&sandbox, "mem");
    assert_eq!(types, "alloc_objects/count alloc_space/bytes");
    assert_eq!(under(&profile, 1, &["main", "work"]), 42);

    run(
        &sandbox,
        "--sample=1 --inuse -cpuprofile=cpu --memprofile mem -- app.wasm",
    );
    let (profile, types) = open(&sandbox, "mem");
    assert_eq!(
        types,
        "alloc_objects/count alloc_space/bytes inuse_objects/count inuse_space/bytes"
    );
    assert_eq!(profile.total(3), 32);
    assert_eq!(open(&sandbox, "cpu").1, "samples/count cpu/nanoseconds");
}

#[test]
fn a_cpu_profile_counts_calls_and_has_the_host_only_with_iowait() {
    let sandbox = sandbox();
    for (flag, host_calls) in [("-iowait", 1), ("-iowait=false", 0)] {
        run(
            &sandbox,
            &format!("-sample 1 {flag} -cpuprofile cpu.out app.wasm"),
        );
        let (profile, types) = open(&sandbox, "cpu.out");
        assert_eq!(types, "samples/count cpu/nanoseconds");
        assert_eq!(under(&profile, 0, &["work", "malloc"]), 2);
        assert_eq!(under(&profile, 0, &["path_create_directory"]), host_calls);
    }
}

#[test]
fn mounts_can_be_read_only() {
    let sandbox = sandbox();
    run(&sandbox, "-mount .:/:ro,.:/other:ro app.wasm");
    assert!(!sandbox.path("made").exists());
    run(&sandbox, "-mount .:/ app.wasm");
    assert!(sandbox.path("made").exists());
}

#[test]
fn other_flags_work_or_say_why_not() {
    let sandbox = sandbox();
    run(&sandbox, "app.wasm");
    assert!(run(&sandbox, "-host app.wasm").contains("-host has no counterpart"));
    assert!(
        run(&sandbox, "-verbose -pprof-addr :0 app.wasm")
            .contains("profiles are at http://127.0.0.1:")
    );
    assert!(
        sandbox
            .succeed(&["-version"])
            .stdout
            .starts_with("wasmheat 0.")
    );
    sandbox.fail(&["-sample", "1", "-bogus", "app.wasm"], 1, "no flag -bogus");
    sandbox.fail(&["-sample", "x", "app.wasm"], 1, "ratio from 0 to 1");
    sandbox.fail(&["-mount", "here", "app.wasm"], 1, "HOST:GUEST");
    sandbox.fail(&["-inuse"], 1, "no module");
    sandbox.fail(&["-memprofile", "app.wasm", "app.wasm"], 1, "is an input");
    sandbox.fail(
        &["-memprofile", "missing/mem", "app.wasm"],
        1,
        "cannot write",
    );
}
