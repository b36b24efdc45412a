//! A stand-in for CPython 3.14, whose memory a test can corrupt. The real ones have tests too.

use wasmheat::{Event, Profile, Profiler, Sampler};
use wasmtime::Store;

use crate::support::{Guest, SPIN, assert_share, by_stack, entry, only_label, repeat, summary};

const RUNTIME: usize = 1024;
const THREAD: usize = 2100;
const FRAMES: [usize; 3] = [2200, 2300, 2400];
const CODE: [usize; 2] = [3000, 4000];

/// `outer`, at line 11 of `app.py`, has called `größe`, which is at line 23.
fn memory(minor: u32) -> Vec<u8> {
    let mut memory = vec![0; 5000];
    let mut put =
        |address: usize, bytes: &[u8]| memory[address..][..bytes.len()].copy_from_slice(bytes);
    put(100, b"Python runtime state: ");
    put(RUNTIME, b"xdebugpy");
    let offsets = [
        (1, 3 << 24 | minor << 16),
        (5, 900),
        (9, 4),
        (26, 4),
        (32, 4),
        (34, 8),
        (36, 12),
        (40, 20),
        (42, 24),
        (43, 28),
        (44, 32),
        (48, 40),
        (50, 8),
        (75, 8),
        (76, 16),
        (78, 16),
        (79, 8),
        (80, 20),
    ];
    for (position, value) in offsets {
        put(RUNTIME + 8 * position, &value.to_le_bytes());
    }
    let mut words = |address: usize, words: &[usize]| {
        put(
            address,
            &Vec::from_iter(words.iter().flat_map(|word| (*word as u32).to_le_bytes())),
        );
    };
    words(RUNTIME + 900, &[2000]);
    words(2000, &[0, THREAD]);
    words(THREAD, &[0, FRAMES[0]]);
    words(FRAMES[0], &[CODE[0] | 1, FRAMES[1], CODE[0] + 42, 0]);
    words(FRAMES[1], &[CODE[1], FRAMES[2], CODE[1] + 40, 0]);
    words(FRAMES[2], &[0, 0, 0, 3]);
    // One entry a line further on, then one that is two further.
    let lines = u32::from_le_bytes([0xd8, 0, 0, 0xe0]) as usize;
    let text = |bytes: &[u8; 4]| u32::from_le_bytes(*bytes) as usize;
    for (code, first_line) in CODE.into_iter().zip([20, 10]) {
        words(code + 20, &[code + 100, code + 200, code + 300, first_line]);
        words(code + 108, &[6, 0, 0x64, text(b"app."), text(b"py\0\0")]);
        words(code + 308, &[6, 0, lines]);
    }
    words(
        CODE[0] + 208,
        &[5, 0, 0x24, 0, 0, text(b"gr\xf6\xdf"), text(b"e\0\0\0")],
    );
    words(
        CODE[1] + 208,
        &[5, 0, 0x64, text(b"oute"), text(b"r\0\0\0")],
    );
    memory
}

fn module(memory: &[u8]) -> String {
    let data = String::from_iter(memory.iter().map(|byte| format!("\\{byte:02x}")));
    format!(
        r#"(module (import "host" "sleep" (func $sleep (param i32)))
          (memory (export "memory") 1) (data (i32.const 0) "{data}")
          (func $malloc (param i32) (result i32) (i32.const 8000))
          (func $builtin_sum (param i32)
            (drop (call $malloc (i32.const 24)))
            (if (i32.eqz (local.get 0)) (then (call $sleep (i32.const 2000)) (return)))
            {SPIN})
          (func $cfunction_vectorcall_O (param i32) (call $builtin_sum (local.get 0)))
          (func $_PyEval_EvalFrameDefault (param i32) (call $cfunction_vectorcall_O (local.get 0)))
          (func $main (export "run") (param i32) (call $_PyEval_EvalFrameDefault (local.get 0))))"#
    )
}

fn heap_of(memory: &[u8]) -> Profile {
    let (result, profile) =
        Guest::new(Profiler::builder().event(Event::Heap), &module(memory)).profile_once(1);
    result.unwrap();
    profile
}

#[test]
fn c_functions_appear_under_their_python_caller() {
    for builder in [
        Profiler::builder(),
        Profiler::builder().sampler(Sampler::Epoch),
    ] {
        let profile = Guest::new(builder, &module(&memory(14))).profile(1_000_000, 800);
        assert_share(&profile, "outer;größe;builtin_sum", 0.8..=1.0);
    }

    let native =
        Guest::new(Profiler::builder().native(true), &module(&memory(14))).profile(1_000_000, 800);
    assert_share(
        &native,
        "main;_PyEval_EvalFrameDefault;cfunction_vectorcall_O;builtin_sum",
        0.8..=1.0,
    );
}

#[test]
fn a_module_that_is_added_again_keeps_the_frames_from_before() {
    let text = module(&memory(14));
    let guest = Guest::new(Profiler::builder(), &text);
    let (mut store, run) = guest.instantiate();
    guest.profiler.start().unwrap();
    let work = |store: &mut Store<()>| repeat(600, || run.call(&mut *store, 5_000_000).unwrap());
    guest.profiler.observe(&mut store, work).unwrap();
    guest.profiler.snapshot().unwrap();
    let again = wasmheat::Wasm::from_bytes("test.wat", text).unwrap();
    guest.profiler.add_module(&guest.module, &again).unwrap();
    let profile = guest.profiler.stop().unwrap();
    assert_share(&profile, "outer;größe;builtin_sum", 0.8..=1.0);
}

#[test]
fn allocations_go_to_the_python_line() {
    let profile = heap_of(&memory(14));
    assert_eq!(summary(&profile, 1), "outer;größe 24");
    let sample = profile.samples().next().unwrap();
    let lines = profile
        .stack_locations(sample.stack)
        .map(|id| profile.location(id).lines[0]);
    let places = lines.map(|line| (profile.function(line.function).file.as_str(), line.line));
    assert_eq!(Vec::from_iter(places), [("app.py", 23), ("app.py", 11)]);
}

#[test]
fn a_store_a_request_never_shows_the_stack_of_an_earlier_one() {
    let guest = Guest::new(Profiler::builder().frequency(10_000), &module(&memory(14)));
    guest.profiler.start().unwrap();
    let mut names = ["early", "later", "still"].into_iter().cycle();
    repeat(1000, || {
        let (name, mut store) = (names.next().unwrap(), guest.store());
        let instance = guest.linker.instantiate(&mut store, &guest.module).unwrap();
        let memory = instance.get_memory(&mut store, "memory").unwrap();
        (memory.write(&mut store, CODE[1] + 220, name.as_bytes())).unwrap();
        let run = entry(instance, &mut store);
        let profiler = guest.profiler.labelled(&[("name", name)]);
        let outcome = profiler.observe(&mut store, |store| run.call(store, 5_000_000));
        outcome.unwrap().unwrap();
    });
    let (profile, mut checked) = (guest.profiler.stop().unwrap(), 0);
    for sample in profile.samples() {
        if let [outermost, "größe", ..] = profile.stack_names(sample.stack)[..] {
            assert_eq!(outermost, only_label(&profile, &sample));
            checked += sample.values[0];
        }
    }
    assert!(checked > 100, "{:?}", by_stack(&profile, 0));
}

#[test]
#[cfg(target_os = "linux")]
fn each_instance_of_a_store_has_its_own_stack() {
    let guest = Guest::new(Profiler::builder().event(Event::Wall), &module(&memory(14)));
    let mut store = guest.store();
    let [first, second] =
        [(); 2].map(|()| guest.linker.instantiate(&mut store, &guest.module).unwrap());
    let memory = second.get_memory(&mut store, "memory").unwrap();
    memory.write(&mut store, CODE[1] + 220, b"other").unwrap();
    let [first, second] = [first, second].map(|instance| entry(instance, &mut store));
    let work = |store: &mut Store<()>| {
        repeat(100, || first.call(&mut *store, 1_000_000).unwrap());
        (0..50).for_each(|_| second.call(&mut *store, 0).unwrap());
    };
    let ((), profile) = guest.profiler.profile(&mut store, work).unwrap();
    let stacks = by_stack(&profile, 0);
    assert!(stacks["outer;größe;builtin_sum"] > 20 && stacks["other;größe;builtin_sum;sleep"] > 20);
    assert!(
        !stacks.contains_key("outer;größe;builtin_sum;sleep"),
        "{stacks:?}"
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_suspended_guest_has_its_python_stack() {
    use std::time::Duration;

    use wasmheat::Wasm;
    use wasmtime::{Engine, Linker, Module};

    let engine = Engine::default();
    let wasm = Wasm::from_bytes("python", module(&memory(14))).unwrap();
    let module = Module::new(&engine, wasm.bytes()).unwrap();
    let profiler = Profiler::builder().event(Event::Wall).build().unwrap();
    profiler.add_module(&module, &wasm).unwrap();
    let mut linker = Linker::new(&engine);
    let duration = Duration::from_millis(300);
    (linker.func_wrap_async("host", "sleep", move |_, _: (u32,)| {
        Box::new(tokio::time::sleep(duration))
    }))
    .unwrap();
    let work = async |store: &mut Store<()>| {
        let instance = linker
            .instantiate_async(&mut *store, &module)
            .await
            .unwrap();
        entry(instance, store).call_async(store, 0).await.unwrap();
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    let ((), profile) = runtime
        .block_on(profiler.profile_async(&mut Store::new(&engine, ()), work))
        .unwrap();
    assert_share(&profile, "outer;größe;builtin_sum;sleep", 0.5..=1.0);
}

#[test]
fn a_cycle_or_a_wild_pointer_is_a_failed_walk() {
    for previous in [FRAMES[0], 70_000] {
        let mut memory = memory(14);
        memory[FRAMES[1] + 4..][..4].copy_from_slice(&(previous as u32).to_le_bytes());
        let profile = heap_of(&memory);
        let stacks = summary(&profile, 1);
        assert!(
            stacks.starts_with("[failed walk];") && stacks.ends_with("outer;größe 24"),
            "{stacks}"
        );
        assert!(stacks.len() < 100 && profile.notes[0].contains("1 of 1 allocations"));
    }
}

#[test]
fn no_corruption_loses_an_allocation() {
    let guest = Guest::new(
        Profiler::builder().with_heap().frequency(10_000),
        &module(&memory(14)),
    );
    let mut store = guest.store();
    let instance = guest.linker.instantiate(&mut store, &guest.module).unwrap();
    let (run, linear) = (
        entry(instance, &mut store),
        instance.get_memory(&mut store, "memory").unwrap(),
    );
    let (sound, mut random) = (memory(14), fastrand::Rng::with_seed(5));
    let used = Vec::from_iter((1900..sound.len()).filter(|at| sound[*at] != 0));
    let work = |store: &mut Store<()>| {
        for _ in 0..20_000 {
            let data = linear.data_mut(&mut *store);
            data[..sound.len()].copy_from_slice(&sound);
            for _ in 0..random.usize(1..4) {
                data[random.choice(&used).unwrap() + random.usize(..3)] = random.u8(..);
            }
            run.call(&mut *store, 3000).unwrap();
        }
    };
    let ((), profile) = guest.profiler.profile(&mut store, work).unwrap();
    assert_eq!(profile.total(2), 20_000);
}

#[test]
fn an_unknown_version_gives_the_wasm_view_and_a_warning() {
    let profile = heap_of(&memory(19));
    assert_eq!(
        summary(&profile, 1),
        "main;_PyEval_EvalFrameDefault;cfunction_vectorcall_O;builtin_sum 24"
    );
    assert!(profile.notes[0].contains("it has CPython 3.19, and only 3.11 to 3.14 are known"));
}
