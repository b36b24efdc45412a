//! Inputs that are too large, under a cap on memory.

use wasmheat_rewrite::standalone::abi::{END, MAGIC, checksum};

use crate::support::Sandbox;

const TAKES_LISTS: &str = r#"(component
  (core module $m (memory (export "memory") 1)
    (func (export "realloc") (param i32 i32 i32 i32) (result i32) i32.const 0)
    (func (export "take") (param i32 i32)))
  (core instance $i (instantiate $m))
  (func (export "bytes") (param "all" (list u8))
    (canon lift (core func $i "take") (memory (core memory $i "memory")) (realloc (core func $i "realloc"))))
  (func (export "numbers") (param "all" (list u32))
    (canon lift (core func $i "take") (memory (core memory $i "memory")) (realloc (core func $i "realloc")))))"#;

#[test]
fn an_endless_or_huge_input_is_refused_under_a_cap_on_memory() {
    let sandbox = Sandbox::with("huge.wasm", b"\0asm\x01\0\0\0")
        .and("long.wasm", b"\0asm\x01\0\0\0\x01\xff\xff\xff\xff\x0f");
    // One type section, of 800,002 bytes: an instance type in an instance type, and so on.
    let nested = [
        &b"\0asm\x0d\0\x01\0\x07\x82\xea\x30\x01"[..],
        &b"\x42\x01\x01".repeat(266_666),
        b"\x42\x00\x00",
    ];
    let sandbox = sandbox.and("nested.wasm", nested.concat());
    let huge = std::fs::File::options()
        .write(true)
        .open(sandbox.path("huge.wasm"));
    huge.unwrap().set_len(4 << 30).unwrap();
    for (command, cause) in [
        ("wasmheat run /dev/zero", "not WebAssembly"),
        ("yes | wasmheat run /dev/stdin", "too large"),
        ("wasmheat run huge.wasm", "too large"),
        ("wasmheat run long.wasm", "cannot use long.wasm"),
        ("wasmheat run nested.wasm", "100 levels of component types"),
        ("wasmheat pgo counters /dev/zero", "not WebAssembly"),
        ("wasmheat pgo merge /dev/zero", "not a JSON profile"),
        ("wasmheat pgo merge huge.wasm", "huge.wasm"),
        ("wasmheat top /dev/zero", "/dev/zero"),
    ] {
        let finished = sandbox.shell(&format!("ulimit -v 1000000; {command}"));
        assert_eq!(finished.status, Some(1), "{command}: {}", finished.stderr);
        assert!(
            finished.stderr.contains(cause) && !finished.stderr.contains("memory"),
            "{command}: {}",
            finished.stderr
        );
    }
}

#[test]
fn an_input_that_would_grow_past_the_cap_gets_an_error() {
    let zeros = 90_000_000 << 32;
    let sum = checksum(checksum(MAGIC, zeros), END) | 1;
    let ones = "1,".repeat(2_500_000);
    let node = r#"{"id":1,"callFrame":{"functionName":"f"}}"#;
    let samples = format!(
        r#"{{"nodes":[{node}],"startTime":0,"endTime":9,"samples":[{ones}1],"timeDeltas":[{ones}1]}}"#
    );
    let sandbox = Sandbox::with("lists.wat", TAKES_LISTS)
        .and("empty.wat", "(module)")
        .and(
            "zeros.dump",
            [MAGIC, zeros, END, sum].map(u64::to_le_bytes).concat(),
        )
        .and(
            "long.log",
            format!("wasmheat-dump: {}", "1 ".repeat(17_000_000)),
        )
        .and("long.cpuprofile", samples)
        .and("long.json", format!("{{{}}}", " ".repeat(40_000_000)))
        .and("long.wave", format!("[{ones}]"));
    for command in [
        "resolve zeros.dump --module empty.wat",
        "resolve long.log --module empty.wat",
        "top long.cpuprofile",
        "pgo merge long.json",
        "run -e none --invoke 'numbers(@long.wave)' lists.wat",
        "run -e none --invoke 'bytes(@long.json)' lists.wat",
    ] {
        // Each thread's stack counts towards the cap.
        let capped = format!(
            "ulimit -d 250000; RAYON_NUM_THREADS=2 TOKIO_WORKER_THREADS=2 wasmheat {command}"
        );
        let finished = sandbox.shell(&capped);
        assert_eq!(finished.status, Some(1), "{command}: {}", finished.stderr);
        assert!(
            finished.stderr.contains("not enough memory"),
            "{command}: {}",
            finished.stderr
        );
    }
}

#[test]
fn a_wrong_value_in_a_file_is_reported_with_its_line() {
    let sandbox = Sandbox::with("lists.wat", TAKES_LISTS).and("wrong.wave", "[\n1,\n\"two\"\n]");
    let words = ["run", "--invoke", "numbers(@wrong.wave)", "lists.wat"];
    sandbox.fail(&words, 1, "wrong.wave, at line 3, does not hold");
}
