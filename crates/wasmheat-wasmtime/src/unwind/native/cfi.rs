//! Rules for the host's frames, from its `.eh_frame` tables.
//!
//! gimli reads the tables. framehop would not do: the first frame of a Wasmtime fiber and the
//! frame of a signal both need an expression that loads from memory.

use std::sync::Arc;

use gimli::{CfaRule, EhFrame, EhFrameHdr, NativeEndian, Operation, RegisterRule, UnwindSection};

use super::rule::{Address, Base, Rule, Saved};
use crate::platform::linux::arch;
use crate::platform::linux::images::{HostImages, Image};

const CACHE_BITS: u32 = 9;

type Section<'a> = EhFrame<gimli::EndianSlice<'a, NativeEndian>>;

/// Room for gimli to work in without allocating.
struct FixedStorage;

impl gimli::UnwindContextStorage<usize> for FixedStorage {
    type Rules = [(gimli::Register, RegisterRule<usize>); 64];
    type Stack = [gimli::UnwindTableRow<usize, Self>; 4];
}

#[derive(Clone, Copy)]
pub(super) enum HostCode {
    Described(Rule),
    /// In the executable or a library, with no rule that can be followed.
    Undescribed,
    /// In neither, so most likely compiled at run time.
    Foreign,
}

pub(super) struct HostRules {
    images: Arc<HostImages>,
    context: Box<gimli::UnwindContext<usize, FixedStorage>>,
    /// The same few return addresses come up in every sample.
    cache: Vec<(usize, HostCode)>,
}

impl HostRules {
    pub fn new(images: Arc<HostImages>) -> Self {
        Self {
            images,
            context: Box::new(gimli::UnwindContext::new_in()),
            cache: vec![(0, HostCode::Foreign); 1 << CACHE_BITS],
        }
    }

    pub fn code_at(&mut self, address: usize) -> HostCode {
        let slot = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - CACHE_BITS);
        if self.cache[slot].0 != address {
            let code = self.images.at(address).map_or(HostCode::Foreign, |image| {
                let rule = look_up(image, address as u64, &mut self.context);
                rule.map_or(HostCode::Undescribed, HostCode::Described)
            });
            self.cache[slot] = (address, code);
        }
        self.cache[slot].1
    }
}

fn look_up(
    image: &Image,
    address: u64,
    context: &mut gimli::UnwindContext<usize, FixedStorage>,
) -> Option<Rule> {
    let index = image.index()?;
    let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(index.as_ptr().addr() as u64);
    let index = EhFrameHdr::new(index, NativeEndian).parse(&bases, 8).ok()?;
    let start = index.eh_frame_ptr().direct().ok()?;
    let bases = bases.set_eh_frame(start);
    let mut section = EhFrame::new(image.bytes_from(start as usize)?, NativeEndian);
    section.set_vendor(arch::VENDOR);

    let entry = (index.table()?)
        .fde_for_address(&section, &bases, address, EhFrame::cie_from_offset)
        .ok()?;
    let row = entry
        .unwind_info_for_address(&section, &bases, context, address)
        .ok()?;
    let evaluate = |expression: &gimli::UnwindExpression<usize>| {
        address_of(expression, &section, entry.cie().encoding())
    };
    let saved = |register| match row.register(register) {
        None | Some(RegisterRule::SameValue) => Saved::Unchanged,
        Some(RegisterRule::Offset(offset)) => offset
            .wrapping_neg()
            .try_into()
            .map_or(Saved::Lost, Saved::Below),
        Some(RegisterRule::Expression(expression)) => {
            evaluate(&expression).map_or(Saved::Lost, Saved::At)
        }
        Some(_) => Saved::Lost,
    };
    Some(Rule {
        frame_end: match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => relative_to(*register, *offset)?,
            CfaRule::Expression(expression) => evaluate(expression)?,
        },
        return_address: saved(entry.cie().return_address_register()),
        frame_pointer: saved(arch::FRAME_POINTER),
        is_signal_frame: entry.is_signal_trampoline(),
    })
}

/// Reads the one shape of expression that matters: a register, then perhaps a load and a sum.
fn address_of(
    expression: &gimli::UnwindExpression<usize>,
    section: &Section<'_>,
    encoding: gimli::Encoding,
) -> Option<Address> {
    let mut operations = expression.get(section).ok()?.operations(encoding);
    let mut address = match operations.next().ok()?? {
        Operation::Register { register } => relative_to(register, 0)?,
        Operation::RegisterOffset {
            register, offset, ..
        } => relative_to(register, offset)?,
        _ => return None,
    };
    while let Some(operation) = operations.next().ok()? {
        address.load = Some(match (operation, address.load) {
            (Operation::Deref { .. }, None) => 0,
            (Operation::PlusConstant { value }, Some(0)) => value.try_into().ok()?,
            _ => return None,
        });
    }
    Some(address)
}

fn relative_to(register: gimli::Register, offset: i64) -> Option<Address> {
    let base = match register {
        arch::STACK_POINTER => Base::StackPointer,
        arch::FRAME_POINTER => Base::FramePointer,
        _ => return None,
    };
    Some(Address::new(base, offset.try_into().ok()?))
}
