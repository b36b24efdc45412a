//! The rules for the frames of our own executable and libraries.

use std::sync::Arc;

use wasmheat_core::unwind::Rule;
use wasmheat_core::unwind::cfi::RuleReader;

use crate::platform::linux::images::HostImages;

const CACHE_BITS: u32 = 9;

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
    reader: RuleReader,
    /// The same few return addresses come up in every sample.
    cache: Vec<(usize, HostCode)>,
}

impl HostRules {
    pub fn new(images: Arc<HostImages>) -> Self {
        Self {
            images,
            reader: RuleReader::default(),
            cache: vec![(0, HostCode::Foreign); 1 << CACHE_BITS],
        }
    }

    pub fn code_at(&mut self, address: usize) -> HostCode {
        let slot = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - CACHE_BITS);
        if self.cache[slot].0 != address {
            let code = self.images.at(address).map_or(HostCode::Foreign, |image| {
                let rule = self.reader.rule_at(image, address as u64);
                rule.map_or(HostCode::Undescribed, HostCode::Described)
            });
            self.cache[slot] = (address, code);
        }
        self.cache[slot].1
    }
}
