//! Go's tables and stacks are untrusted.

use wasm_encoder::Encode;
use wasmheat_symbols::Symbolizer;
use wasmheat_symbols::languages::{Captured, Machine, Outcome, Step, Trigger};
use wasmheat_wasm::{Binary, FileOffset};
use wasmparser::{DataKind, Operator, Parser, Payload};

use crate::small_go;
use crate::support::{edited, real_program, stripped, symbolizer};

/// The lines of a stack whose innermost frame is at the call in `main.work`.
fn walk(text: &str, memory: &[u8], pointer: usize) -> (Outcome, String) {
    let bytes = wat::parse_str(text).unwrap();
    let body = Binary::parse(bytes.clone())
        .unwrap()
        .function_range(0, small_go::WORK)
        .unwrap();
    let mut code = bytes[body.start.0 as usize..].windows(2);
    let call = FileOffset(body.start.0 + code.position(|it| it == [0x10, 0]).unwrap() as u32);
    let mut symbolizer = symbolizer(&bytes, None);
    let go = symbolizer.language().unwrap();
    let (roots, mut pieces) = ([pointer as u64, small_go::GOROUTINE as u64], Vec::new());
    go.capture(Machine { memory, roots }, 20, &mut |piece| {
        pieces.push(piece);
        true
    });
    let stack = Captured {
        pieces: &pieces,
        trigger: Trigger::Sample,
        depth: 1,
        function: &|_| Some(call),
        instruction: &|_| Some(call),
        max_depth: 20,
    };
    let mut steps = Vec::new();
    let outcome = go.unwind(&stack, &mut steps);
    let frames = steps.into_iter().flat_map(|step| match step {
        Step::Instruction(offset) => symbolizer.frames(offset),
        _ => symbolizer.frames(call),
    });
    let lines = Vec::from_iter(frames.map(|frame| format!("{}:{}", frame.name, frame.line)));
    (outcome, lines.join(" "))
}

#[test]
fn a_goroutine_is_followed_from_its_own_stack_and_from_the_system_s() {
    let memory = small_go::memory();
    let text = small_go::text(&memory);
    let [work, switch, main] = ["main.work", "runtime.systemstack", "main.main"]
        .map(|name| format!("inlined:11 {name}:10"));
    assert_eq!(
        walk(&text, &memory, small_go::STACK),
        (Outcome::Whole, format!("{work} {main}"))
    );
    assert_eq!(
        walk(&text, &memory, small_go::SYSTEM_STACK),
        (Outcome::Whole, format!("{work} {switch} {main}"))
    );
}

#[test]
fn a_huge_frame_or_a_cycle_of_inlined_calls_gives_a_bounded_answer() {
    let mut memory = small_go::memory();
    let huge =
        small_go::text(&memory).replace("i32.const 8 i32.sub", "i32.const 0x7ffffff0 i32.sub");
    assert_eq!(walk(&huge, &memory, small_go::STACK).0, Outcome::Whole);

    memory[small_go::INLINE_TREE + 8] = 1;
    let (_, lines) = walk(&small_go::text(&memory), &memory, small_go::STACK);
    assert_eq!(lines.split(' ').count(), 2 * 200);
}

#[test]
fn a_module_that_only_has_go_s_globals_keeps_its_names() {
    let registers = "(global (mut i64) (i64.const 0))".repeat(6);
    let pointer = "(global (mut i32) (i32.const 0))";
    let wasm = wat::parse_str(format!(
        "(module {pointer} {registers} {pointer} (func $plain))"
    ));
    let binary = Binary::parse(wasm.unwrap()).unwrap();
    let entry = binary.function_start(0, 0).unwrap();
    let mut symbolizer = Symbolizer::new(binary, None);
    assert!(symbolizer.language().is_none());
    assert_eq!(symbolizer.frames(entry)[0].name, "plain");
    assert!(symbolizer.warnings()[0].contains("missing, damaged, or of an unknown version"));
}

#[test]
#[ignore = "needs guests/build"]
fn damaged_tables_and_stacks_give_bounded_answers() {
    let sound = std::fs::read(real_program("go-stripped.wasm")).unwrap();
    let binary = Binary::parse(sound.clone()).unwrap();
    let bodies = Vec::from_iter((0..3000).filter_map(|index| binary.function_range(0, index)));
    let code = bodies[0].start.0..bodies.last().unwrap().end.0;
    let mut random = fastrand::Rng::with_seed(7);
    let mut walks = 0;
    for _ in 0..12 {
        let mut bytes = sound.clone();
        for _ in 0..3000 {
            let body = random.choice(&bodies).unwrap();
            bytes[random.u32(body.start.0..body.end.0) as usize] = random.u8(..);
        }
        // Only letters and small numbers change, which spares most of the segments' own headers.
        for _ in 0..300 {
            let at = random.usize(code.end as usize + 1000..bytes.len() - 1000);
            if bytes[at - 8..at]
                .iter()
                .all(|byte| *byte != 0x0b && *byte != 0x41)
                && bytes[at] != 0
            {
                bytes[at] = random.u8(..);
            }
        }
        let mut symbolizer = Symbolizer::new(Binary::parse(bytes).unwrap(), None);
        let Some(go) = symbolizer.language() else {
            continue;
        };
        for _ in 0..300 {
            let frames = [(); 3].map(|()| FileOffset(random.u32(code.clone())));
            assert!(symbolizer.frames(frames[0]).len() <= 200);
            let words = (0..512).map(|_| match random.bool() {
                true => random.u64(0x1000..0x1800) << 16 | random.u64(..4),
                false => 8 * random.u64(..512),
            });
            let memory = Vec::from_iter(words.flat_map(u64::to_le_bytes));
            let roots = [(); 2].map(|()| 8 * random.u64(..520));
            let mut pieces = Vec::new();
            go.capture(
                Machine {
                    memory: &memory,
                    roots,
                },
                20,
                &mut |piece| {
                    pieces.push(piece);
                    true
                },
            );
            let stack = Captured {
                pieces: &pieces,
                trigger: random
                    .choice([Trigger::Sample, Trigger::Allocation])
                    .unwrap(),
                depth: frames.len(),
                function: &|position| Some(frames[position]),
                instruction: &|position| Some(frames[position]),
                max_depth: 20,
            };
            let mut steps = Vec::new();
            walks += usize::from(go.unwind(&stack, &mut steps) != Outcome::Idle);
            assert!(steps.len() <= 20 + 2 * frames.len());
        }
    }
    assert!(walks > 300, "{walks}");
}

#[test]
fn goroutines_of_another_layout_keep_their_names_and_are_not_followed() {
    let text = small_go::text(&small_go::memory()).replace("offset=136", "offset=152");
    let binary = Binary::parse(wat::parse_str(text).unwrap()).unwrap();
    let entry = binary.function_start(0, small_go::WORK).unwrap();
    let mut symbolizer = Symbolizer::new(binary, None);
    assert!(symbolizer.language().is_none());
    assert_eq!(symbolizer.frames(entry)[0].name, "main.work");
    assert!(symbolizer.warnings()[0].contains("lays goroutines out in an unknown way"));
}

#[test]
fn tables_of_functions_that_have_moved_are_refused() {
    let text = small_go::text(&small_go::memory()).replacen("(func ", "(func $added) (func ", 1);
    let binary = Binary::parse(wat::parse_str(text).unwrap()).unwrap();
    let entry = binary.function_start(0, 0).unwrap();
    let mut symbolizer = Symbolizer::new(binary, None);
    assert!(symbolizer.language().is_none());
    assert_eq!(symbolizer.frames(entry)[0].name, "added");
    assert!(symbolizer.warnings()[0].contains("do not fit the code"));
}

/// The module with no custom sections, and with `edit` applied to the words of its `moduledata`.
fn with_module_data(bytes: &[u8], edit: impl Fn(&mut [[u8; 8]])) -> Vec<u8> {
    let mut memory = vec![0; 16 << 20];
    for payload in Parser::new(0).parse_all(bytes) {
        let Payload::DataSection(segments) = payload.unwrap() else {
            continue;
        };
        for segment in segments.into_iter().map(Result::unwrap) {
            if let DataKind::Active { offset_expr, .. } = segment.kind
                && let Ok(Operator::I32Const { value }) = offset_expr.get_operators_reader().read()
            {
                memory[value as usize..][..segment.data.len()].copy_from_slice(segment.data);
            }
        }
    }
    let header =
        memchr::memmem::find(&memory, &[0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8]).unwrap() as u64;
    let names =
        header + u64::from_le_bytes(memory[header as usize + 32..][..8].try_into().unwrap());
    let start = [header.to_le_bytes(), names.to_le_bytes()].concat();
    let start = memchr::memmem::find(&memory, &start).unwrap();
    edit(&mut memory[start..].as_chunks_mut().0[..64]);
    // One active segment, at 0.
    let mut data = vec![1, 0, 0x41, 0, 0x0b];
    memory.encode(&mut data);
    edited(&stripped(bytes), |name, old| {
        Some(if name == "11" {
            data.clone()
        } else {
            old.to_vec()
        })
    })
}

/// The frames all over the code, whether stacks are followed, and the warnings.
fn reading(bytes: &[u8]) -> (Vec<Vec<wasmheat_symbols::Frame>>, bool, String) {
    let binary = Binary::parse(bytes.to_vec()).unwrap();
    let bodies = (0..3000).filter_map(|index| binary.function_range(0, index));
    let middles = Vec::from_iter(bodies.map(|it| FileOffset(it.start.0.midpoint(it.end.0))));
    let mut symbolizer = Symbolizer::new(binary, None);
    let frames = Vec::from_iter(middles.into_iter().map(|at| symbolizer.frames(at)));
    let is_followed = symbolizer.language().is_some();
    (frames, is_followed, symbolizer.warnings().concat())
}

#[test]
#[ignore = "needs guests/build and guests/symbols/build"]
fn tables_are_read_by_their_content_whatever_the_version() {
    let read = |name| std::fs::read(real_program(name)).unwrap();
    let inlined = |frames: &[Vec<_>]| frames.iter().filter(|it| it.len() > 1).count();
    for name in ["go-1.21.wasm", "go-1.26.wasm"] {
        let bytes = read(name);
        let expected = reading(&bytes);
        assert!(
            inlined(&expected.0) > 50 && expected.1 && expected.2.is_empty(),
            "{name}: {}",
            expected.2
        );
        assert!(
            reading(&with_module_data(&bytes, |_| {})) == expected,
            "{name}"
        );
        // Go 1.27 has three more words before `gofunc`.
        let later = with_module_data(&bytes, |words| words[38..].rotate_right(3));
        assert!(reading(&later) == expected, "{name}");

        let (frames, is_followed, warnings) =
            reading(&with_module_data(&bytes, |words| words[38..].fill([0; 8])));
        assert!(
            inlined(&frames) == 0 && !is_followed && warnings.contains("unknown version"),
            "{name}"
        );
    }
    let (frames, is_followed, warnings) = reading(&read("symbols/go/uninlined.wasm"));
    assert_eq!(
        (inlined(&frames), is_followed, warnings.as_str()),
        (0, true, "")
    );
}
