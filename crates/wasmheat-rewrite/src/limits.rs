//! How large a file and its parts may be, before and after rewriting.

use std::fmt::Display;

use wasmparser::{
    BinaryReader, ComponentType, ComponentTypeDeclaration, Encoding, Parser, Payload,
};

use crate::Error;

#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub most: usize,
    unit: &'static str,
}

// Ours.
pub(crate) const FILE_BYTES: Limit = Limit::new(u32::MAX as usize, "bytes");
/// The validator's memory grows with the square of this.
const PARTS: Limit = Limit::new(4096, "core modules and components");
const COMPONENT_DEPTH: Limit = Limit::new(100, "levels of components");
const TYPE_DEPTH: Limit = Limit::new(100, "levels of component types");

// Those that all engines have agreed on.
pub(crate) const MODULE_BYTES: Limit = Limit::new(1 << 30, "bytes");
pub(crate) const BODY_BYTES: Limit = Limit::new(7_654_321, "bytes");
pub(crate) const LOCALS: Limit = Limit::new(50_000, "locals");
pub(crate) const TYPES: Limit = Limit::new(1_000_000, "types");
pub(crate) const FUNCTIONS: Limit = Limit::new(1_000_000, "functions");
pub(crate) const GLOBALS: Limit = Limit::new(1_000_000, "globals");
pub(crate) const MEMORIES: Limit = Limit::new(100, "memories");

impl Limit {
    const fn new(most: usize, unit: &'static str) -> Self {
        Self { most, unit }
    }

    fn check_input(self, count: usize) -> Result<(), Error> {
        self.check("it has", count)
    }

    pub fn check_output(self, part: impl Display, count: usize) -> Result<(), Error> {
        self.check(format_args!("{part} would have"), count)
    }

    fn check(self, subject: impl Display, count: usize) -> Result<(), Error> {
        let Self { most, unit } = self;
        match count <= most {
            true => Ok(()),
            false => Err(Error::TooLarge(format!(
                "{subject} more than {most} {unit}"
            ))),
        }
    }
}

/// Refuses a file that would crash or stall wasmparser, which is also what an engine validates with.
pub fn check_limits(wasm: &[u8]) -> Result<(), Error> {
    FILE_BYTES.check_input(wasm.len())?;
    if !Parser::is_component(wasm) {
        return Ok(());
    }
    let (mut parts, mut depth) = (0, 0);
    for payload in Parser::new(0).parse_all(wasm) {
        match payload.map_err(Error::invalid)? {
            Payload::Version { encoding, .. } => {
                (parts, depth) = (parts + 1, depth + 1);
                PARTS.check_input(parts)?;
                if encoding == Encoding::Component {
                    COMPONENT_DEPTH.check_input(depth)?;
                }
            }
            Payload::End(_) => depth -= 1,
            Payload::ComponentTypeSection(types) => {
                let range = types.range();
                check_type_depth(BinaryReader::new(&wasm[range.clone()], range.start))?;
            }
            _ => {}
        }
    }
    Ok(())
}

/// The parser reads a component's type section by recursion, and would overflow the stack.
fn check_type_depth(mut section: BinaryReader<'_>) -> Result<(), Error> {
    const TYPE_DECLARATION: u8 = 0x01;
    const COMPONENT_OR_INSTANCE: [u8; 2] = [0x41, 0x42];
    // How many entries are left in the section, and in each type that is open.
    let mut left = vec![section.read_var_u32().map_err(Error::invalid)?];
    while let Some(entries) = left.pop() {
        if entries == 0 {
            continue;
        }
        let is_declaration = !left.is_empty();
        left.push(entries - 1);
        let mut ahead = section.clone();
        let mut next_byte = || ahead.read_u8().map_err(Error::invalid);
        let is_type = !is_declaration || next_byte()? == TYPE_DECLARATION;
        if is_type && COMPONENT_OR_INSTANCE.contains(&next_byte()?) {
            TYPE_DEPTH.check_input(left.len())?;
            left.push(ahead.read_var_u32().map_err(Error::invalid)?);
            section = ahead;
        } else if is_declaration {
            (section.read::<ComponentTypeDeclaration<'_>>()).map_err(Error::invalid)?;
        } else {
            (section.read::<ComponentType<'_>>()).map_err(Error::invalid)?;
        }
    }
    Ok(())
}
