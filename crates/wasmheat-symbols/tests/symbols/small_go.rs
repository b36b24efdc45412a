//! A stand-in for a Go program, with the tables and stacks of a real one. The fuzzer damages it.

const NAMES: [&str; 11] = [
    "runtime.goexit",
    "main.main",
    "main.work",
    "runtime.systemstack",
    "runtime.mallocgc",
    "runtime.mcall",
    "wasm_pc_f_loop",
    "memchr",
    "runtime.mstart",
    "runtime.schedule",
    "main.wrapper",
];
pub const WORK: u32 = 2;

const HEADER: usize = 16;
const MODULE_DATA: usize = 96;
const TEXT: usize = 432;
const UNITS: usize = 640;
const VALUES: usize = 648;
pub const INLINE_TREE: usize = 680;
const INDEX: usize = 720;
const RECORDS: usize = 816;
const RECORD_BYTES: usize = 72;
pub const GOROUTINE: usize = 1616;
const THREAD: usize = 1696;
pub const STACK: usize = 1856;
pub const SYSTEM_STACK: usize = 1984;

/// `main.main` has called `main.work`. Each function has `inlined` in it. The system stack works
/// for that goroutine.
pub fn memory() -> Vec<u8> {
    let mut memory = vec![0; 2112];
    let mut put = |at: usize, bytes: &[u8]| memory[at..][..bytes.len()].copy_from_slice(bytes);
    let text = format!("inlined\0main.go\0{}\0", NAMES.join("\0"));
    put(HEADER, &[0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8]);
    put(TEXT, text.as_bytes());
    // Frame sizes, files, lines and inlined calls, each as changes and lengths.
    put(
        VALUES + 1,
        &[2, 1, 32, 3, 0, 2, 4, 0, 22, 1, 2, 3, 0, 0, 1, 2, 1, 1, 2, 0],
    );

    let mut words = |at: usize, words: &[usize]| {
        put(
            at,
            &Vec::from_iter(words.iter().flat_map(|word| (*word as u32).to_le_bytes())),
        );
    };
    words(HEADER + 8, &[NAMES.len()]);
    for (position, part) in [TEXT, UNITS, TEXT, VALUES, INDEX].into_iter().enumerate() {
        words(HEADER + 32 + 8 * position, &[part - HEADER]);
    }
    words(MODULE_DATA, &[HEADER, 0, TEXT]);
    words(MODULE_DATA + 160, &[pc(0, 0)]);
    words(MODULE_DATA + 320, &[INLINE_TREE]);
    words(UNITS, &[8]);
    words(INLINE_TREE, &[0, 0, 0, 30]);
    for (position, name) in NAMES.into_iter().enumerate() {
        let record = RECORDS + RECORD_BYTES * position;
        let name_at = text.find(&format!("\0{name}\0")).unwrap() + 1;
        let id = usize::from(name == "main.wrapper");
        words(INDEX + 8 * position, &[position, record - INDEX]);
        words(
            record,
            &[0, name_at, 0, 0, 1, 6, 9, 3, 0, 9, 4 << 24 | id, 0, 0, 14],
        );
    }

    words(GOROUTINE, &[STACK - 16, 0, STACK + 112]);
    words(GOROUTINE + 48, &[THREAD, 0, STACK + 16, 0, pc(2, 2)]);
    words(THREAD + 136, &[GOROUTINE]);
    words(STACK + 16, &[pc(1, 2)]);
    words(STACK + 40, &[pc(0, 1)]);
    words(SYSTEM_STACK + 16, &[pc(3, 2)]);
    memory
}

/// Each function dispatches, makes a frame of 16 bytes, and calls. It also names the fields that
/// the runtime's switches of stacks use.
pub fn text(memory: &[u8]) -> String {
    let functions = (0..NAMES.len()).map(|position| {
        format!(
            "(func (param i32) (local i32)
               block block local.get 0 br_table 0 0 1 end
                 global.get 0 i32.const 16 i32.sub local.tee 1 global.set 0 nop
                 local.get 1 i32.const 8 i32.sub local.tee 1 global.set 0
                 local.get 1 i64.const {} i64.store i32.const 0 call 0
               end
               local.get 1 i32.const 16 i32.add global.set 0 return
               (i64.store offset=56 (i32.const 0) (i64.load offset=48 (i32.const 0)))
               (i64.store offset=64 (i32.const 0) (i64.load offset=136 (i32.const 0))))",
            pc(position, 2)
        )
    });
    let registers = "(global (mut i64) (i64.const 0))".repeat(6);
    let pointer = "(global (mut i32) (i32.const 0))";
    let data = String::from_iter(memory.iter().map(|byte| format!("\\{byte:02x}")));
    format!(
        r#"(module (memory 1) {pointer} {registers} {pointer} {} (data (i32.const 0) "{data}"))"#,
        String::from_iter(functions)
    )
}

pub fn pc(position: usize, place: usize) -> usize {
    (0x1000 + position) << 16 | place
}
