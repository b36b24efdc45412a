//! Stand-ins for QuickJS and Ruby. In each, a function of the script has called a built-in one.

/// Where QuickJS's runtime lies.
pub const RUNTIME: u32 = 64;

struct Memory(Vec<u8>);

impl Memory {
    fn bytes(&mut self, address: u32, bytes: &[u8]) {
        self.0[address as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    fn words(&mut self, address: u32, words: &[u32]) {
        let bytes = words.iter().flat_map(|word| word.to_le_bytes());
        self.bytes(address, &Vec::from_iter(bytes));
    }
}

/// Its module and its memory, as quickjs-ng lays that out.
pub fn quickjs() -> (Vec<u8>, Vec<u8>) {
    const OBJECT: u32 = -1_i32 as u32;
    const STRING: u32 = -7_i32 as u32;
    let [context, native, caller, array, function, code, table, atoms] =
        [128, 192, 240, 288, 336, 400, 500, 800];
    let mut memory = Memory(vec![0; 1700]);
    let texts = [
        (1, "null"),
        (2, "false"),
        (3, "true"),
        (4, "Array"),
        (200, "app.js"),
        (201, "main"),
    ];
    for ((atom, text), address) in texts.into_iter().zip((560..).step_by(32)) {
        memory.words(atoms + 4 * atom, &[address]);
        memory.words(address, &[text.len() as u32]);
        memory.bytes(address + 16, text.as_bytes());
    }
    memory.words(RUNTIME + 16, &[atoms, 0, 0, 0, native]);
    memory.words(context + 8, &[RUNTIME, 0, array, OBJECT]);
    memory.words(native, &[caller, 0, array, OBJECT]);
    memory.words(caller, &[0, 0, function, OBJECT, 0, 0, 0, 485]);
    memory.words(array + 16, &[520, 0, context]);
    memory.words(520, &[1, 0, 560 + 3 * 32, STRING]);
    memory.words(function + 16, &[536, 0, code]);
    memory.words(code, &[code, code, 0, 480, 16, 201]);
    memory.words(code + 48, &[context, 0, 200, 10, 1, 0, 6, table]);
    memory.bytes(table, &[13, 2, 0, 8, 4, 2]);
    let text = format!(
        r#"(module (memory 1) (data "<class_fields_init>")
          (func $JS_CallInternal (br_table {} (i32.const 0)) (call 0) {}) (func $JS_RunGC))"#,
        "0 ".repeat(250),
        "nop ".repeat(10_000),
    );
    (wat::parse_str(text).unwrap(), memory.0)
}

/// Its module and its memory.
pub fn ruby() -> (Vec<u8>, Vec<u8>) {
    const EMBEDDED_ARRAY: u32 = 7 | 1 << 13;
    const METHOD_ENTRY: u32 = 26 | 6 << 12;
    let [
        context,
        thread,
        stack,
        class,
        code,
        body,
        entry,
        symbols,
        names,
    ] = [64, 112, 200, 400, 480, 500, 640, 720, 736];
    let mut memory = Memory(vec![0; 1600]);
    let [plus, array, main, file] = [1100, 1124, 1148, 1172];
    for (address, text) in [
        (plus, "+"),
        (array, "Array"),
        (main, "main"),
        (file, "app.rb"),
    ] {
        memory.words(address, &[5, 0, text.len() as u32]);
        memory.bytes(address + 12, text.as_bytes());
    }
    memory.words(16, &[context, symbols]);
    memory.words(context, &[stack, 35, stack + 56, 0, 0, 0, 0, thread]);
    memory.words(thread + 20, &[context]);
    memory.words(stack, &[entry, 0, 0x5555_0083, entry, 0, 0x1111_0003]);
    memory.words(stack + 56, &[0, 0, 0, 0, stack + 8]);
    memory.words(stack + 84, &[1000 + 4 * 60, 0, code, 0, stack + 20]);
    memory.words(class, &[2]);
    memory.words(class + 0x4c, &[array]);
    memory.words(code, &[26 | 7 << 12, 0, body]);
    memory.words(body, &[1, 100, 1000]);
    memory.words(body + 0x34, &[file, main, main, 3]);
    memory.words(body + 0x58, &[1200, 0, 2, 1300, 0, 0, 0, code]);
    memory.words(1200, &[4, 0, 0, 5]);
    memory.words(1300 + 48, &[1, 0, 0, 0, 2]);
    memory.words(entry, &[METHOD_ENTRY, class, entry + 20, 0, class]);
    memory.words(entry + 40, &[b'+'.into()]);
    memory.words(symbols, &[EMBEDDED_ARRAY | 1 << 15, 0, names]);
    memory.words(names, &[EMBEDDED_ARRAY | 88 << 15]);
    memory.words(names + 8 + 8 * u32::from(b'+'), &[plus]);
    let text = r#"(module (memory 1) (data "RUBY_GC_HEAP_ ruby 3.4.1")
      (func $gc_start (drop (i32.load (i32.const 16))) (drop (i32.load offset=20 (i32.const 0)))))"#;
    (wat::parse_str(text).unwrap(), memory.0)
}
