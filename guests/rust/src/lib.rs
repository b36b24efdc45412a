//! Input for the Rust guests: the same on every run, and as large as the first argument says.

const WORDS: [&str; 16] = [
    "the",
    "profile",
    "of",
    "a",
    "module",
    "shows",
    "where",
    "time",
    "goes",
    "Wasm",
    "2048",
    "heat@example.org",
    "stack",
    "frame",
    "1999-12-31",
    "inlined",
];

pub struct Words(u32);

impl Default for Words {
    fn default() -> Self {
        Self(1)
    }
}

impl Words {
    pub fn number(&mut self, bound: u32) -> u32 {
        self.0 = self.0.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (self.0 >> 8) % bound
    }

    pub fn sentence(&mut self, length: usize) -> String {
        let words = (0..length).map(|_| WORDS[self.number(16) as usize]);
        words.collect::<Vec<_>>().join(" ")
    }
}

pub fn size() -> usize {
    let argument = std::env::args().nth(1);
    argument.and_then(|size| size.parse().ok()).unwrap_or(100)
}
