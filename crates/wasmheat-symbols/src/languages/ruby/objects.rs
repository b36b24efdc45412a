//! Ruby's strings, arrays, symbols and classes, in a 32-bit memory.

use crate::image::Read;
use crate::languages::spelled::MAX_TEXT_UNITS;

/// An object starts with its flags. These hold its type.
const TYPE_MASK: u64 = 0x1f;
const CLASS: u64 = 2;
const MODULE: u64 = 3;
const STRING: u64 = 5;
const ARRAY: u64 = 7;
const INTERNAL: u64 = 26;
/// A string lies elsewhere, an array's elements lie within it, or a class is a singleton.
const FIRST_USER_FLAG: u64 = 1 << 13;

const STRING_LENGTH: u64 = 8;
const STRING_CONTENT: u64 = 12;
const ARRAY_CONTENT: u64 = 8;
const ARRAY_POINTER: u64 = 16;
const CLASS_ATTACHED_OBJECT: u64 = 0x40;
const CLASS_PATH: u64 = 0x4c;

/// An id above this has its serial number after 4 bits.
const LAST_OPERATOR_ID: u64 = 170;
const SYMBOLS_PER_ARRAY: u64 = 512;

/// The kinds of the interpreter's internal objects.
#[derive(Clone, Copy)]
pub(super) enum Internal {
    SpecialVariables = 2,
    MethodEntry = 6,
    Code = 7,
}

#[derive(Clone, Copy)]
pub(super) struct Objects<'m>(pub &'m [u8]);

impl<'m> Objects<'m> {
    pub fn is(self, object: u64, kind: Internal) -> bool {
        self.flags(object, INTERNAL)
            .is_some_and(|flags| flags >> 12 & 15 == kind as u64)
    }

    pub fn string(self, object: u64) -> Option<&'m [u8]> {
        let content = match self.flags(object, STRING)? & FIRST_USER_FLAG {
            0 => object + STRING_CONTENT,
            _ => self.0.field(object, STRING_CONTENT)?,
        };
        (self.0).bytes_at(
            content,
            self.0.field(object, STRING_LENGTH)?.min(MAX_TEXT_UNITS),
        )
    }

    pub fn element(self, array: u64, index: u64) -> Option<u64> {
        let flags = self.flags(array, ARRAY)?;
        let (content, length) = match flags & FIRST_USER_FLAG {
            0 => (
                self.0.field(array, ARRAY_POINTER)?,
                self.0.field(array, ARRAY_CONTENT)?,
            ),
            _ => (array + ARRAY_CONTENT, flags >> 15 & 0x7f),
        };
        self.0.field(content, 4 * index).filter(|_| index < length)
    }

    /// The text of an id. `symbols` is an array of arrays, with a string and a symbol for each.
    pub fn symbol(self, symbols: u64, id: u64) -> Option<&'m [u8]> {
        let serial = if id > LAST_OPERATOR_ID { id >> 4 } else { id };
        let entries = self.element(symbols, serial / SYMBOLS_PER_ARRAY)?;
        self.string(self.element(entries, serial % SYMBOLS_PER_ARRAY * 2)?)
    }

    /// What goes before the name of one of a class's methods, such as `Array` and `#`. `None` if the
    /// class has no lasting name.
    pub fn owner(self, class: u64) -> Option<[&'m [u8]; 2]> {
        let (named, separator) = match self.flags(class, CLASS) {
            Some(flags) if flags & FIRST_USER_FLAG != 0 => {
                (self.0.field(class, CLASS_ATTACHED_OBJECT)?, b".")
            }
            _ => (class, b"#"),
        };
        self.flags(named, CLASS).or(self.flags(named, MODULE))?;
        let path = self.string(self.0.field(named, CLASS_PATH)?)?;
        (!path.starts_with(b"#<")).then_some([path, separator])
    }

    /// `None` unless it is an object of this type.
    fn flags(self, object: u64, ty: u64) -> Option<u64> {
        let flags = self
            .0
            .field(object, 0)
            .filter(|_| object.is_multiple_of(4))?;
        (flags & TYPE_MASK == ty).then_some(flags)
    }
}
