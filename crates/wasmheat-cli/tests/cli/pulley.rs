//! `--engine pulley`, and `.data` files through each command.

use wasmheat::Profile;

use crate::reports::share_of;
use crate::support::{Sandbox, as_component, assert_share, built, case, in_repository};

const SPIN_THEN_EXIT: &str = r#"(module
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (memory (export "memory") 1)
  (func $spin (param $left i32)
    (loop $next (br_if $next (local.tee $left (i32.sub (local.get $left) (i32.const 1))))))
  (func $main (export "_start") (call $spin (i32.const 10000000)) (call $exit (i32.const 3))))"#;

#[test]
fn a_guest_that_exits_leaves_its_samples_and_no_other_file() {
    let sandbox = Sandbox::with("app.wat", SPIN_THEN_EXIT);
    let run = [
        "run", "--engine", "pulley", "-o", "a.pprof", "-o", "a.data", "app.wat",
    ];
    sandbox.fail(&run, 3, "wrote a.data");
    assert_eq!(sandbox.path("").read_dir().unwrap().count(), 3);

    let [stored, data] =
        ["a.pprof", "a.data"].map(|name| Profile::open(sandbox.path(name)).unwrap());
    assert_eq!(stored.total(0), data.total(0));
    assert_share(&stored, &["main", "spin"], 0.6..=1.0);
    assert_share(&data, &["spin"], 0.6..=1.0);

    let listing = |arguments: &[&str]| sandbox.succeed(&[&["annotate"], arguments].concat()).stdout;
    let bytecode = listing(&["a.pprof", "spin"]);
    assert!(bytecode.contains("; app.wat:5  (loop $next") && bytecode.contains("Pulley 48"));
    let in_loop = share_of(&bytecode, "xsub32") + share_of(&bytecode, "br_if");
    assert!(in_loop > 30.0, "{bytecode}");
    let wasm = listing(&["a.pprof", "spin", "--show", "wasm"]);
    assert_eq!(
        share_of(&wasm, "br_if $next"),
        share_of(&bytecode, "br_if32")
    );
    for profile in ["a.pprof", "a.data"] {
        assert!(listing(&[profile, "--pairs"]).contains("xsub32_u8 + "));
    }
}

#[test]
fn a_component_runs_on_pulley_and_exact_fuel_is_the_same_there() {
    let module = wat::parse_str(SPIN_THEN_EXIT.replace("i32.const 3", "i32.const 0")).unwrap();
    let sandbox = Sandbox::with("app.wasm", as_component(&module));
    sandbox.succeed(&["run", "--engine", "pulley", "app.wasm"]);
    assert_share(&sandbox.profile(), &["main", "spin"], 0.3..=1.0);

    let sandbox = Sandbox::with("app.wat", SPIN_THEN_EXIT.replace("10000000", "1000"));
    let fuel = |engine| {
        sandbox.fail(
            &["run", "-e", "fuel", "--engine", engine, "app.wat"],
            3,
            "wrote",
        );
        sandbox.profile().total(1)
    };
    assert_eq!(fuel("pulley"), fuel("cranelift"));
}

#[test]
fn a_data_file_is_refused_before_a_run_that_cannot_fill_it() {
    let sandbox = Sandbox::with("app.wat", SPIN_THEN_EXIT);
    sandbox.fail(
        &["run", "-o", "a.data", "app.wat"],
        1,
        "needs --engine pulley",
    );
    sandbox.fail(
        &[
            "run", "--engine", "pulley", "-e", "fuel", "-o", "a.data", "app.wat",
        ],
        1,
        "cpu or wall",
    );
}

#[test]
fn every_command_reads_a_file_of_wasmtime_even_if_it_is_cut_off() {
    let bytes = std::fs::read(case("fib31-pulley.data")).unwrap();
    let sandbox = Sandbox::with("whole", &bytes).and("cut", &bytes[..bytes.len() - 81]);
    assert!(
        sandbox
            .succeed(&["top", "whole"])
            .stdout
            .starts_with("samples: 448\n")
    );
    let opcodes = sandbox.succeed(&["annotate", "whole", "--opcodes"]).stdout;
    assert!(opcodes.contains("75   16.7%  push_frame_save"), "{opcodes}");
    sandbox.succeed(&["view", "whole", "--no-open", "-o", "a.html"]);
    assert!(
        std::fs::read_to_string(sandbox.path("a.html"))
            .unwrap()
            .contains("xadd32 x0, x1, x0")
    );

    assert!(
        sandbox
            .succeed(&["convert", "cut", "-o", "a.folded"])
            .stderr
            .contains("cut off")
    );
    assert_eq!(
        std::fs::read_to_string(sandbox.path("a.folded")).unwrap(),
        "fib 437\n"
    );
}

/// Without a version to go by, every function must pass for sound, and every sample for a start.
#[test]
#[ignore = "needs guests/build"]
fn real_bytecode_is_recognised_as_this_version() {
    let (sandbox, scripts) = (Sandbox::new(), in_repository("guests/scripts"));
    let mount = format!("{scripts}::/scripts");
    let outputs = [
        "run",
        "--engine",
        "pulley",
        "-o",
        "a.data",
        "-o",
        "wasmheat.pb.gz",
    ];
    let guest = [
        "--dir",
        &mount,
        &built("lua.wasm"),
        "/scripts/workload.lua",
        "1",
    ];
    sandbox.succeed(&[&outputs[..], &guest].concat());
    assert_share(&sandbox.profile(), &["luaV_execute"], 0.5..=1.0);
    let opcodes = sandbox
        .succeed(&["annotate", "a.data", "--opcodes", "--threshold", "0"])
        .stdout;
    assert!(
        opcodes.lines().count() > 20 && opcodes.contains("br_table32"),
        "{opcodes}"
    );
}
