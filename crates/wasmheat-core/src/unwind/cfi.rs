//! Rules for the host's frames, from its `.eh_frame` tables.
//!
//! gimli reads the tables. framehop would not do: the first frame of a Wasmtime fiber and the
//! frame of a signal both need an expression that loads from memory.

use gimli::{CfaRule, EhFrame, EhFrameHdr, NativeEndian, Operation, RegisterRule, UnwindSection};

use super::IS_AARCH64;
use super::rule::{Address, Base, Rule, Saved};

const STACK_POINTER: gimli::Register = match IS_AARCH64 {
    true => gimli::AArch64::SP,
    false => gimli::X86_64::RSP,
};
const FRAME_POINTER: gimli::Register = match IS_AARCH64 {
    true => gimli::AArch64::X29,
    false => gimli::X86_64::RBP,
};
const VENDOR: gimli::Vendor = match IS_AARCH64 {
    true => gimli::Vendor::AArch64,
    false => gimli::Vendor::Default,
};

type Section<'a> = EhFrame<gimli::EndianSlice<'a, NativeEndian>>;

/// Room for gimli to work in without allocating.
struct FixedStorage;

impl gimli::UnwindContextStorage<usize> for FixedStorage {
    type Rules = [(gimli::Register, RegisterRule<usize>); 64];
    type Stack = [gimli::UnwindTableRow<usize, Self>; 4];
}

/// The unwind tables of an executable or a library.
pub trait Tables {
    /// The address and the bytes of `.eh_frame_hdr`.
    fn index(&self) -> Option<(u64, &[u8])>;

    /// The bytes of `.eh_frame`, which the index puts at `address`. More may follow them.
    fn frames(&self, address: u64) -> Option<&[u8]>;
}

/// Reads rules from [`Tables`].
pub struct RuleReader(Box<gimli::UnwindContext<usize, FixedStorage>>);

impl Default for RuleReader {
    fn default() -> Self {
        Self(Box::new(gimli::UnwindContext::new_in()))
    }
}

impl RuleReader {
    /// `None` if the tables have no rule for `address` that can be followed.
    pub fn rule_at(&mut self, tables: &impl Tables, address: u64) -> Option<Rule> {
        look_up(tables, address, &mut self.0)
    }
}

fn look_up(
    tables: &impl Tables,
    address: u64,
    context: &mut gimli::UnwindContext<usize, FixedStorage>,
) -> Option<Rule> {
    let (index_address, index) = tables.index()?;
    let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(index_address);
    let index = EhFrameHdr::new(index, NativeEndian).parse(&bases, 8).ok()?;
    let start = index.eh_frame_ptr().direct().ok()?;
    let bases = bases.set_eh_frame(start);
    let mut section = EhFrame::new(tables.frames(start)?, NativeEndian);
    section.set_vendor(VENDOR);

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
        Some(RegisterRule::Undefined) => Saved::Undefined,
        Some(_) => Saved::Lost,
    };
    Some(Rule {
        frame_end: match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => relative_to(*register, *offset)?,
            CfaRule::Expression(expression) => evaluate(expression)?,
        },
        return_address: saved(entry.cie().return_address_register()),
        frame_pointer: saved(FRAME_POINTER),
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
        STACK_POINTER => Base::StackPointer,
        FRAME_POINTER => Base::FramePointer,
        _ => return None,
    };
    Some(Address::new(base, offset.try_into().ok()?))
}
