use arbitrary::Arbitrary;

/// One change to sound bytes. Random bytes would hardly ever hold together as these do.
#[derive(Arbitrary, Debug)]
pub enum Patch {
    Byte(u16, u8),
    Word(u16, u32),
    /// An address within the bytes.
    Pointer(u16, u16),
    Copy {
        from: u16,
        to: u16,
        length: u8,
    },
    Fill {
        to: u16,
        byte: u8,
        length: u8,
    },
}

impl Patch {
    pub fn apply_all(patches: &[Self], bytes: &mut [u8]) {
        patches.iter().for_each(|patch| patch.apply(bytes));
    }

    fn apply(&self, bytes: &mut [u8]) {
        let size = bytes.len();
        let within = |position: u16| usize::from(position) % size;
        let (to, new) = match *self {
            Self::Byte(to, byte) => (within(to), vec![byte]),
            Self::Word(to, word) => (within(to) & !3, word.to_le_bytes().into()),
            Self::Pointer(to, target) => {
                let address = within(target) as u32 & !3;
                (within(to) & !3, address.to_le_bytes().into())
            }
            Self::Copy { from, to, length } => {
                let copied = bytes[within(from)..].iter().take(length.into());
                (within(to), copied.copied().collect())
            }
            Self::Fill { to, byte, length } => (within(to), vec![byte; length.into()]),
        };
        for (old, new) in bytes[to..].iter_mut().zip(new) {
            *old = new;
        }
    }
}
