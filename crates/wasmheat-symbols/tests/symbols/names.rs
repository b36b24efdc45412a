use crate::support::{all_frames, edited, symbolizer};

fn names(bytes: &[u8]) -> (Vec<String>, Vec<String>) {
    let mut symbolizer = symbolizer(bytes, None);
    let names = all_frames(&mut symbolizer, bytes)
        .into_iter()
        .map(|frames| frames[0].name.clone());
    (names.collect(), symbolizer.warnings())
}

#[test]
fn each_function_takes_its_best_source() {
    let text = r#"(module (import "a" "b" (func))
      (func $_ZN3app4main17h0123456789abcdefE (export "exported")) (func (export "only_exported")) (func) (func))"#;
    let (names, warnings) = names(&wat::parse_str(text).unwrap());
    assert_eq!(names, ["app::main", "only_exported", "func[3]", "func[4]"]);
    assert!(warnings.is_empty());
}

#[test]
fn a_module_without_names_gets_advice() {
    let (names, warnings) =
        names(&wat::parse_str(r#"(module (func (export "_start")) (func))"#).unwrap());
    assert_eq!(names, ["_start", "func[1]"]);
    assert!(warnings[0].contains("has no function names") && warnings[0].contains("--symbols"));
}

#[test]
fn unnamed_functions_of_a_component_stay_apart() {
    let text =
        "(component (core module (func) (func $named)) (component (core module $lib (func))))";
    assert_eq!(
        names(&wat::parse_str(text).unwrap()).0,
        ["module[0].func[0]", "named", "lib.func[0]"]
    );
}

#[test]
fn a_broken_name_section_gives_a_warning() {
    let module = wat::parse_str(r#"(module (func $named (export "exported")))"#).unwrap();
    let cut = edited(&module, |name, data| {
        Some(data[..data.len() - usize::from(name == "name")].to_vec())
    });
    let (names, warnings) = names(&cut);
    assert_eq!(names, ["exported"]);
    assert!(warnings[0].contains("name section"), "{warnings:?}");
}
