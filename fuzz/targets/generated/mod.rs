//! Modules and components made from a fuzzer's bytes.

use arbitrary::{Result, Unstructured};
use wasm_encoder::{Component, ComponentSectionId, RawSection};
use wasmparser::{Validator, WasmFeatures};

/// A valid module, or a component around some.
pub fn file(input: &mut Unstructured<'_>) -> Result<Vec<u8>> {
    match input.ratio(1, 8)? {
        true => component(input, 3),
        false => module(input),
    }
}

fn module(input: &mut Unstructured<'_>) -> Result<Vec<u8>> {
    let config = wasm_smith::Config {
        min_types: 1,
        min_funcs: input.int_in_range(0..=4)?,
        max_funcs: 12,
        max_types: 12,
        max_imports: input.int_in_range(0..=6)?,
        max_memories: 3,
        max_tables: 3,
        max_table_elements: 20,
        max_globals: 6,
        max_exports: 6,
        max_element_segments: 4,
        max_data_segments: 3,
        max_instructions: 300,
        gc_enabled: input.arbitrary()?,
        simd_enabled: input.arbitrary()?,
        custom_descriptors_enabled: false,
        custom_page_sizes_enabled: true,
        shared_everything_threads_enabled: false,
        generate_custom_sections: input.arbitrary()?,
        ..Default::default()
    };
    Ok(wasm_smith::Module::new(config, input)?.to_bytes())
}

fn component(input: &mut Unstructured<'_>, depth: u32) -> Result<Vec<u8>> {
    let mut outer = Component::new();
    for _ in 0..input.int_in_range(0..=3)? {
        let (id, data) = match depth > 0 && input.arbitrary()? {
            true => (ComponentSectionId::Component, component(input, depth - 1)?),
            false => (ComponentSectionId::CoreModule, module(input)?),
        };
        let (id, data) = (id.into(), &data);
        outer.section(&RawSection { id, data });
    }
    Ok(outer.finish())
}

pub fn validate(wasm: &[u8]) -> wasmparser::Result<()> {
    let mut validator = Validator::new_with_features(WasmFeatures::all());
    validator.validate_all(wasm).map(drop)
}
