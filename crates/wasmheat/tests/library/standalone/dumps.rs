//! Dumps as they are stored, and as they get damaged.

use wasmheat::standalone::{Instrumenter, Resolver, Storage, dump_of_memory};
use wasmheat::{Event, Wasm};

use super::{by_lines, dump_on_wasmtime, module, resolve};
use crate::support::summary;

const STORED: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/library/standalone/version-1"
);

fn kinds() -> [(&'static str, Instrumenter); 4] {
    [
        ("fuel", Instrumenter::new(Event::Fuel)),
        (
            "fuel-by-line",
            Instrumenter::new(Event::Fuel).storage(Storage::Globals),
        ),
        ("coverage", Instrumenter::new(Event::Coverage)),
        ("heap", Instrumenter::new(Event::Heap)),
    ]
}

fn guest() -> Wasm {
    Wasm::from_bytes(
        "guest.wat",
        std::fs::read(format!("{STORED}/guest.wat")).unwrap(),
    )
    .unwrap()
}

/// Never renew these files once they are released. A change to what they hold needs a new version.
#[test]
fn stored_dumps_give_what_a_new_run_gives() {
    for (name, instrumenter) in kinds() {
        let (path, dump) = (
            format!("{STORED}/{name}.dump"),
            dump_on_wasmtime(&instrumenter, &guest(), &[9, 4]),
        );
        if std::env::var_os("WASMHEAT_STORE_DUMPS").is_some() {
            std::fs::write(&path, &dump).unwrap();
        }
        let [stored, new] = [std::fs::read(path).unwrap(), dump]
            .map(|it| by_lines(&resolve(&guest(), &it), usize::MAX));
        assert!(stored.len() > 1);
        assert_eq!(stored, new, "{name}");
    }
}

#[test]
fn a_dump_that_is_cut_or_changed_anywhere_is_refused() {
    let wasm = guest();
    for (name, instrumenter) in kinds() {
        let dump = dump_on_wasmtime(&instrumenter, &wasm, &[2]);
        let mut resolver = Resolver::new([wasm.clone()]);
        for at in 0..dump.len() {
            assert!(resolver.add(&dump[..at]).is_err(), "{name} cut at {at}");
            let mut changed = dump.clone();
            changed[at] ^= 1 << (at % 8);
            assert!(resolver.add(&changed).is_err(), "{name} changed at {at}");
        }
        assert!(resolver.profile().is_err());
    }
}

#[test]
fn a_refusal_names_its_cause() {
    let text = |number| {
        format!(r#"(module (func $run (export "run") (param i32) (drop (i32.const {number}))))"#)
    };
    let (wasm, fuel) = (module(&text(1)), Instrumenter::new(Event::Fuel));
    let dump = dump_on_wasmtime(&fuel, &wasm, &[0]);
    let coverage = dump_on_wasmtime(&Instrumenter::new(Event::Coverage), &wasm, &[0]);
    let probed = Wasm::from_bytes("probed.wasm", fuel.instrument(&wasm).unwrap()).unwrap();
    let newer = [&dump[..7], &[2], &dump[8..]].concat();
    for (wasm, bytes, cause) in [
        (
            &module(&text(2)),
            &dump[..],
            "of another module than test.wat",
        ),
        (&probed, &dump, "probed.wasm has probes"),
        (&wasm, &dump[..dump.len() - 8], "cut short"),
        (&wasm, &newer, "version 2, and needs a newer wasmheat"),
        (
            &wasm,
            &[&dump[..], &coverage].concat(),
            "is of coverage, and those before it of fuel",
        ),
        (&wasm, wasm.bytes(), "a module, not a dump"),
        (&wasm, b"", "it is empty"),
        (&wasm, b"hello\n", "it holds no dump"),
    ] {
        let error = Resolver::new([wasm.clone()]).add(bytes).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert!(dump_of_memory(&[0; 1 << 16]).is_err());
}

#[test]
fn dumps_of_several_modules_add_up_in_one_file() {
    let named = |name: &str| {
        module(&format!(
            r#"(module (func ${name} (export "run") (param i32) (drop (i32.const {}))))"#,
            name.len()
        ))
    };
    let (first, second) = (named("first"), named("second"));
    let dump = |wasm| dump_on_wasmtime(&Instrumenter::new(Event::Fuel), wasm, &[0]);
    let mut resolver = Resolver::new([first.clone(), second.clone()]);
    resolver
        .add(&[dump(&first), dump(&second), dump(&first)].concat())
        .unwrap();
    assert_eq!(
        summary(&resolver.profile().unwrap(), 1),
        "first 4, second 2"
    );
}

#[test]
fn a_file_whose_last_dump_is_cut_adds_nothing() {
    let wasm = guest();
    let dump = dump_on_wasmtime(&Instrumenter::new(Event::Fuel), &wasm, &[1]);
    let mut resolver = Resolver::new([wasm]);
    assert!(resolver.add(&[&dump[..], &dump[..64]].concat()).is_err());
    assert!(resolver.profile().is_err());
}
