//! Whose code a function is, by the paths that toolchains write.

use wasmheat_report::{Corrections, Grouping, MyCode, Summary, Top};

use crate::located;

/// Each is a frame, its package, and whether it is the user's.
#[rustfmt::skip]
const FRAMES: &[(&str, &str, bool)] = &[
    ("shop::main @/home/u/shop/src/main.rs", "shop", true),
    ("shop::lib::add @/home/u/library/src/lib/add.rs", "library", true),
    ("core::fmt::write @/rustc/59807616/library/core/src/fmt/mod.rs", "core", false),
    ("std::rt::start @library/std/src/rt.rs", "std", false),
    ("hashbrown::find @/rust/deps/hashbrown-0.15.2/src/raw/mod.rs", "hashbrown", false),
    ("sha2::block @C:\\Users\\u\\.cargo\\registry\\src\\index-6f\\sha-2-0.10.8\\src\\lib.rs", "sha-2", false),
    ("fork::run @/home/u/.cargo/git/checkouts/fork-4f1c0a9be27d3355/1a2b/src/lib.rs", "fork", false),
    ("draw @game/render.cpp", "game", true),
    ("std::sort @/opt/wasi-sdk/share/wasi-sysroot/include/c++/v1/__algorithm/sort.h", "libc++", false),
    ("memcpy @./libc-top-half/musl/src/string/memcpy.c", "libc", false),
    ("dlmalloc @/emsdk/emscripten/system/lib/dlmalloc.c", "libc", false),
    ("inflate @/game/build/_deps/zlib-src/inflate.c", "zlib-src", false),
    ("main.main @/home/u/api/main.go", "main", true),
    ("example.com/api/store.(*DB).Get @/home/u/api/store/db.go", "example.com/api/store", true),
    ("encoding/json.Marshal @/usr/local/go/src/encoding/json/encode.go", "encoding/json", false),
    ("gopkg.in/yaml%2ev3.Unmarshal @/go/pkg/mod/gopkg.in/yaml.v3@v3.0.1/yaml.go", "gopkg.in/yaml%2ev3", false),
    ("main.sieve @/home/u/primes/src/main.zig", "primes", true),
    ("mem.sort @/opt/zig-0.15/lib/std/mem.zig", "std", false),
    ("List.add @org-dartlang-sdk:///lib/collection/list.dart", "dart", false),
    ("parse @/home/u/.pub-cache/hosted/pub.dev/yaml-3.1.2/lib/yaml.dart", "yaml", false),
    ("no_file", "[unknown]", false),
    ("handle @/app/shop.py", "app", true),
    ("loads @/python/lib/python3.11/json/__init__.py", "json", false),
    ("mem.copy @/venv/lib/python3.11/site-packages/ziglang/lib/std/mem.zig", "std", false),
    ("trim @/home/u/game/lib/std/util.c", "std", true),
    ("render @/venv/lib/python3.12/site-packages/jinja2/runtime.py", "jinja2", false),
];

fn mine(frames: &str, corrections: &Corrections) -> String {
    let profile = located(&[(frames, 1)]);
    let charged = MyCode::new(&profile, corrections).charged();
    let mut names = charged.stack_names(charged.samples().next().unwrap().stack);
    names.sort();
    names.join(" ")
}

#[test]
fn paths_and_names_give_a_package_and_an_owner() {
    for (frame, package, is_mine) in FRAMES {
        let profile = located(&[(frame, 1)]);
        let found = Top::new(&profile, 0, Grouping::Package).rows[0].name;
        let is_known = MyCode::new(&profile, &Corrections::default()).is_known();
        assert_eq!((found, is_known), (*package, *is_mine), "{frame}");
    }
}

#[test]
fn an_interpreter_is_not_the_user_s_and_rust_s_names_do_without_files() {
    let none = Corrections::default();
    assert_eq!(
        mine(
            "eval @Python/ceval.c;handle @/app/shop.py;sort @Objects/list.c",
            &none
        ),
        "handle"
    );
    assert_eq!(
        mine(
            "std::rt::start;shop::main;serde::de;<shop::A as b::C>::d",
            &none
        ),
        "<shop::A as b::C>::d shop::main"
    );
}

#[test]
fn corrections_name_packages_folders_files_and_functions() {
    let frames = "a @/w/src/a.c;b @/w/src/gen/b.c;c @/w/vendor/zlib/c.c";
    for (added, removed, expected) in [
        ("zlib", "", "a b c"),
        ("c", "gen", "a c"),
        ("vendor/", "*.c", "[not your code]"),
        ("", "./src/a.c", "b"),
        ("", "en", "a b"),
    ] {
        let mut corrections = Corrections::default();
        corrections
            .mine
            .extend((!added.is_empty()).then(|| added.to_owned()));
        corrections
            .not_mine
            .extend((!removed.is_empty()).then(|| removed.to_owned()));
        assert_eq!(mine(frames, &corrections), expected, "{added} {removed}");
    }
}

#[test]
fn a_long_name_keeps_its_method_and_the_columns() {
    let name = format!(
        "std::map<{}int>::operator[](int const&)",
        "std::basic_string<char>, ".repeat(60)
    );
    let profile = located(&[(&format!("{name} @a.cpp #3"), 2), ("main @a.cpp #9", 1)]);
    let mut top = Top::new(&profile, 0, Grouping::Function);
    for width in [None, Some(80)] {
        let text = top.render(9, width, None);
        assert!(text.contains("std::map::operator[]  a.cpp:3\n"), "{text}");
        assert!(text.contains("main                  a.cpp:9\n"), "{text}");
    }
    top.has_full_names = true;
    assert!(top.render(9, Some(80), None).contains(&name));
}

#[test]
fn a_project_under_a_folder_of_libraries_is_known_by_its_main() {
    let frames = "_start @/wasi-libc/crt1.c;main @/w/vendor/game/main.c;draw @/w/vendor/game/draw.c;png @/w/vendor/png/png.c";
    assert_eq!(mine(frames, &Corrections::default()), "draw main");
}

#[test]
fn a_line_is_one_row_with_its_closures_and_instances() {
    let profile = located(&[
        ("app::load @a.rs #1", 40),
        (
            "app::add::<u8> @a.rs #6;app::add::<u8>::{closure#0} @a.rs #6",
            25,
        ),
        (
            "app::add::<u8> @a.rs #6;std::sort::<u8> @library/std/src/a.rs",
            15,
        ),
        (
            "app::add::<u16> @a.rs #6;std::sort::<u16> @library/std/src/a.rs",
            20,
        ),
    ]);
    let my_code = MyCode::new(&profile, &Corrections::default());
    let expected = "\
fuel: 100
cost      %  your function    line
  60  60.0%  app::add::<u16>  a.rs:6
               35.0% in std::sort
  40  40.0%  app::load        a.rs:1

";
    assert_eq!(Summary::new(&my_code, None, None).lead(0), expected);
}

#[test]
fn a_line_of_a_macro_is_named_after_its_costliest_function() {
    let profile = located(&[
        ("app::get @a.rs #3", 1),
        (
            "app::get_all @a.rs #3;app::get_all::{closure#0} @a.rs #3",
            90,
        ),
        ("app::get_all @a.rs #3", 9),
    ]);
    let my_code = MyCode::new(&profile, &Corrections::default());
    let lead = Summary::new(&my_code, None, None).lead(0);
    assert!(lead.contains("100.0%  app::get_all   a.rs:3"), "{lead}");
}
