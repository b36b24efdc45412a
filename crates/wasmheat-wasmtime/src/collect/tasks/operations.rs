//! What one task is waiting for.
//!
//! Most tasks wait with no stack. They start an *operation*, such as a call or a read, join it to a
//! waitable set, and return. Wasmtime calls them back once for each operation that ends. So the
//! stack of a wait is the one that started its operation.
//!
//! A call hook sees no arguments. It can count the operations that end, as each leaves the set or at
//! least wakes the task, but it cannot see which they are. If there is a choice, it goes by the
//! task's next calls:
//!
//! - An executor that polls an operation which goes on joins it again, from the same place.
//! - The code that awaited the one which has ended goes on, and calls the host from there.
//!
//! If neither tells, all of them stay, and the wait is marked as uncertain.
//!
//! An operation can still end after it has been joined, as when the loser of a race is cancelled.
//! Only the joins since the last such end tell anything.

use wasmheat_core::raw::{Marker, RawFrame};

use super::imports::Role;

/// More operations from yet other places make the task's waits uncertain.
const MAX_PLACES: usize = 64;

/// Gives the same for all frames of one function.
pub(super) type FunctionOf<'a> = &'a dyn Fn(RawFrame) -> RawFrame;

/// The operations that were started from one place. Stacks are innermost first.
struct Place {
    start: Vec<RawFrame>,
    join: Vec<RawFrame>,
    /// The stack that a wait for them gets.
    shown: Vec<RawFrame>,
    count: usize,
    /// How many of them have been joined since the task last waited or any has ended, and so go on.
    joined: usize,
}

struct Doubt {
    wakeup: Vec<RawFrame>,
    /// The stack of the task's next call of its own.
    clue: Option<Vec<RawFrame>>,
}

#[derive(Default)]
pub(super) struct Operations {
    places: Vec<Place>,
    /// How many there is no room for.
    unplaced: usize,
    /// How many of them all have ended, where it is not known which.
    ended: usize,
    /// The task's last call, other than plumbing.
    last: Role,
    /// Its wasm stack and its shown stack, if it has started an operation.
    starting: [Vec<RawFrame>; 2],
    /// The shown stack of the wait to be woken by another task, for when there is nothing else.
    wakeup: Option<Vec<RawFrame>>,
    /// There once something has left the set that may be the wakeup. It was, if the task cancels that
    /// or starts it anew before it waits. Rust's executor does so each time, and that of
    /// componentize-qjs only when it was woken.
    doubt: Option<Doubt>,
    /// Whether the task has been given an event, and no operation has left the set since.
    has_event: bool,
    /// Whether one has ended, and the task has made no call of its own since.
    expects_clue: bool,
}

impl Operations {
    /// The task goes on after a wait. If it had only polled, it has yielded and gets no event.
    ///
    /// An event counts at the next call of an import, as an entry that only allocates calls none.
    pub fn wake(&mut self) {
        self.has_event = self.last != Role::Poll;
    }

    /// Notes a call of the host. `shown` gives its stack as a wait would show it.
    pub fn follow(
        &mut self,
        role: Role,
        stack: &[RawFrame],
        shown: impl FnOnce() -> Vec<RawFrame>,
        function: FunctionOf<'_>,
    ) {
        if matches!(role, Role::Plumbing | Role::Engine) {
            return;
        }
        if matches!(role, Role::StartWakeup | Role::CancelWakeup) {
            (self.wakeup, self.doubt) = (None, None);
        }
        if role == Role::CancelWakeup {
            return;
        }
        let last = std::mem::replace(&mut self.last, role);
        let has_event = std::mem::take(&mut self.has_event);
        if role == Role::Cancel || role == Role::Leave && self.wakeup.is_none() {
            self.forget_joins();
        }
        match role {
            Role::Leave if let Some(wakeup) = self.wakeup.take() => {
                self.doubt = Some(Doubt { wakeup, clue: None })
            }
            Role::Leave => self.end_one(),
            Role::Cancel if last != Role::Leave => self.end_one(),
            _ if has_event => self.end_one(),
            _ => {}
        }
        match role {
            Role::Start => {
                self.take_clue(stack, function);
                self.starting = [stack.to_vec(), shown()];
            }
            Role::StartWakeup => self.wakeup = Some(shown()),
            Role::Join if last == Role::StartWakeup => {}
            Role::Join => self.join(stack, last == Role::Start, function),
            Role::Cancel | Role::Other => self.take_clue(stack, function),
            Role::DropSet => *self = Self::default(),
            _ => {}
        }
    }

    fn forget_joins(&mut self) {
        self.places.iter_mut().for_each(|it| it.joined = 0);
    }

    fn end_one(&mut self) {
        self.ended = self.count().min(self.ended + 1);
        self.expects_clue = self.ended > 0;
    }

    /// `stack` is that of a call which the task's own code has made.
    fn take_clue(&mut self, stack: &[RawFrame], function: FunctionOf<'_>) {
        if let Some(doubt) = &mut self.doubt {
            doubt.clue.get_or_insert_with(|| stack.to_vec());
        }
        if !std::mem::take(&mut self.expects_clue) {
            return;
        }
        let mut places = Vec::from_iter(self.places.iter_mut().filter(|it| it.joined < it.count));
        // With one place there is no choice to make.
        if places.len() < 2 {
            return;
        }
        let has = |place: &Place, frame: RawFrame, key: FunctionOf<'_>| {
            place.start.iter().any(|it| key(*it) == key(frame))
        };
        let is_shared = |frame: &RawFrame| places.iter().all(|it| has(it, *frame, function));
        // The frames outside the executor only tell by which export the task was entered.
        let inner = &stack[..stack.iter().rposition(is_shared).unwrap_or(0)];
        for key in [function, &|frame| frame] {
            for frame in inner {
                if places.iter().any(|it| has(it, *frame, key)) {
                    places.retain(|it| has(it, *frame, key));
                }
            }
        }
        if let [place] = &mut places[..] {
            place.count -= 1;
            self.ended -= 1;
        }
    }

    /// `stack` is that of a call which joins an operation to the task's set.
    fn join(&mut self, stack: &[RawFrame], follows_start: bool, function: FunctionOf<'_>) {
        if !follows_start {
            self.join_again(stack, function);
            return;
        }
        let [start, shown] = std::mem::take(&mut self.starting);
        let has_room = self.places.len() < MAX_PLACES;
        let has_same_stacks = |place: &Place| {
            is_same_place(&place.join, stack, function)
                && is_same_place(&place.start, &start, function)
        };
        // An interpreter starts every operation with one wasm stack, so only the frames of its
        // script tell two places apart.
        let is_same =
            |it: &&mut Place| has_same_stacks(it) && script_of(&it.shown).eq(script_of(&shown));
        if let Some(place) = self.places.iter_mut().find(is_same) {
            place.count += 1;
            place.joined += 1;
        } else if !self.places.iter().any(has_same_stacks) && self.join_again(stack, function) {
            // What the last call has started has ended at once.
        } else if has_room {
            self.places.push(Place {
                start,
                join: stack.to_vec(),
                shown,
                count: 1,
                joined: 1,
            });
        } else {
            self.unplaced += 1;
        }
    }

    /// Notes that an earlier operation goes on. False if none was joined from this place.
    fn join_again(&mut self, stack: &[RawFrame], function: FunctionOf<'_>) -> bool {
        let mut waiting = (self.places.iter_mut())
            .filter(|it| it.joined < it.count && is_same_place(&it.join, stack, function));
        let Some(place) = waiting.next() else {
            return false;
        };
        // With several, it is not known which goes on.
        if waiting.next().is_none() {
            place.joined += 1;
        }
        true
    }

    /// The stacks that share the wait which begins now. There are none if nothing is known to go on.
    pub fn stacks(&mut self, function: FunctionOf<'_>) -> Vec<Vec<RawFrame>> {
        if let Some(Doubt { wakeup, clue }) = self.doubt.take_if(|_| self.last != Role::Poll) {
            self.wakeup = Some(wakeup);
            self.end_one();
            clue.inspect(|stack| self.take_clue(stack, function));
        }
        let joined: usize = self.places.iter().map(|it| it.joined).sum();
        if self.count() <= self.ended + joined {
            self.places.iter_mut().for_each(|it| it.count = it.joined);
            (self.unplaced, self.ended) = (0, 0);
        }
        self.places.retain(|it| it.count > 0);
        self.forget_joins();
        self.expects_clue = false;
        if self.places.is_empty() {
            return Vec::from_iter(self.wakeup.clone());
        }
        let may_be_gone = |place: &Place| place.count <= self.ended;
        let is_uncertain = self.unplaced > 0 || self.places.iter().any(may_be_gone);
        let marker = is_uncertain.then_some(RawFrame::Marker(Marker::Uncertain));
        let stack = |place: &Place| place.shown.iter().copied().chain(marker).collect();
        self.places.iter().map(stack).collect()
    }

    fn count(&self) -> usize {
        self.unplaced + self.places.iter().map(|it| it.count).sum::<usize>()
    }
}

fn script_of(stack: &[RawFrame]) -> impl Iterator<Item = &RawFrame> {
    (stack.iter()).filter(|frame| matches!(frame, RawFrame::Interpreted(..)))
}

/// Whether two stacks are the same inside the outermost function that both have.
fn is_same_place(first: &[RawFrame], second: &[RawFrame], function: FunctionOf<'_>) -> bool {
    let same = first.iter().zip(second).take_while(|(a, b)| a == b).count();
    let (first, second) = (&first[same..], &second[same..]);
    let is_in_second = |frame: &RawFrame| second.iter().any(|it| function(*it) == function(*frame));
    same > 0 && !first.iter().any(is_in_second)
}

#[cfg(test)]
mod tests {
    use wasmheat_core::guest::GuestId;
    use wasmheat_wasm::FileOffset;

    use super::*;

    /// Each function has a hundred offsets.
    const EXPORT: u32 = 100;
    const CALLBACK: u32 = 200;
    const EXECUTOR: u32 = 300;
    const JOIN: u32 = 400;
    const FIRST: u32 = 500;
    const SECOND: u32 = 600;

    #[derive(Default)]
    struct Task {
        operations: Operations,
        is_called_back: bool,
        /// The line of an interpreter's script, which a wait then shows.
        line: Option<u32>,
    }

    fn function(frame: RawFrame) -> RawFrame {
        match frame {
            RawFrame::Wasm(guest, FileOffset(at)) => RawFrame::Wasm(guest, FileOffset(at / 100)),
            other => other,
        }
    }

    impl Task {
        fn call(&mut self, role: Role, inner: &[u32]) -> &mut Self {
            let root = if self.is_called_back {
                CALLBACK
            } else {
                EXPORT
            };
            let offsets = inner.iter().copied().chain([EXECUTOR, root]);
            let stack =
                Vec::from_iter(offsets.map(|at| RawFrame::Wasm(GuestId(0), FileOffset(at))));
            let script = self
                .line
                .map(|line| RawFrame::Interpreted(GuestId(0), line));
            let shown = || vec![script.unwrap_or(stack[0])];
            self.operations.follow(role, &stack, shown, &function);
            self
        }

        fn start(&mut self, site: u32) -> &mut Self {
            self.call(Role::Start, &[site])
                .call(Role::Join, &[JOIN, site + 1])
        }

        /// The sites that the wait lies under, or 0 for each if it is uncertain.
        fn wait(&mut self) -> Vec<u32> {
            let site = |stack: Vec<RawFrame>| match stack[..] {
                [RawFrame::Wasm(_, FileOffset(site)) | RawFrame::Interpreted(_, site)] => site,
                _ => 0,
            };
            let sites = self
                .operations
                .stacks(&function)
                .into_iter()
                .map(site)
                .collect();
            self.operations.wake();
            self.is_called_back = true;
            sites
        }
    }

    #[test]
    fn the_code_that_goes_on_tells_which_has_ended() {
        for leaves in [true, false] {
            let mut task = Task::default();
            assert_eq!(task.start(FIRST).start(SECOND).wait(), [FIRST, SECOND]);
            if leaves {
                task.call(Role::Leave, &[]);
            }
            assert_eq!(task.call(Role::Other, &[FIRST + 5]).wait(), [SECOND]);
            assert_eq!(task.call(Role::Other, &[SECOND + 5]).wait(), [0; 0]);
        }
    }

    #[test]
    fn one_that_is_joined_again_goes_on() {
        let (mut task, sibling) = (Task::default(), FIRST + 10);
        assert_eq!(task.start(FIRST).start(sibling).wait(), [FIRST, sibling]);
        task.call(Role::Leave, &[]).call(Role::Other, &[FIRST + 5]);
        assert_eq!(
            task.call(Role::Join, &[JOIN, sibling + 1]).wait(),
            [sibling]
        );
    }

    #[test]
    fn without_a_clue_the_wait_is_uncertain_until_all_have_ended() {
        let mut task = Task::default();
        task.start(FIRST).start(SECOND).wait();
        assert_eq!(task.call(Role::Leave, &[]).wait(), [0, 0]);
        assert_eq!(
            task.call(Role::Leave, &[]).start(FIRST + 20).wait(),
            [FIRST + 20]
        );
    }

    #[test]
    fn the_lines_of_a_script_are_places_of_their_own() {
        let mut task = Task::default();
        for line in [3, 4, 4] {
            task.line = Some(line);
            task.start(FIRST);
        }
        assert_eq!(task.wait(), [3, 4]);
        // A join from the interpreter's one wasm stack does not tell which line's operation goes on.
        task.call(Role::Leave, &[]);
        for _ in 0..2 {
            task.call(Role::Join, &[JOIN, FIRST + 1]);
        }
        assert_eq!(task.wait(), [0, 0]);
        task.call(Role::Leave, &[]).call(Role::Leave, &[]);
        assert_eq!(task.wait(), [0; 0]);
    }

    #[test]
    fn a_yield_ends_nothing_and_a_cancellation_ends_one() {
        let mut task = Task::default();
        task.start(FIRST).start(SECOND).call(Role::Poll, &[]).wait();
        assert_eq!(task.call(Role::Other, &[FIRST + 5]).wait(), [FIRST, SECOND]);
        task.call(Role::Leave, &[]).call(Role::Other, &[FIRST + 5]);
        task.call(Role::Leave, &[SECOND + 5])
            .call(Role::Cancel, &[SECOND + 6]);
        assert_eq!(task.wait(), [0; 0]);
    }

    #[test]
    fn one_that_ends_after_it_was_joined_does_not_go_on() {
        let next = FIRST + 20;
        for end in [
            &[Role::Leave, Role::Cancel][..],
            &[Role::Cancel],
            &[Role::Poll, Role::Leave],
        ] {
            // The second wins a race, in which the first is polled first.
            let mut task = Task::default();
            task.start(FIRST).start(SECOND).wait();
            task.call(Role::Leave, &[])
                .call(Role::Join, &[JOIN, FIRST + 1]);
            end.iter().for_each(|role| _ = task.call(*role, &[]));
            assert_eq!(task.start(next).wait(), [next], "{end:?}");

            // One is started and ends in the same turn.
            let mut task = Task::default();
            task.start(FIRST);
            end.iter().for_each(|role| _ = task.call(*role, &[]));
            assert_eq!(task.start(next).wait(), [next], "{end:?}");
        }
    }

    #[test]
    fn a_wakeup_that_is_started_only_once_stays_while_others_leave() {
        let mut task = Task::default();
        task.start(FIRST).start(SECOND);
        task.call(Role::StartWakeup, &[JOIN + 9])
            .call(Role::Join, &[JOIN])
            .wait();
        task.call(Role::Leave, &[]).call(Role::Other, &[FIRST + 5]);
        assert_eq!(task.wait(), [SECOND]);
        assert_eq!(task.call(Role::Leave, &[]).start(FIRST).wait(), [FIRST]);
        assert_eq!(task.call(Role::Leave, &[]).wait(), [JOIN + 9]);
    }

    #[test]
    fn one_that_ends_at_once_is_never_waited_for() {
        let mut task = Task::default();
        assert_eq!(
            task.call(Role::Start, &[SECOND]).start(FIRST).wait(),
            [FIRST]
        );
    }

    #[test]
    fn the_wait_for_other_tasks_shows_only_when_it_is_the_only_one() {
        let mut task = Task::default();
        let sleep = |task: &mut Task| {
            task.call(Role::StartWakeup, &[JOIN + 9])
                .call(Role::Join, &[JOIN])
                .wait()
        };
        assert_eq!(sleep(task.start(FIRST)), [FIRST]);
        assert_eq!(sleep(task.call(Role::Leave, &[])), [FIRST]);
        assert_eq!(
            sleep(task.call(Role::Leave, &[]).call(Role::Leave, &[])),
            [JOIN + 9]
        );
    }
}
