//! The index of a module or component, its names, and the listing of its wasm.

#![no_main]

use arbitrary::{Arbitrary, Unstructured};
use wasmheat_fuzz::{profiles, reached, symbols};
use wasmheat_profile::{Function, LabelsId, Line, Location, Mapping, Profile, ValueType};
use wasmheat_report::Finder;
use wasmheat_symbols::Symbolizer;
use wasmheat_wasm::Binary;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Damage seldom leaves a module valid, and only valid ones are listed.
    let generated = || wasm_smith::Module::arbitrary(&mut Unstructured::new(bytes));
    let bytes = match bytes.starts_with(b"\0asm") {
        true => bytes.to_vec(),
        false => generated().map_or(Vec::new(), |module| module.to_bytes()),
    };
    let Ok(binary) = Binary::parse(bytes) else {
        return;
    };
    reached("an index");
    symbols::exercise(&binary, &mut Symbolizer::new(binary.clone(), None));

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, binary.bytes()).unwrap();
    let mut finder = Finder::default();
    finder.modules.push(file.path().to_owned());
    finder.symbols = Some(file.path().to_owned());
    profiles::list(&profile_of(&binary), &finder);
});

fn profile_of(binary: &Binary) -> Profile {
    let mut profile = Profile::new(vec![ValueType::new("samples", "count")]);
    let line = Line::new(profile.add_function(Function::new("work")), 0, 0);
    for offset in symbols::offsets(binary, 6) {
        let start = binary.module_range(offset).map_or(0, |range| range.start.0);
        let mut mapping = Mapping::new("");
        mapping.build_id = binary.build_id();
        (mapping.start, mapping.file_offset) = (start.into(), start.into());
        let mapping = Some(profile.add_mapping(mapping));
        let location = profile.add_location(Location::new(mapping, offset.0.into(), vec![line]));
        let stack = profile.add_stack(None, location);
        profile.add_sample(stack, LabelsId::NONE, &[1]);
    }
    profile
}
