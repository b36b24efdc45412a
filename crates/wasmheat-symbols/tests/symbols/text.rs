//! The text format, whose assembler must not be given very long lines.

use wasmheat_symbols::ShortLines;

use crate::support::{all_frames, stripped, symbolizer};

fn assemble(text: &str) -> Vec<u8> {
    let mut parser = wat::Parser::new();
    parser.generate_dwarf(wat::GenerateDwarf::Lines);
    parser.parse_str(Some("a.wat".as_ref()), text).unwrap()
}

#[test]
fn long_lines_are_broken_and_keep_their_code_lines_and_columns() {
    let tricky =
        r#"(func $"a (b" nop)(; ( (; " ;) ;) (data "\" ( ;; \\")(func (drop (i32.const 1)))"#;
    let line = String::from_iter((0..500).map(|at| tricky.replace("a (b", &format!("a (b{at}"))));
    let comment = format!(";; {}", "( \" ".repeat(500));
    let other = line.replace("a (b", "c");
    let text = format!("(module {line} {comment}\r\n\n  (func nop)\n{other}\n(func\n nop))");
    let short = ShortLines::of(&text).unwrap();
    let code = short.text.lines().filter(|line| !line.contains(&comment));
    assert!(code.map(str::len).max().unwrap() < 1100);

    let (expected, mut module) = (assemble(&text), assemble(&short.text));
    short.append_section(&mut module);
    assert!(stripped(&module) == stripped(&expected));
    let frames = |bytes| all_frames(&mut symbolizer(bytes, None), bytes);
    for (found, expected) in frames(&module).iter().zip(frames(&expected)) {
        assert_eq!(*found, expected);
    }
    assert_eq!(frames(&module).last().unwrap()[0].line, 6);

    assert!(ShortLines::of(&text.replace(")(", ")\n(")).is_none());
}
