//! The images of `guests/hosts/build`, as they are and forged.

use wasmheat_core::wasm::Wasm;

use super::*;

/// With no names in its symbols, with an address map in arrays, and with one in blocks.
pub const VERSIONS: [u32; 3] = [14, 24, 51];

pub fn bytes(version: u32) -> Vec<u8> {
    let folder = env!("CARGO_MANIFEST_DIR");
    std::fs::read(format!("{folder}/tests/images/{version}.cwasm")).unwrap()
}

pub fn image(version: u32) -> Image {
    read(bytes(version)).unwrap()
}

/// The source of the images, with an edit.
pub fn original(old: &str, new: &str) -> Wasm {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../guests/hosts/guest.wat");
    let text = std::fs::read_to_string(path).unwrap();
    assert!(text.contains(old), "{old}");
    Wasm::from_bytes("guest.wat", text.replace(old, new)).unwrap()
}

pub fn read(bytes: Vec<u8>) -> io::Result<Image> {
    Image::read(&open(&bytes).unwrap(), None, u64::MAX)
}

fn forged(old: &[u8], new: &[u8]) -> io::Result<Image> {
    let mut bytes = bytes(51);
    let places = Vec::from_iter(memchr::memmem::find_iter(&bytes, old));
    assert!(!places.is_empty());
    (places.into_iter()).for_each(|at| bytes[at..at + new.len()].copy_from_slice(new));
    read(bytes)
}

#[test]
fn every_version_gives_the_names_and_instructions_of_the_original() {
    let wasm = original("", "");
    for version in VERSIONS {
        let image = image(version);
        let code = image.code_map(wasm.binary(), image.address_map().unwrap());
        assert_eq!(image.functions.len(), wasm.binary().function_count());
        for function in &image.functions {
            let middle = TextOffset(function.text.start.0.midpoint(function.text.end.0));
            let Origin::Instruction(offset) = code.origin(middle) else {
                panic!("{version}: {middle:?} is in no instruction");
            };
            let frames = wasm.symbolizer().frames(offset);
            assert_eq!(function.name.as_ref(), Some(&frames[0].name), "{version}");
        }
    }
}

#[test]
fn a_newer_version_is_read_as_far_as_it_checks_out() {
    let newer = forged(b"\0\x0251", b"\0\x0299").unwrap();
    assert!(
        newer
            .notes
            .iter()
            .any(|it| it.contains("Wasmtime 99 is newer"))
    );
    assert_eq!(newer.functions[0].name.as_deref(), Some("spin"));

    let mut map = image(51);
    map.address_map.push(0);
    assert_eq!(map.address_map(), None);
    let cut = forged(b".wasmtime.info", b".wasmtime.none").unwrap();
    assert!(
        cut.notes
            .iter()
            .any(|it| it.contains("are cut to 96 bytes"))
    );
}

#[test]
fn forged_symbols_are_refused() {
    for (old, new, cause) in [
        ("function[2]::hot", "function[1]::hot", "a function twice"),
        (
            "function[3]::cold",
            "function[9999999]",
            "too many functions",
        ),
        (
            "wasm[0]::function[2]",
            "wasm[7]::function[2]",
            "too many core modules",
        ),
        ("::function[", "::funktion[", "a form that is not known"),
    ] {
        let error = forged(old.as_bytes(), new.as_bytes()).err().unwrap();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn no_damage_makes_the_reader_panic() {
    let (mut random, mut read) = (fastrand::Rng::with_seed(17), 0);
    for version in VERSIONS {
        let whole = bytes(version);
        // Most of an image is padding, where damage would change nothing.
        let places = Vec::from_iter(
            (0..whole.len()).filter(|at| whole[at & !7..].iter().take(8).any(|it| *it != 0)),
        );
        for round in 0..500 {
            let mut bytes = whole.clone();
            for _ in 0..random.usize(1..8) {
                bytes[places[random.usize(..places.len())]] = [0, 0xff, random.u8(..)][round % 3];
            }
            read += usize::from(Image::exercise(bytes).is_ok());
        }
        for length in (0..whole.len()).step_by(97) {
            assert!(Image::exercise(whole[..length].to_vec()).is_err());
        }
    }
    assert!((100..1400).contains(&read), "{read}");
}
