//! How often the guards of an optimized module guessed right.

use serde::{Deserialize, Serialize};

use super::Error;

/// The counters that [`Optimizer::emit_feedback_counters`](super::Optimizer) adds.
///
/// Read and write them with `serde_json`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Stored", into = "Stored")]
pub struct FeedbackCounters(Vec<FeedbackCounter>);

/// The guesses at one indirect call, or at several together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FeedbackCounter {
    correct: u64,
    incorrect: u64,
}

/// Winliner's form. Its totals are worked out anew and not trusted.
#[derive(Serialize, Deserialize)]
struct Stored {
    counters: Vec<FeedbackCounter>,
    #[serde(skip_deserializing)]
    total_correct: u64,
    #[serde(skip_deserializing)]
    total_incorrect: u64,
}

impl From<Stored> for FeedbackCounters {
    fn from(stored: Stored) -> Self {
        Self(stored.counters)
    }
}

impl From<FeedbackCounters> for Stored {
    fn from(counters: FeedbackCounters) -> Self {
        let sum = counters.sum();
        Self {
            counters: counters.0,
            total_correct: sum.correct,
            total_incorrect: sum.incorrect,
        }
    }
}

impl FeedbackCounters {
    /// `read_global` gives the instance's exported global of that name, if there is one.
    pub fn from_instance(mut read_global: impl FnMut(&str) -> Option<u64>) -> Result<Self, Error> {
        let mut counters = Vec::new();
        loop {
            let [correct, incorrect] = global_names(counters.len());
            let Some(correct) = read_global(&correct) else {
                return Ok(Self(counters));
            };
            let incorrect = read_global(&incorrect)
                .ok_or_else(|| Error::Counters(format!("{incorrect} is missing")))?;
            counters.push(FeedbackCounter { correct, incorrect });
        }
    }

    /// Adds the counts of another run of the same module. Sums stop at the largest `u64`.
    pub fn merge(&mut self, other: &Self) -> Result<(), Error> {
        let (ours, theirs) = (self.0.len(), other.0.len());
        if ours != theirs {
            return Err(Error::OtherModule(format!(
                "it has {theirs} counters and not {ours}"
            )));
        }
        for (ours, theirs) in self.0.iter_mut().zip(&other.0) {
            *ours = ours.plus(theirs);
        }
        Ok(())
    }

    /// One for each guarded call, by its number.
    pub fn counters(&self) -> &[FeedbackCounter] {
        &self.0
    }

    /// All of them together.
    pub fn sum(&self) -> FeedbackCounter {
        (self.0.iter()).fold(FeedbackCounter::default(), FeedbackCounter::plus)
    }
}

impl FeedbackCounter {
    /// The calls that went to a guarded callee.
    pub fn correct(&self) -> u64 {
        self.correct
    }

    /// The calls that went through the table.
    pub fn incorrect(&self) -> u64 {
        self.incorrect
    }

    /// Both together.
    pub fn total(&self) -> u64 {
        self.correct.saturating_add(self.incorrect)
    }

    /// The share of right guesses, unless there was no call.
    pub fn correct_ratio(&self) -> Option<f64> {
        let (correct, incorrect) = (self.correct as f64, self.incorrect as f64);
        (self.total() > 0).then(|| correct / (correct + incorrect))
    }

    fn plus(self, other: &Self) -> Self {
        Self {
            correct: self.correct.saturating_add(other.correct),
            incorrect: self.incorrect.saturating_add(other.incorrect),
        }
    }
}

pub(super) fn global_names(counter: usize) -> [String; 2] {
    ["correct", "incorrect"].map(|part| format!("__winliner_counter_{counter}_{part}"))
}
