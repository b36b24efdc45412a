//! The integer instructions that the optimizer reasons about. None of them traps.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::pgo) enum Width {
    I32,
    I64,
}

/// An operation on two integers of one width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::pgo) enum Binary {
    Eq,
    Ne,
    LtS,
    LtU,
    GtS,
    GtU,
    LeS,
    LeU,
    GeS,
    GeU,
    Add,
    Sub,
    Mul,
    And,
    Or,
    Xor,
    Shl,
    ShrS,
    ShrU,
}

/// An `i32` is kept sign-extended, so equal values are equal constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::pgo) struct Constant {
    pub width: Width,
    pub value: i64,
}

/// In the order of [`Binary`], with the opcodes for `i32` and for `i64`.
const OPCODES: [(Binary, [u8; 2]); 19] = [
    (Binary::Eq, [0x46, 0x51]),
    (Binary::Ne, [0x47, 0x52]),
    (Binary::LtS, [0x48, 0x53]),
    (Binary::LtU, [0x49, 0x54]),
    (Binary::GtS, [0x4a, 0x55]),
    (Binary::GtU, [0x4b, 0x56]),
    (Binary::LeS, [0x4c, 0x57]),
    (Binary::LeU, [0x4d, 0x58]),
    (Binary::GeS, [0x4e, 0x59]),
    (Binary::GeU, [0x4f, 0x5a]),
    (Binary::Add, [0x6a, 0x7c]),
    (Binary::Sub, [0x6b, 0x7d]),
    (Binary::Mul, [0x6c, 0x7e]),
    (Binary::And, [0x71, 0x83]),
    (Binary::Or, [0x72, 0x84]),
    (Binary::Xor, [0x73, 0x85]),
    (Binary::Shl, [0x74, 0x86]),
    (Binary::ShrS, [0x75, 0x87]),
    (Binary::ShrU, [0x76, 0x88]),
];

impl Binary {
    pub fn decode(opcode: u8) -> Option<(Width, Self)> {
        OPCODES.iter().find_map(|&(binary, [narrow, wide])| {
            let width = if opcode == wide {
                Width::I64
            } else {
                Width::I32
            };
            (opcode == narrow || opcode == wide).then_some((width, binary))
        })
    }

    pub fn opcode(self, width: Width) -> u8 {
        OPCODES[self as usize].1[width as usize]
    }

    /// The comparison that holds whenever this one does not. `None` for arithmetic.
    pub fn negated(self) -> Option<Self> {
        use Binary::*;
        let pairs = [(Eq, Ne), (LtS, GeS), (LtU, GeU), (GtS, LeS), (GtU, LeU)];
        let mut both_ways = pairs.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]);
        both_ways.find_map(|(comparison, negation)| (comparison == self).then_some(negation))
    }

    pub fn apply(self, left: Constant, right: Constant) -> Constant {
        let (a, b) = (left.value, right.value);
        let (unsigned_a, unsigned_b) = (left.unsigned(), right.unsigned());
        let number = |value: i64| Constant::new(left.width, value);
        let shift = match left.width {
            Width::I32 => b & 31,
            Width::I64 => b & 63,
        };
        match self {
            Self::Eq => (a == b).into(),
            Self::Ne => (a != b).into(),
            Self::LtS => (a < b).into(),
            Self::LtU => (unsigned_a < unsigned_b).into(),
            Self::GtS => (a > b).into(),
            Self::GtU => (unsigned_a > unsigned_b).into(),
            Self::LeS => (a <= b).into(),
            Self::LeU => (unsigned_a <= unsigned_b).into(),
            Self::GeS => (a >= b).into(),
            Self::GeU => (unsigned_a >= unsigned_b).into(),
            Self::Add => number(a.wrapping_add(b)),
            Self::Sub => number(a.wrapping_sub(b)),
            Self::Mul => number(a.wrapping_mul(b)),
            Self::And => number(a & b),
            Self::Or => number(a | b),
            Self::Xor => number(a ^ b),
            Self::Shl => number(a << shift),
            Self::ShrS => number(a >> shift),
            Self::ShrU => number((unsigned_a >> shift) as i64),
        }
    }

    /// Whether it gives its left operand back when `right` is the other.
    pub fn is_identity_with(self, right: i64) -> bool {
        use Binary::*;
        matches!(
            (self, right),
            (Add | Sub | Or | Xor | Shl | ShrS | ShrU, 0) | (Mul, 1) | (And, -1)
        )
    }
}

impl Constant {
    /// Keeps the low bits of `value`.
    pub fn new(width: Width, value: i64) -> Self {
        let value = match width {
            Width::I32 => (value as i32).into(),
            Width::I64 => value,
        };
        Self { width, value }
    }

    pub fn unsigned(self) -> u64 {
        match self.width {
            Width::I32 => (self.value as u32).into(),
            Width::I64 => self.value as u64,
        }
    }
}

impl From<bool> for Constant {
    fn from(holds: bool) -> Self {
        Self::new(Width::I32, holds.into())
    }
}
