//! Keeping or dropping samples by the functions on their stacks.

use crate::{Function, Profile};

impl Profile {
    /// Keeps only the samples whose stack has a function that `matches`.
    pub fn focus(&mut self, matches: impl Fn(&Function) -> bool) {
        let has_match = self.stacks_with(matches);
        self.retain_stacks(|stack| has_match[stack.index()]);
    }

    /// Drops the samples whose stack has a function that `matches`.
    pub fn ignore(&mut self, matches: impl Fn(&Function) -> bool) {
        let has_match = self.stacks_with(matches);
        self.retain_stacks(|stack| !has_match[stack.index()]);
    }

    fn stacks_with(&self, matches: impl Fn(&Function) -> bool) -> Vec<bool> {
        let functions = Vec::from_iter(self.functions().map(|(_, function)| matches(function)));
        let locations = Vec::from_iter(self.locations().map(|(_, location)| {
            (location.lines.iter()).any(|line| functions[line.function.index()])
        }));
        let mut stacks: Vec<bool> = Vec::with_capacity(self.stacks().len());
        for (_, stack) in self.stacks() {
            let in_caller = stack.caller.is_some_and(|caller| stacks[caller.index()]);
            stacks.push(in_caller || locations[stack.location.index()]);
        }
        stacks
    }
}
