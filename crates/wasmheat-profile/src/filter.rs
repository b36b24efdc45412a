//! Keeping or dropping samples, and hiding frames.

use crate::{
    Frame, Function, Label, Line, Location, LocationId, Moment, Profile, StackId, Timeline,
};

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

    /// Keeps only the samples whose labels `match`. A timeline has no labels, and is dropped.
    pub fn retain_labelled(&mut self, matches: impl Fn(&[Label]) -> bool) {
        let is_kept = Vec::from_iter(self.label_sets().map(matches));
        self.retain_samples(|_, labels| is_kept[labels.index()]);
        self.timeline = None;
    }

    /// A copy with only the frames that are shown. The cost of any other goes to its nearest shown
    /// caller, but its calls do not. A stack with none becomes one frame called `rest`.
    #[must_use]
    pub fn with_frames<'a>(
        &'a self,
        rest: &str,
        mut is_shown: impl FnMut(Frame<'a>) -> bool,
    ) -> Self {
        let mut new = self.emptied();
        for (_, code) in self.codes() {
            new.add_code(code.clone());
        }
        let mut functions = vec![None; self.functions().len()];
        let locations: Vec<Option<LocationId>> =
            Vec::from_iter(self.locations().map(|(_, old)| {
                let shown = self.frames(old).filter(|frame| is_shown(*frame));
                let mut lines = Vec::from_iter(shown.map(|frame| {
                    Line {
                        function: *functions[frame.line.function.index()]
                            .get_or_insert_with(|| new.add_function(frame.function.clone())),
                        ..frame.line
                    }
                }));
                lines.reverse();
                (!lines.is_empty()).then(|| new.add_location(Location { lines, ..*old }))
            }));
        let mut stacks: Vec<Option<StackId>> = Vec::with_capacity(self.stacks().len());
        for (_, stack) in self.stacks() {
            let caller = stack.caller.and_then(|caller| stacks[caller.index()]);
            let location = locations[stack.location.index()];
            stacks.push(location.map(|it| new.add_stack(caller, it)).or(caller));
        }
        if self.samples().any(|it| stacks[it.stack.index()].is_none()) {
            let location = new.add_named_location(rest);
            let rest = new.add_stack(None, location);
            stacks.iter_mut().for_each(|it| _ = it.get_or_insert(rest));
        }

        let calls = self.sample_type("calls");
        self.copy_samples(&mut new, |stack, values| {
            let is_hidden = locations[self.stack(stack).location.index()].is_none();
            if let Some(calls) = calls.filter(|_| is_hidden) {
                values[calls] = 0;
            }
            stacks[stack.index()]
        });
        new.timeline = self.timeline.as_ref().map(|timeline| {
            let moments = timeline.moments.iter().filter_map(|moment| {
                let stack = stacks[moment.stack.index()]?;
                Some(Moment { stack, ..*moment })
            });
            Timeline::new(timeline.sample_type, moments.collect())
        });
        new
    }

    /// Copies the samples and the history. `convert` gives a stack's new one, and may change values.
    fn copy_samples(
        &self,
        new: &mut Self,
        convert: impl Fn(StackId, &mut [i64]) -> Option<StackId>,
    ) {
        let mut values = Vec::new();
        for sample in self.samples() {
            sample.values.clone_into(&mut values);
            // A sample that had no values may still have labels that matter.
            if let Some(stack) = convert(sample.stack, &mut values)
                && (values == sample.values || values.iter().any(|value| *value != 0))
            {
                new.add_sample(stack, sample.labels, &values);
            }
        }
        for (old, slice) in self.history.iter().zip(&mut new.history) {
            for sample in old.samples() {
                sample.values.clone_into(&mut values);
                if let Some(stack) = convert(sample.stack, &mut values) {
                    slice.add_sample(stack, sample.labels, &values);
                }
            }
        }
    }

    fn retain_stacks(&mut self, is_kept: impl Fn(StackId) -> bool) {
        self.retain_samples(|stack, _| is_kept(stack));
        if let Some(timeline) = &mut self.timeline {
            timeline.moments.retain(|moment| is_kept(moment.stack));
        }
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
