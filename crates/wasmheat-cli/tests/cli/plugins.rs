//! Calling a guest as its host would: again and again, with files, stubs and other guests.

use crate::support::{Finished, Sandbox, as_component, built, under};

const PLUGIN: &str = r#"(module
  (import "env" "rate" (func $rate (result i32 f32)))
  (memory (export "memory") 4)
  (global $calls (mut i32) (i32.const 0))
  (global $next (mut i32) (i32.const 16))
  (func $spin (param i32) (loop (br_if 0 (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))))
  (func $initialize (export "_initialize") (call $spin (i32.const 7000)))
  (func $load (export "load") (param i32) (call $spin (i32.const 9000)) (global.set $calls (local.get 0)))
  (func $next (export "next") (result i32)
    (call $spin (i32.const 100))
    (global.set $calls (i32.add (global.get $calls) (i32.const 1)))
    (global.get $calls))
  (func $scaled (export "scaled") (result i32 f32) (call $rate))
  (func $take (export "alloc") (param i32) (result i32)
    (select (global.get $next) (i32.const 0) (i32.lt_u (global.get $next) (i32.const 100000)))
    (global.set $next (i32.add (global.get $next) (local.get 0))))
  (func $give (export "dealloc") (param i32 i32) (global.set $next (i32.sub (global.get $next) (local.get 1))))
  (func $sum (export "sum") (param $sum i32) (param $at i32) (param $left i32) (result i32)
    (block (loop
      (br_if 1 (i32.eqz (local.get $left)))
      (local.set $left (i32.sub (local.get $left) (i32.const 1)))
      (local.set $sum (i32.add (local.get $sum) (i32.load8_u (i32.add (local.get $at) (local.get $left)))))
      (br 0)))
    (local.get $sum)))"#;

/// It copies up to 100 bytes from stdin to stdout.
const ECHO: &str = r#"(module
  (import "wasi_snapshot_preview1" "fd_read" (func $read (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
  (memory (export "memory") 1)
  (func $echo (export "echo")
    (i64.store (i32.const 0) (i64.const 0x64_0000_0010))
    (drop (call $read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 4)))
    (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8))))
  (func (export "_start") (call $echo) (call $exit (i32.const 0))))"#;

fn plugin() -> Sandbox {
    Sandbox::with("app.wat", PLUGIN).and("big.bin", vec![2; 195_000])
}

impl Sandbox {
    /// `options` are parted by `|`.
    fn call(&self, options: &str) -> Finished {
        self.run(&Vec::from_iter(
            ["run"].into_iter().chain(options.split('|')),
        ))
    }

    #[track_caller]
    fn prints(&self, options: &str, expected: &str) -> String {
        let finished = self.call(options);
        assert_eq!(
            (finished.status, &*finished.stdout),
            (Some(0), expected),
            "{}",
            finished.stderr
        );
        finished.stderr
    }

    #[track_caller]
    fn refuses(&self, options: &str, cause: &str) {
        let finished = self.call(options);
        assert!(
            finished.status == Some(1) && finished.stderr.contains(cause),
            "{}",
            finished.stderr
        );
    }
}

#[test]
fn repeats_count_one_call_and_leave_set_up_out() {
    // An entry, a call with its argument, the loop with its entry, and five instructions.
    const NEXT: i64 = 1 + 2 + (1 + 5 * 100) + 5;
    let sandbox = plugin();
    let fuel = "-e|fuel|--stub-imports";
    let said = sandbox.prints(
        &format!("{fuel}|--invoke|next|--repeat|1000|app.wat"),
        "1\n",
    );
    assert!(
        said.contains(&format!("one call: {NEXT} fuel, as the mean of 1,000")),
        "{said}"
    );
    assert_eq!(sandbox.profile().total(1), 1000 * NEXT);

    sandbox.prints(
        &format!("{fuel}|--setup|load(40)|--invoke|next|--invoke|next()|--expect|42|app.wat"),
        "41\n42\n",
    );
    assert_eq!(sandbox.profile().total(1), 2 * NEXT);

    sandbox.prints(&format!("{fuel}|--invoke|next|app.wat"), "1\n");
    let cold = sandbox.profile().total(1);
    assert!(cold > NEXT + 35_000);
    sandbox.prints(
        &format!("{fuel}|--invoke|next|--repeat|3|--fresh|--expect|1|app.wat"),
        "1\n",
    );
    assert_eq!(sandbox.profile().total(1), 3 * cold);
    sandbox.refuses(
        "--stub-imports|--invoke|next|--repeat|3|--expect|1|app.wat",
        "`next` returned 2, where 1 was",
    );
}

#[test]
fn a_short_call_is_sampled_by_repeating_it_for_a_time() {
    let sandbox = plugin();
    sandbox.prints(
        "--stub-imports|--invoke|sum(0, @big.bin)|--free-with|dealloc|--repeat|2s|app.wat",
        "390000\n",
    );
    let profile = sandbox.profile();
    assert!(profile.duration.as_secs() >= 2 && under(&profile, 0, &["sum"]) > 20);
    assert_eq!(under(&profile, 0, &["initialize"]), 0);
}

#[test]
fn arguments_that_are_never_freed_get_a_warning() {
    let module = r#"(module (memory (export "memory") 1) (global $top (mut i32) (i32.const 16))
      (func (export "alloc") (param i32) (result i32)
        (if (i32.gt_u (i32.add (global.get $top) (local.get 0)) (i32.shl (memory.size) (i32.const 16)))
          (then (drop (memory.grow (i32.const 16)))))
        (global.get $top) (global.set $top (i32.add (global.get $top) (local.get 0))))
      (func (export "frees") (param i32 i32) (global.set $top (local.get 0)))
      (func (export "keeps") (param i32 i32)))"#;
    let sandbox = Sandbox::with("app.wat", module).and("big.bin", vec![0; 1_000_000]);
    for (options, is_kept) in [
        ("keeps(@big.bin)", true),
        ("keeps(@big.bin)|--fresh", false),
        ("keeps(@big.bin)|--free-with|frees", false),
        ("frees(@big.bin)", false),
    ] {
        let said = sandbox.prints(&format!("--repeat|30|--invoke|{options}|app.wat"), "");
        assert_eq!(
            said.contains("give --free-with"),
            is_kept,
            "{options}: {said}"
        );
    }
    let sandbox = sandbox.and(
        "app.wat",
        module.replace(r#""memory") 1)"#, r#""memory") 1000)"#),
    );
    let said = sandbox.prints("--repeat|30|--invoke|frees(@big.bin)|app.wat", "");
    assert!(!said.contains("give --free-with"), "{said}");
}

#[cfg(unix)]
#[test]
fn each_repeat_has_the_same_stdin() {
    let sandbox = Sandbox::with("echo.wat", ECHO)
        .and("echo.wasm", as_component(&wat::parse_str(ECHO).unwrap()));
    for options in [
        "echo.wat",
        "echo.wasm",
        "--invoke echo echo.wat",
        "--invoke echo --fresh echo.wat",
    ] {
        let finished = sandbox.shell(&format!(
            "printf ab | wasmheat run -q -e fuel --repeat 3 {options}"
        ));
        assert_eq!(
            (&*finished.stdout, &*finished.stderr),
            ("ababab", ""),
            "{options}"
        );
    }
}

#[test]
fn bytes_go_through_the_module_s_allocator() {
    let sandbox = plugin();
    sandbox.prints("--stub-imports|--invoke|sum|app.wat|5|@big.bin", "390005\n");
    sandbox.prints(
        r#"--stub-imports|--invoke|sum(0, "a,\")")|app.wat"#,
        "216\n",
    );
    for (options, cause) in [
        ("--invoke|sum(0, @big.bin)|--repeat|2", "give --free-with"),
        ("--invoke|sum(0, @gone)", "cannot read gone"),
        ("--invoke|sum(0, 1, @big.bin)", "one parameter left"),
        (
            "--invoke|sum(0, @big.bin)|--allocate-with|next",
            "`next` is no allocator",
        ),
        ("--invoke|sum(0", "never closed"),
        (
            "--invoke|next|--expect|one",
            "`one` is not a value of type i32",
        ),
        (
            "--invoke|next|--extism-config|a=b",
            "is for Extism's plugins",
        ),
    ] {
        sandbox.refuses(&format!("--stub-imports|{options}|app.wat"), cause);
    }
    let sandbox = sandbox.and("a.folded", "a 1");
    sandbox.refuses(
        "--stub-imports|--invoke|sum(0, @a.folded)|-o|a.folded|app.wat",
        "is an input",
    );
}

#[test]
fn a_stub_can_be_given_its_result() {
    let sandbox = plugin();
    for name in ["rate", "env.rate"] {
        let said = sandbox.prints(
            &format!("-q|-e|fuel|--stub|{name}=7, 0.5|--invoke|scaled|app.wat"),
            "7\n0.5\n",
        );
        assert_eq!(said, "");
    }
    sandbox.refuses(
        "--stub|rat=7|--invoke|scaled|app.wat",
        "imports no function `rat`",
    );
    sandbox.refuses("--stub|rate=7|--invoke|scaled|app.wat", "has 2 results");
}

#[test]
fn a_shim_reaches_the_memory_of_the_module_that_imports_it() {
    let main = r#"(module (import "env" "fill" (func $fill (param i32))) (memory (export "memory") 1)
      (func $main (export "go") (result i32) (call $fill (i32.const 64)) (i32.load (i32.const 64))))"#;
    let shim = r#"(module (import "env" "memory" (memory 1))
      (func $store (export "fill") (param i32) (i32.store (local.get 0) (i32.const 77))))"#;
    let sandbox = Sandbox::with("app.wat", main).and("shim.wat", shim);
    sandbox.prints(
        "-e|fuel|--preload|env=shim.wat|--invoke|go|--repeat|2|--fresh|app.wat",
        "77\n",
    );
    assert_eq!(
        under(&sandbox.profile(), 1, &["main", "fill", "store"]),
        2 * 4
    );
}

fn shop() -> Sandbox {
    let component = |name| as_component(&std::fs::read(built(name)).unwrap());
    let items = r#"[{name: "tea", price: 3}, {name: "rye", price: 4}]"#;
    (Sandbox::with("shop.wasm", component("plugin-shop.wasm"))
        .and("store.wasm", component("plugin-store.wasm")))
    .and("items.wave", items)
}

#[test]
#[ignore = "needs guests/build"]
fn a_component_s_imports_come_from_another_with_their_resources() {
    let sandbox = shop();
    for event in ["cpu", "heap", "calls", "fuel"] {
        let call = "--invoke|order(@items.wave, 2)|--expect|ok((7, 2, 0))|--repeat|5";
        sandbox.prints(
            &format!("-e|{event}|--preload|store.wasm|{call}|shop.wasm"),
            "ok((7, 2, 0))\n",
        );
    }
    let profile = sandbox.profile();
    let in_both = |names: Vec<&str>| {
        ["Guest>::order", "GuestShelf>::worth"].map(|end| names.iter().any(|it| it.ends_with(end)))
    };
    assert!(
        profile
            .samples()
            .any(|it| in_both(profile.stack_names(it.stack)) == [true; 2])
    );

    let failing = "--preload|store.wasm|--invoke|order(@items.wave, 1)";
    let said = sandbox.prints(
        &format!("{failing}|shop.wasm"),
        "err(\"no room for rye\")\n",
    );
    assert!(
        said.contains("`order` returned an error: err(\"no room for rye\")"),
        "{said}"
    );
    sandbox.refuses(
        &format!("{failing}|--expect|ok((7, 2, 0))|shop.wasm"),
        "returned err(",
    );
    sandbox.refuses("--invoke|order([], 1)|shop.wasm", "--preload FILE");
    sandbox.refuses(
        "--preload|other:name/x=store.wasm|--invoke|order([], 1)|shop.wasm",
        "exports nothing called `other:name/x`",
    );
}

#[test]
#[ignore = "needs guests/build"]
fn a_component_s_stubs_return_defaults_and_its_arguments_come_from_files() {
    let sandbox = shop()
        .and("text.txt", "\u{feff}größe\r\n")
        .and("big.bin", vec![255; 195_000]);
    let order = "--invoke|order(@items.wave, 2)|shop.wasm";
    let said = sandbox.prints(&format!("--stub-imports|{order}"), "ok((0, 0, 0))\n");
    assert!(
        said.contains("demo:shop/stock@1.0.0#[constructor]shelf"),
        "{said}"
    );
    sandbox.prints(
        &format!("--stub|demo:shop/stock#shelves=9|--stub|clear-out=@items.wave|{order}"),
        "ok((0, 2, 9))\n",
    );
    sandbox.prints(
        "--stub-imports|--invoke|measure(@text.txt, @big.bin)|shop.wasm",
        "(7, 49725000)\n",
    );
    sandbox.refuses(
        "--stub-imports|--invoke|measure(@big.bin, [])|shop.wasm",
        "big.bin is not UTF-8",
    );
    sandbox.refuses(
        "--stub-imports|--invoke|order(@text.txt, 1)|shop.wasm",
        "text.txt, at line 1, does not hold",
    );
}

#[test]
#[ignore = "needs guests/build"]
fn an_extism_plugin_does_the_same_on_our_kernel_and_on_extism_s() {
    let text = "a quick brown fox; ".repeat(10_001);
    let backwards = String::from_iter(text.chars().rev());
    let sandbox = Sandbox::with("in.txt", &text).and("out.txt", &backwards);
    let (plugin, mut fuel) = (built("plugin-extism.wasm"), Vec::new());
    for kernel in [
        "-q".to_owned(),
        format!(
            "-q|--preload|extism:host/env={}",
            built("extism-runtime.wasm")
        ),
    ] {
        let call = |options: &str, expected: &str| {
            sandbox.prints(&format!("{kernel}|{options}|{plugin}"), expected)
        };
        let said = call(
            "-e|fuel|--extism-config|letters=qx|--invoke|count(@in.txt)|--invoke|calls|--repeat|3",
            "20002\n1\n",
        );
        assert_eq!(
            said.matches("plugin info: counting qx\n").count(),
            1,
            "{said}"
        );
        let profile = sandbox.profile();
        fuel.push(under(&profile, 1, &["plugin_extism::count_in"]));
        call(
            "--setup|count(\"a\")|--setup|count(\"é\")|--invoke|calls",
            "2\n",
        );

        let said = call(
            "-e|heap|--invoke|reverse(@in.txt)|--expect|@out.txt|--repeat|4",
            &format!("{backwards}\n"),
        );
        let profile = sandbox.profile();
        let kept = under(
            &profile,
            profile.sample_type("inuse_space").expect(&said),
            &["plugin_extism::reverse::inner"],
        );
        assert_eq!(kept as usize, 4 * text.len(), "{said}");
        assert!(!said.contains("kernel"), "{said}");

        let said = call("-e|fuel|--invoke|count", "");
        assert!(
            said.contains("`count` returned an error: there is no text"),
            "{said}"
        );
        sandbox.refuses(
            &format!("{kernel}|--invoke|count|--expect|0|{plugin}"),
            "there is no text",
        );
    }
    assert!(fuel[0] > 0 && fuel[0] == fuel[1], "{fuel:?}");
}

#[test]
fn a_run_that_ends_early_never_passes_for_a_cheap_one() {
    let text = r#"(module (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))
      (memory (export "memory") 1) (global $left (mut i32) (i32.const 3))
      (func (export "quit") (result i32) (call $exit (i32.const 0)) (i32.const 7))
      (func (export "boom") (result i32)
        (global.set $left (i32.sub (global.get $left) (i32.const 1))) (i32.div_u (i32.const 2) (global.get $left))))"#;
    let sandbox = Sandbox::with("app.wat", text);
    sandbox.refuses(
        "--invoke|quit|--expect|7|app.wat",
        "never returned what was expected",
    );
    sandbox.refuses(
        "--setup|quit|--invoke|boom|--expect|1|app.wat",
        "never returned",
    );
    assert!(
        sandbox
            .prints("--invoke|quit|--repeat|5|app.wat", "")
            .contains("the guest exited in call 1")
    );
    assert!(
        sandbox
            .prints("--invoke|boom|app.wat|--expect|9", "1\n")
            .contains("--expect follows app.wat")
    );

    let finished =
        sandbox.call("-e|fuel|--setup|boom|--setup|boom|--setup|boom|--invoke|quit|app.wat");
    assert_eq!(finished.status, Some(134));
    assert!(
        sandbox
            .profile()
            .notes
            .iter()
            .any(|it| it.contains("profile of its set-up"))
    );
    let idle = r#"(module (import "extism:host/env" "free" (func (param i64)))
      (func $start) (start $start) (func (export "work")))"#;
    Sandbox::with("app.wat", idle).refuses("app.wat", "name a function with --invoke");

    let finished = sandbox.call("-e|fuel|--invoke|boom|--repeat|5|app.wat");
    assert!(
        finished.status == Some(134) && !finished.stderr.contains("one call"),
        "{}",
        finished.stderr
    );
    let table = sandbox
        .succeed(&["check", "--max", "fuel=1k", "--markdown"])
        .stdout;
    assert!(
        table.contains("Warning: `the guest failed in call 3"),
        "{table}"
    );
}

#[test]
fn extism_s_memory_is_used_again_and_is_zero_at_each_call() {
    let text = r#"(module
      (import "extism:host/env" "alloc" (func $alloc (param i64) (result i64)))
      (import "extism:host/env" "free" (func $free (param i64)))
      (import "extism:host/env" "load_u8" (func $load (param i64) (result i32)))
      (import "extism:host/env" "store_u8" (func $store (param i64 i32)))
      (import "extism:host/env" "output_set" (func $output (param i64 i64)))
      (func (export "queue") (local $old i64) (local $new i64) (local $turn i32)
        (loop
          (local.set $new (call $alloc (i64.const 40000)))
          (call $free (local.get $old))
          (local.set $old (local.get $new))
          (br_if 0 (i32.lt_u (local.tee $turn (i32.add (local.get $turn) (i32.const 1))) (i32.const 1000)))))
      (func (export "bump") (local $block i64)
        (local.set $block (call $alloc (i64.const 1)))
        (call $store (local.get $block) (i32.add (call $load (local.get $block)) (i32.const 65)))
        (call $output (local.get $block) (i64.const 1))))"#;
    let sandbox = Sandbox::with("app.wat", text).and("line.txt", "A\n");
    sandbox.prints("-e|heap|--invoke|queue|app.wat", "");
    let profile = sandbox.profile();
    assert_eq!(
        profile.total(profile.sample_type("grown_space").unwrap()),
        1 << 16
    );
    sandbox.prints("--invoke|bump|--repeat|3|--expect|A|app.wat", "A\n");
    sandbox.refuses(
        "--invoke|bump|--expect|@line.txt|app.wat",
        r#"returned "A", where "A\n" was"#,
    );
}
