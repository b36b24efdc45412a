//! Real programs, and the real readers of our files.

use std::process::Command;

use wasmheat::Profile;

use crate::support::{Sandbox, assert_share, built, finish, in_repository};

/// The guest options, module and arguments that run a program `scale` times as long as its least.
pub fn command_line(name: &str, scale: u32) -> Vec<String> {
    let scripts = format!("{}::/scripts", in_repository("guests/scripts"));
    let module = built(&format!("{name}.wasm"));
    let size = |least: u32| (least * scale).to_string();
    let words: &[&str] = match name {
        "sqlite" => &[&module, &size(3000)],
        "quickjs" => &["--dir", &scripts, &module, "/scripts/workload.js", &size(8)],
        "lua" => &[
            "--dir",
            &scripts,
            &module,
            "/scripts/workload.lua",
            &size(12),
        ],
        "cpython" => &[
            "--dir",
            &scripts,
            "--dir",
            &format!("{}::/python", built("cpython")),
            "--env",
            "PYTHONHOME=/python",
            "--env",
            "PYTHONDONTWRITEBYTECODE=1",
            &module,
            "/scripts/workload.py",
            &size(10),
        ],
        _ if name.ends_with("-component") => &["--invoke", &format!("run({})", size(10)), &module],
        _ => &[&module, &size(50)],
    };
    words.iter().map(|word| (*word).to_owned()).collect()
}

fn profile(sandbox: &Sandbox, name: &str) -> Profile {
    let finished = finish(sandbox.command(&["run"]).args(command_line(name, 20)));
    assert_eq!(finished.status, Some(0), "{}", finished.stderr);
    sandbox.profile()
}

#[test]
#[ignore = "needs guests/build"]
fn real_programs_have_whole_stacks_with_their_own_names_and_files() {
    for (name, function, file) in [
        ("sqlite", "sqlite3VdbeExec", "sqlite3.c"),
        ("quickjs", "main", "workload.js"),
        ("lua", "luaV_execute", "lvm.c"),
        ("cpython", "main", "workload.py"),
        ("cpython-3.12-component", "main", "workload.py"),
        ("json", "json::main", "json.rs"),
        ("markdown", "markdown::main", "markdown.rs"),
        (
            "shapes",
            "geometry::Polygon::area(double) const",
            "shapes.cpp",
        ),
        ("primes-zig", "primes.isPrime", "primes.zig"),
        ("primes-as", "primes/isPrime", "primes.ts"),
    ] {
        let profile = profile(&Sandbox::new(), name);
        assert_share(&profile, &[function], 0.2..=1.0);
        let has_file = |(_, at): (_, &wasmheat::profile::Function)| {
            at.name == function && at.file.ends_with(file)
        };
        assert!(
            profile.functions().any(has_file),
            "{function} is not in {file}"
        );
        for marker in [
            "[broken stack]",
            "[unregistered code]",
            "[host function]",
            "[lost]",
        ] {
            assert_share(&profile, &[marker], 0.0..=0.005);
        }
    }
}

#[test]
#[ignore = "needs guests/build"]
fn go_tool_pprof_reads_our_files() {
    let sandbox = Sandbox::new();
    let example = in_repository("examples/raytrace.wasm");
    sandbox.succeed(&["run", "--label", "tenant=acme", &example, "2000"]);
    let pprof = |arguments: &[&str]| {
        let mut go = Command::new(built("tools/go/bin/go"));
        go.args(["tool", "pprof"])
            .args(arguments)
            .arg(sandbox.path("wasmheat.pb.gz"));
        let finished = finish(go.current_dir(in_repository("")));
        assert_eq!((finished.status, finished.stderr.as_str()), (Some(0), ""));
        finished.stdout
    };
    let top = pprof(&["-top", "-sample_index=samples"]);
    assert!(
        top.contains(&format!("of {} total", sandbox.profile().total(0))),
        "{top}"
    );
    assert!(
        top.contains("distance_to (inline)") && top.contains("File: raytrace.wasm"),
        "{top}"
    );
    let listing = pprof(&["-list", "^nearest_hit$"]);
    let call = listing
        .lines()
        .find(|line| line.contains("float candidate = distance_to"))
        .unwrap();
    assert!(call.contains("ms"), "{listing}");
    assert!(pprof(&["-tags"]).contains("acme"));

    profile(&sandbox, "shapes");
    assert!(pprof(&["-top"]).contains("geometry::Polygon::area(double) const"));
}
