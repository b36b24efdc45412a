//! Picking allocations by their bytes, and what each that was picked stands for.

/// Weights are whole multiples of the inverse of this, so a free takes back just what was added.
pub(super) const UNIT: u64 = 1024;

/// The mean number of bytes between two samples, or 0 to take every allocation.
#[derive(Clone, Copy)]
pub struct Rate(pub u64);

/// Objects and bytes, in [`UNIT`]s.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Weight {
    pub objects: u64,
    pub bytes: u64,
}

impl Rate {
    /// Whether an allocation is picked, and the countdown for the next. A countdown of 0 is none.
    ///
    /// Distances are exponential, so that no rhythm of the guest can fall in with them.
    #[inline]
    pub fn pick(self, countdown: u64, size: u64, random: &mut fastrand::Rng) -> (bool, u64) {
        if self.0 == 0 {
            return (true, 0);
        }
        let mut draw = || ((-(1.0 - random.f64()).ln() * self.0 as f64).ceil() as u64).max(1);
        let countdown = if countdown == 0 { draw() } else { countdown };
        match countdown.saturating_sub(size.saturating_add(1)) {
            0 => (true, draw()),
            left => (false, left),
        }
    }

    /// The inverse of the chance that an allocation of this size is picked.
    #[inline]
    pub(super) fn weigh(self, size: u64) -> Weight {
        if self.0 == 0 {
            return Weight {
                objects: UNIT,
                bytes: size.saturating_mul(UNIT),
            };
        }
        let chance = -(-(size as f64 + 1.0) / self.0 as f64).exp_m1();
        Weight {
            objects: (UNIT as f64 / chance).round() as u64,
            bytes: (size as f64 * UNIT as f64 / chance).round() as u64,
        }
    }
}

impl Weight {
    pub fn add(&mut self, other: Self) {
        self.objects = self.objects.saturating_add(other.objects);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }

    pub fn subtract(&mut self, other: Self) {
        self.objects = self.objects.saturating_sub(other.objects);
        self.bytes = self.bytes.saturating_sub(other.bytes);
    }
}
