//! A language whose root is an argument. It is made up, so that its stacks are known.

use std::sync::Arc;
use std::time::{Duration, Instant};

use wasmheat_symbols::Frame;
use wasmheat_symbols::languages::{Captured, Language, Machine, Outcome, Piece, Root, Step};
use wasmheat_wasm::FileOffset;
use wasmtime::{Config, Engine, Instance, Store};

use crate::engine::compiled::Compiled;
use crate::{Builder, Event, Profile, Profiler, Sampler, Wasm};

const MAGIC: &[u8] = b"root";
const INTERPRET: u32 = 4;

/// Each of two states has the magic word, and then the number of the function that it runs.
const TEXT: &str = r#"(module (memory 1)
  (data (i32.const 40004) "root\00") (data (i32.const 50004) "root\01")
  (func $first) (func $second)
  (func $malloc (param i32) (result i32) (i32.const 8))
  (func $step (param i32)
    (drop (call $malloc (i32.const 1)))
    (loop $spin (br_if $spin (local.tee 0 (i32.sub (local.get 0) (i32.const 1))))))
  (func $interpret (param $state i32) (result i32)
    (call $step (i32.const 300000)) (i32.load (local.get $state)))
  (func $run (export "run") (param i32) (drop (call $interpret (local.get 0)))))"#;

struct MadeUp {
    interpret: FileOffset,
    functions: [FileOffset; 2],
}

impl Language for MadeUp {
    fn name(&self) -> &'static str {
        "made-up"
    }

    fn is_interpreted(&self) -> bool {
        true
    }

    fn root(&self) -> Root {
        Root::Argument {
            function: self.interpret,
        }
    }

    fn is_root(&self, memory: &[u8], value: u32) -> bool {
        (memory.get(value as usize..)).is_some_and(|state| state.starts_with(MAGIC))
    }

    fn owns(&self, memory: &[u8]) -> bool {
        self.is_root(memory, 40004)
    }

    fn capture<'m>(&self, machine: Machine<'m>, _: usize, keep: &mut dyn FnMut(Piece<'m>) -> bool) {
        let function = machine.memory[machine.roots[0] as usize + MAGIC.len()];
        keep((function.into(), &[]));
    }

    fn unwind(&self, stack: &Captured<'_>, steps: &mut Vec<Step>) -> Outcome {
        steps.push(Step::Instruction(
            self.functions[stack.pieces[0].0 as usize],
        ));
        Outcome::Whole
    }

    fn describe(&self, _: u32) -> Frame {
        Frame::default()
    }
}

/// Runs each state in turn on one thread, so that the other's address may be left on the stack.
fn profiles(builder: Builder) -> [Profile; 2] {
    let mut config = Config::new();
    builder.configure(&mut config);
    let (engine, profiler) = (Engine::new(&config).unwrap(), builder.build().unwrap());
    let wasm = Wasm::from_bytes("made-up.wat", TEXT).unwrap();
    let module = profiler.compile_module(&engine, &wasm).unwrap();
    let start = |function| wasm.binary().function_start(0, function).unwrap();
    let language = MadeUp {
        interpret: start(INTERPRET),
        functions: [0, 1].map(start),
    };
    (profiler.guests()).set_language(&Compiled::Module(module.clone()), Arc::new(language));

    let mut store = Store::new(&engine, ());
    let instance = Instance::new(&mut store, &module, &[]).unwrap();
    let run = instance
        .get_typed_func::<u32, ()>(&mut store, "run")
        .unwrap();
    [40004, 50004].map(|state| {
        profiler.start().unwrap();
        while profiler.snapshot().unwrap().total(0) < 200 {
            let end = Instant::now() + Duration::from_millis(50);
            let work = |store: &mut Store<()>| {
                while Instant::now() < end {
                    run.call(&mut *store, state).unwrap();
                }
            };
            profiler.observe(&mut store, work).unwrap();
        }
        profiler.stop().unwrap()
    })
}

#[test]
fn every_collector_finds_a_root_in_an_argument() {
    for builder in [
        Profiler::builder(),
        Profiler::builder().sampler(Sampler::Epoch),
        Profiler::builder().event(Event::Heap),
    ] {
        let mode = builder.mode();
        for (profile, [own, other]) in
            (profiles(builder).iter()).zip([["first", "second"], ["second", "first"]])
        {
            let count = |name: &str| -> i64 {
                let samples = profile.samples();
                let named = samples.filter(|it| profile.stack_names(it.stack).contains(&name));
                named.map(|it| it.values[0]).sum()
            };
            let counts = [own, other, "[failed walk]"].map(count);
            assert!(
                counts[0] * 10 > profile.total(0) * 9 && counts[1] == 0,
                "{mode:?}: {counts:?} of {}",
                profile.total(0)
            );
        }
    }
}
