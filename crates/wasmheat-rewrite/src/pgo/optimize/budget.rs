//! How much more may be changed.

use super::Reason;

pub(super) struct Budget {
    bytes: f64,
    spent: f64,
    /// How many more changes may be made.
    pub fuel: Option<u32>,
}

impl Budget {
    pub fn new(bytes: f64, fuel: Option<u32>) -> Self {
        Self {
            bytes,
            spent: 0.0,
            fuel,
        }
    }

    /// Pays for one change, unless more than `share` of the budget would then be spent. That
    /// leaves the rest to later passes. A change that saves bytes adds them to the budget.
    pub fn spend(&mut self, bytes: f64, share: f64) -> Result<(), Reason> {
        if self.fuel == Some(0) {
            return Err(Reason::OutOfFuel);
        }
        if self.spent + bytes >= share * self.bytes {
            return Err(Reason::OverBudget);
        }
        self.spent += bytes;
        self.fuel = self.fuel.map(|fuel| fuel - 1);
        Ok(())
    }

    pub fn refund(&mut self, bytes: f64) {
        self.spent -= bytes;
    }

    pub fn spent(&self) -> f64 {
        self.spent
    }
}
