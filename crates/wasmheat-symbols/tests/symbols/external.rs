use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use wasmheat_symbols::Frame;
use wasmheat_wasm::Binary;

use crate::support::{
    EXAMPLE, all_frames, edited, instructions, stripped, symbolizer, with_section,
};

fn expected() -> Vec<Vec<Frame>> {
    all_frames(&mut symbolizer(EXAMPLE, None), EXAMPLE)
}

fn only_debug_sections() -> Vec<u8> {
    edited(EXAMPLE, |name, data| {
        name.parse::<u8>().is_err().then(|| data.to_vec())
    })
}

fn with_symbols(module: &[u8], symbols: &[u8]) -> Result<Vec<Vec<Frame>>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, symbols).unwrap();
    let mut symbolizer = symbolizer(module, None);
    symbolizer
        .use_symbols_file(file.path())
        .map_err(|error| error.to_string())?;
    Ok(all_frames(&mut symbolizer, module))
}

#[test]
fn a_stripped_build_takes_symbols_from_a_file_that_matches() {
    for symbols in [EXAMPLE.to_vec(), only_debug_sections()] {
        assert!(with_symbols(&stripped(EXAMPLE), &symbols).unwrap() == expected());
    }
}

#[test]
fn a_file_that_does_not_match_is_refused() {
    let other = wat::parse_str(format!(
        "(module (func {0}) (func {0}))",
        "nop ".repeat(900)
    ))
    .unwrap();
    let with_id = |bytes, id| with_section(bytes, "build_id", id);
    for (module, symbols, reason) in [
        (other.clone(), EXAMPLE.to_vec(), "its code differs"),
        (
            other,
            only_debug_sections(),
            "no code, build id or DWARF that matches",
        ),
        (
            with_id(stripped(EXAMPLE), "a"),
            with_id(only_debug_sections(), "b"),
            "build id differs",
        ),
        (
            stripped(EXAMPLE),
            b"hello".to_vec(),
            "not WebAssembly, a source map or a symbol map",
        ),
    ] {
        let error = with_symbols(&module, &symbols).err().unwrap();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn external_debug_info_is_followed_to_local_files_only() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("app debug.wasm"), EXAMPLE).unwrap();
    let follow = |url: &str| {
        let module = with_section(stripped(EXAMPLE), "external_debug_info", url);
        let mut symbolizer = symbolizer(&module, Some(&folder.path().join("app.wasm")));
        (
            all_frames(&mut symbolizer, &module) == expected(),
            symbolizer.warnings().join("\n"),
        )
    };
    assert_eq!(follow("app debug.wasm"), (true, String::new()));
    assert_eq!(follow("app%20debug.wasm"), (true, String::new()));
    for (url, warning) in [
        ("https://example.org/a.wasm", "not a local file"),
        (".", "not a regular file"),
        ("gone", "cannot read"),
    ] {
        let (is_found, warnings) = follow(url);
        assert!(!is_found && warnings.contains(warning), "{url}: {warnings}");
    }
}

#[test]
fn a_source_map_gives_lines_and_does_not_leak_into_the_next_function() {
    let module =
        wat::parse_str("(module (func $mapped nop nop nop) (func $unmapped nop))").unwrap();
    let offsets = instructions(&module).1;
    let mut map = sourcemap::SourceMapBuilder::new(None);
    map.add(0, offsets[1].0, 4, 2, Some("app.ts"), None, false);
    map.add(0, offsets[2].0, 6, 0, Some("lib.ts"), None, false);
    let mut json = Vec::new();
    map.into_sourcemap().to_writer(&mut json).unwrap();

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("app.map"), &json).unwrap();
    let linked = with_section(module.clone(), "sourceMappingURL", "./app.map");
    let by_link = all_frames(
        &mut symbolizer(&linked, Some(&folder.path().join("app.wasm"))),
        &linked,
    );
    for frames in [by_link, with_symbols(&module, &json).unwrap()] {
        let places: Vec<_> = frames
            .iter()
            .map(|at| format!("{} {}:{}", at[0].name, at[0].file, at[0].line))
            .collect();
        assert_eq!(
            places,
            [
                "mapped app.ts:5",
                "mapped app.ts:5",
                "mapped lib.ts:7",
                "mapped lib.ts:7",
                "unmapped :0",
                "unmapped :0"
            ]
        );
    }
    assert!(
        with_symbols(EXAMPLE, &json)
            .err()
            .unwrap()
            .contains("outside the module's code")
    );
}

#[test]
fn an_instruction_without_a_source_belongs_to_the_line_around_it() {
    let module = wat::parse_str("(module (func nop nop nop nop nop))").unwrap();
    let json = br#"{"sources":["a.ts"],"mappings":"uBAAA,C,CAAE,C,CACA"}"#;
    let frames = with_symbols(&module, json).unwrap();
    let lines = Vec::from_iter(frames.iter().map(|it| it[0].line));
    assert_eq!(lines, [1, 1, 1, 0, 2, 2]);
}

#[test]
fn a_source_map_has_a_root_and_is_checked_throughout() {
    let module = wat::parse_str("(module (func nop))").unwrap();
    let place = |mappings: &str| {
        let json = format!(
            r#"{{"sourceRoot":"src/","sources":["a.ts","/b.ts"],"names":["f"],"mappings":"{mappings}"}}"#
        );
        let frames = with_symbols(&module, json.as_bytes())?.remove(0);
        Ok::<_, String>(format!(
            "{} {}:{}",
            frames[0].name, frames[0].file, frames[0].line
        ))
    };
    assert_eq!(place("uBAEAA;").unwrap(), "f src/a.ts:3");
    assert_eq!(place("uBCAA").unwrap(), "func[0] /b.ts:1");
    let url = br#"{"sources":["file:///my%20app/a.dart"],"mappings":"uBAAA"}"#;
    assert_eq!(
        with_symbols(&module, url).unwrap()[0][0].file,
        "/my app/a.dart"
    );
    // Of the mappings at one offset, the last holds.
    assert_eq!(place("uB,ACAA").unwrap(), "func[0] /b.ts:1");
    for (mappings, cause) in [
        ("uBA////////////PA", "malformed number"),
        ("uBAAg", "malformed number"),
        ("uBAé", "malformed number"),
        ("uBA", "1, 4 or 5 fields"),
        ("uBAAAAA", "1, 4 or 5 fields"),
        ("uBEAA", "does not exist"),
        ("uBAAAC", "does not exist"),
        (";uBAAA", "outside the module's code"),
        (&",".repeat(32_000_001), "32 million entries"),
    ] {
        let error = place(mappings).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_source_map_in_a_data_url_gives_lines_and_the_text_of_its_sources() {
    let module = wat::parse_str("(module (func nop))").unwrap();
    // Longer than the names that wasm allows.
    let text = "x".repeat(200_000);
    let json = format!(
        r#"{{"sourceRoot":"./src","sources":["a.ts","b.ts"],"sourcesContent":["{text}",null],"mappings":"uBAEA"}}"#
    );
    let encoded = BASE64_STANDARD.encode(&json);
    for url in [
        format!("data:application/json;charset=utf-8;base64,{encoded}"),
        format!("data:application/json,{}", json.replace('"', "%22")),
    ] {
        let linked = with_section(module.clone(), "sourceMappingURL", &url);
        let (mut symbolizer, offset) = (symbolizer(&linked, None), instructions(&linked).1[0]);
        let frame = symbolizer.frames(offset).remove(0);
        assert_eq!((frame.file.as_str(), frame.line), ("./src/a.ts", 3));
        assert_eq!(
            symbolizer.embedded_source(offset, "src/a.ts"),
            Some(text.as_str())
        );
        for other in ["src/b.ts", "a.ts"] {
            assert_eq!(symbolizer.embedded_source(offset, other), None);
        }
    }
    let broken = with_section(module, "sourceMappingURL", "data:;base64,?");
    let mut symbolizer = symbolizer(&broken, None);
    all_frames(&mut symbolizer, &broken);
    assert!(symbolizer.warnings()[0].contains("not valid Base64"));
}

#[test]
fn a_symbol_map_names_exactly_the_module_s_functions() {
    let module =
        wat::parse_str(r#"(module (import "a" "b" (func)) (func) (func) (func))"#).unwrap();
    let map = "\u{feff}0:b\r\n1:a::f\\28int\\2c\\20char\\29\r\n\r\n3:3\r\n2:gr\\c3\\b6\\c3\\9fe\\n";
    let frames = with_symbols(&module, map.as_bytes()).unwrap();
    let names = Vec::from_iter(frames.iter().map(|frames| &frames[0].name));
    assert_eq!(names, ["a::f(int, char)", "größe\\n", "func[3]"]);

    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "0:b\n1:main\n2:malloc\n3:free\n").unwrap();
    let mut symbolizer = symbolizer(&module, None);
    symbolizer.use_symbols_file(file.path()).unwrap();
    let found = symbolizer.functions(0, &|name| name == "malloc").remove(0);
    assert_eq!((found.index, found.is_export_alone), (2, false));

    for (map, cause) in [
        ("0:a\n1:b\n2:c", "names 3 functions, and the module has 4"),
        ("0:a\n1:b\n2:c\n3:d\n4:e", "names function 4"),
        ("0:a\n1:b\n1:c\n3:d", "line 3 names function 1 again"),
        ("0:a\n1 b", "line 2 of the symbol map"),
    ] {
        let error = with_symbols(&module, map.as_bytes()).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_stripped_module_is_made_again_from_its_unstripped_build() {
    let whole = Binary::parse(EXAMPLE.to_vec()).unwrap();
    let without_dwarf = edited(EXAMPLE, |name, data| {
        (!name.starts_with(".debug")).then(|| data.to_vec())
    });
    for bytes in [stripped(EXAMPLE), without_dwarf] {
        let id = Binary::parse(bytes.clone()).unwrap().build_id();
        assert!(whole.stripped_to(bytes.len(), &id).unwrap().bytes() == bytes);
        assert!(whole.stripped_to(bytes.len(), &"0".repeat(32)).is_none());
    }
}
