//! A copy of part of a probe memory.

/// Words of 64 bits from some address on. Every other address holds 0.
#[derive(Default)]
pub struct Image {
    start: u32,
    words: Vec<u64>,
}

impl Image {
    /// So many zeros. Most words stay that, and their pages take no memory.
    pub fn new(start: u32, words: usize) -> Self {
        Self {
            start,
            words: vec![0; words],
        }
    }

    /// The address after its last word.
    pub fn end(&self) -> u32 {
        self.start + 8 * self.words.len() as u32
    }

    /// Adds to the word at an address, if it has that.
    #[inline]
    pub fn add(&mut self, address: u32, amount: u64) {
        let position = self.position(address);
        if let Some(word) = self.words.get_mut(position).filter(|_| amount != 0) {
            *word = word.wrapping_add(amount);
        }
    }

    /// The word that holds an address.
    #[inline]
    pub fn long(&self, address: u32) -> u64 {
        self.words.get(self.position(address)).copied().unwrap_or(0)
    }

    /// The bits of that word from the address on, as far as they fit.
    #[inline]
    pub(crate) fn word(&self, address: u32) -> u32 {
        (self.long(address) >> (address % 8 * 8)) as u32
    }

    #[inline]
    fn position(&self, address: u32) -> usize {
        address.wrapping_sub(self.start) as usize / 8
    }
}
