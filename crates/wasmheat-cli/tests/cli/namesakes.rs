//! Functions of one name in several files stay apart in every view.

use wasmheat::Profile;
use wasmheat::profile::{Function, LabelsId, Line, Location, Mapping, ValueType};
use wasmheat_report::{Grouping, Top};

use crate::support::{Sandbox, built};

/// The file and the own cost of each row of this name.
fn rows(profile: &Profile, sample_type: usize, name: &str) -> Vec<(String, i64)> {
    let rows = Top::new(profile, sample_type, Grouping::Function)
        .rows
        .into_iter();
    let file_name = |file: &str| file.rsplit('/').next().unwrap().to_owned();
    let named = rows.filter(|row| row.name == name);
    let mut rows = Vec::from_iter(named.map(|row| (file_name(row.file), row.own)));
    rows.sort();
    rows
}

/// A stack for each mapping, name, file and value.
fn profile_of(functions: &[(&str, &str, &str, i64)]) -> Profile {
    let mut profile = Profile::new(vec![ValueType::new("samples", "count")]);
    for (mapping, name, file, value) in functions {
        let mut function = Function::new(*name);
        (function.file, function.start_line) = ((*file).to_owned(), 1);
        let line = Line::new(profile.add_function(function), 2, 0);
        let mapping = profile.add_mapping(Mapping::new(*mapping));
        let location = profile.add_location(Location::new(Some(mapping), 0, vec![line]));
        let stack = profile.add_stack(None, location);
        profile.add_sample(stack, LabelsId::NONE, &[*value]);
    }
    profile
}

#[test]
fn every_view_keeps_the_modules_of_python_apart() {
    let sandbox = Sandbox::new();
    for (folder, values) in [("base", [1, 20, 300]), ("new", [1, 25, 300])] {
        let files =
            ["app.py", "a/__init__.py", "b/__init__.py"].map(|file| format!("/{folder}/{file}"));
        let functions =
            [0, 1, 2].map(|at| ("[python]", "<module>", files[at].as_str(), values[at]));
        profile_of(&functions)
            .save(sandbox.path(&format!("{folder}.pb.gz")))
            .unwrap();
    }
    let printed = |arguments: &[&str]| sandbox.succeed(arguments).stdout;
    assert_eq!(
        printed(&["top", "new.pb.gz", "--by", "line"])
            .matches("<module>")
            .count(),
        3
    );
    assert_eq!(
        printed(&["annotate", "new.pb.gz", "<module>"])
            .matches("<module>")
            .count(),
        3
    );
    assert!(printed(&["top", "new.pb.gz", "--tree"]).contains("7.7%  <module> (a/__init__.py)"));
    let changes = printed(&["diff", "base.pb.gz", "new.pb.gz", "-o", "diff.html"]);
    let [_, _, change, _] = Vec::from_iter(changes.lines())[..] else {
        panic!("{changes}");
    };
    assert!(
        change.contains("+5  +25.00%") && change.ends_with("a/__init__.py"),
        "{changes}"
    );

    let written = |name: &str| {
        sandbox.succeed(&["convert", "new.pb.gz", "-o", name]);
        std::fs::read_to_string(sandbox.path(name)).unwrap()
    };
    assert_eq!(
        written("a.folded"),
        "<module> (a/__init__.py) 25\n<module> (app.py) 1\n<module> (b/__init__.py) 300\n"
    );
    let report = std::fs::read_to_string(sandbox.path("diff.html")).unwrap();
    let exports = [
        "a.svg",
        "a.html",
        "a.json",
        "a.speedscope.json",
        "a.callgrind",
    ]
    .map(written);
    for (position, text) in exports.iter().chain([&report]).enumerate() {
        assert!(
            text.contains("a/__init__.py") && text.contains("b/__init__.py"),
            "{position}"
        );
    }
}

#[test]
fn imports_and_unnamed_functions_belong_to_their_modules() {
    let profile = profile_of(&[
        ("[host]", "log", "env", 1),
        ("[host]", "log", "console", 2),
        ("a.wasm", "func[3]", "", 4),
        ("b.wasm", "func[3]", "", 8),
    ]);
    assert_eq!(
        rows(&profile, 0, "log"),
        [("console".into(), 2), ("env".into(), 1)]
    );
    assert_eq!(
        rows(&profile, 0, "func[3]"),
        [("".into(), 4), ("".into(), 8)]
    );
}

#[test]
#[ignore = "needs guests/symbols/build"]
fn static_functions_of_c_are_told_apart_by_the_file_that_declares_them() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&["run", "-e", "fuel", &built("symbols/plain/namesakes.wasm")]);
    let profile = sandbox.profile();
    assert_eq!(
        rows(&profile, 0, "step"),
        [("first.c".into(), 3), ("second.c".into(), 5)]
    );
    assert_eq!(rows(&profile, 0, "shared"), [("shared.h".into(), 8)]);
    let main = profile
        .functions()
        .filter(|(_, it)| it.name == "main" && it.declaring_file.ends_with("namesakes/main.c"));
    assert_eq!(main.count(), 2);
    let rows = rows(&profile, 1, "main").into_iter();
    assert_eq!(
        rows.filter(|(file, _)| file == "main.c" || file == "elsewhere.inc")
            .count(),
        1
    );
}

#[test]
#[ignore = "needs guests/build"]
fn functions_of_cpython_keep_their_own_files() {
    let library = "def work(size):\n    return bytearray(size)\n";
    let sandbox = Sandbox::with("small.py", library)
        .and("large.py", library)
        .and(
            "app.py",
            "import small, large\nsmall.work(1 << 20)\nlarge.work(3 << 20)\n",
        );
    let python = format!("{}::/python", built("cpython"));
    let options = [
        "--env",
        "PYTHONHOME=/python",
        "--dir",
        &python,
        "--dir",
        ".::/app",
    ];
    let command = [&built("cpython.wasm"), "-S", "-B", "/app/app.py"];
    sandbox.succeed(&[&["run", "-e", "heap"], &options[..], &command].concat());
    let profile = sandbox.profile();
    let rows = rows(
        &profile,
        profile.sample_type("alloc_space").unwrap(),
        "work",
    );
    let megabytes = Vec::from_iter(
        rows.iter()
            .map(|(file, bytes)| (file.as_str(), bytes >> 20)),
    );
    assert_eq!(megabytes, [("large.py", 3), ("small.py", 1)]);
}

#[test]
fn functions_that_have_only_a_number_are_shown_with_their_module() {
    let module = |work: &str| {
        let text = format!(r#"(module (func {work}) (func (export "_start") (call 0)))"#);
        wat::parse_str(text).unwrap()
    };
    let sandbox = Sandbox::with("a.wasm", module("")).and("b.wasm", module("(drop (i32.const 1))"));
    for (output, module) in [("a.pb.gz", "a.wasm"), ("b.pb.gz", "b.wasm")] {
        sandbox.succeed(&["run", "-e", "fuel", "-o", output, module]);
    }
    sandbox.succeed(&["merge", "a.pb.gz", "b.pb.gz", "-o", "wasmheat.pb.gz"]);
    let modules = |profile| {
        let table = sandbox.succeed(&["top", profile]).stdout;
        let rows = table.lines().filter_map(|row| row.split_once("func[0]"));
        Vec::from_iter(
            rows.map(|(_, rest)| rest.rsplit(['/', '\\', ' ']).next().unwrap().to_owned()),
        )
    };
    assert_eq!(modules("wasmheat.pb.gz"), ["b.wasm", "a.wasm"]);
    assert_eq!(modules("a.pb.gz"), [""]);
}
