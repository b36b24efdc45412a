//! One instruction of a listing, and its costs.

use crate::tally::Cost;

/// One for each sample type, or none where there is no cost.
pub(crate) type Costs = Vec<Cost>;

pub(super) fn add_costs(sums: &mut Costs, costs: &[Cost]) {
    sums.resize(sums.len().max(costs.len()), Cost::default());
    (sums.iter_mut().zip(costs)).for_each(|(sum, cost)| sum.add(*cost));
}

/// An instruction of wasm, of a machine or of Pulley.
#[derive(Clone, Debug, Default)]
pub(super) struct Instruction {
    /// For wasm, its offset in the file. Otherwise its offset in the function.
    pub offset: u32,
    pub text: String,
    /// How many blocks it lies in.
    pub depth: usize,
    pub flow: Flow,
    /// Whether a jump can lead here.
    pub is_target: bool,
    /// The address of the wasm instruction that it is or came from, or 0.
    pub origin: u32,
    pub costs: Costs,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Flow {
    /// The next instruction always follows.
    #[default]
    Next,
    Call,
    /// It may lead elsewhere.
    Branch,
    /// It always does.
    Leave,
    /// No instruction, but a table or a constant.
    Data,
}

impl Instruction {
    pub fn opcode(&self) -> &str {
        let word = self.text.split(' ').next().unwrap_or_default();
        match word {
            "(func" | "(local" => "[function entry]",
            "lock" | "rep" | "repnz" | "repz" => {
                let rest = self.text.get(word.len() + 1..).unwrap_or_default();
                &self.text
                    [..(word.len() + 1 + rest.find(' ').unwrap_or(rest.len())).min(self.text.len())]
            }
            _ => word,
        }
    }
}

/// The instruction that holds `offset`, of instructions that ascend.
pub(super) fn position_of(instructions: &[Instruction], offset: u32) -> Option<usize> {
    (instructions.partition_point(|each| each.offset <= offset)).checked_sub(1)
}
