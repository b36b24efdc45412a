//! Matching the calls between host and guest with their returns.
//!
//! Calls nest on one stack. But the tasks of an async component each have a stack, and Wasmtime
//! switches between those inside a call of the host, without telling the call hook. So a return is
//! matched with its call by the address at which the hook runs.

use wasmtime::CallHook;

/// The hook runs at about the same address for a call and its return. A guard page lies between
/// any two stacks.
const SAME_FRAME_BYTES: usize = 4096;
/// An entry this close below a call of the host is on the same stack.
const SAME_STACK_BYTES: usize = 64 << 10;

/// Tells the open calls of one store apart. It is small, and is used again once its call has ended.
pub type CallIndex = usize;

/// One run of the call hook.
#[derive(Clone, Copy, Debug)]
pub struct Transition {
    pub kind: CallHook,
    /// The call that begins or ends. `None` for one that began before the hook was set.
    pub call: Option<CallIndex>,
    /// The open call that it lies in, if there is one.
    pub caller: Option<CallIndex>,
    /// Whether it is the first on its stack since another stack has run, or ever.
    pub is_switch: bool,
    /// The call of the host in which that other stack now waits.
    pub suspended: Option<CallIndex>,
    /// A place on the stack, below the frames of every open call there.
    pub address: usize,
}

#[derive(Clone, Copy, Default)]
struct OpenCall {
    address: usize,
    caller: Option<CallIndex>,
}

pub struct OpenCalls {
    may_interleave: bool,
    calls: PerCall<OpenCall>,
    free: Vec<CallIndex>,
    /// The innermost call of the stack that ran last, and those of the other stacks.
    running: Option<CallIndex>,
    suspended: Vec<CallIndex>,
}

impl OpenCalls {
    pub fn new(may_interleave: bool) -> Self {
        Self {
            may_interleave,
            calls: PerCall::default(),
            free: Vec::new(),
            running: None,
            suspended: Vec::new(),
        }
    }

    /// `is_under_guest` says whether any guest is waiting for this very code to return.
    #[inline]
    pub fn follow(
        &mut self,
        kind: CallHook,
        address: usize,
        is_under_guest: impl FnOnce() -> bool,
    ) -> Transition {
        let running_at = self.running.map(|call| self.calls[call].address);
        let is_switch = match (kind, running_at) {
            (CallHook::CallingHost | CallHook::ReturningFromWasm, _) => false,
            (_, None) => true,
            _ if !self.may_interleave => false,
            // A host function may also call a guest on a new stack, and wait for it.
            (CallHook::CallingWasm, Some(at)) => {
                at.wrapping_sub(address) > SAME_STACK_BYTES && !is_under_guest()
            }
            (CallHook::ReturningFromHost, Some(at)) => at.abs_diff(address) >= SAME_FRAME_BYTES,
        };
        let suspended = self.running.take_if(|_| is_switch);
        self.suspended.extend(suspended);
        let (call, caller) = match kind {
            CallHook::CallingHost | CallHook::CallingWasm => self.begin(address),
            CallHook::ReturningFromHost if is_switch => {
                self.resume(address);
                self.end()
            }
            CallHook::ReturningFromHost | CallHook::ReturningFromWasm => self.end(),
        };
        Transition {
            kind,
            call,
            caller,
            is_switch,
            suspended,
            address,
        }
    }

    fn begin(&mut self, address: usize) -> (Option<CallIndex>, Option<CallIndex>) {
        let call = self.free.pop().unwrap_or(self.calls.0.len());
        let caller = self.running.replace(call);
        self.calls[call] = OpenCall { address, caller };
        (Some(call), caller)
    }

    fn resume(&mut self, address: usize) {
        let is_here = |call: &_| self.calls[*call].address.abs_diff(address) < SAME_FRAME_BYTES;
        let position = self.suspended.iter().position(is_here);
        self.running = position.map(|position| self.suspended.swap_remove(position));
    }

    fn end(&mut self) -> (Option<CallIndex>, Option<CallIndex>) {
        let call = self.running;
        self.free.extend(call);
        self.running = call.and_then(|call| self.calls[call].caller);
        (call, self.running)
    }
}

/// A value for each open call. It is written when the call begins.
#[derive(Default)]
pub struct PerCall<T>(Vec<T>);

impl<T> std::ops::Index<CallIndex> for PerCall<T> {
    type Output = T;

    #[inline]
    fn index(&self, call: CallIndex) -> &T {
        &self.0[call]
    }
}

impl<T: Default> std::ops::IndexMut<CallIndex> for PerCall<T> {
    #[inline]
    fn index_mut(&mut self, call: CallIndex) -> &mut T {
        if call >= self.0.len() {
            self.0.resize_with(call + 1, T::default);
        }
        &mut self.0[call]
    }
}

#[cfg(test)]
mod tests {
    use CallHook::*;

    use super::*;

    const FIRST: usize = 10 << 20;
    const SECOND: usize = 8 << 20;

    #[test]
    fn each_return_finds_its_call_in_any_order() {
        let mut calls = OpenCalls::new(true);
        let mut follow = |kind, address| calls.follow(kind, address, || false);
        let first_root = follow(CallingWasm, FIRST);
        let first_wait = follow(CallingHost, FIRST - 500);
        let second_root = follow(CallingWasm, SECOND);
        assert_eq!(
            (second_root.caller, second_root.suspended),
            (None, first_wait.call)
        );
        let second_wait = follow(CallingHost, SECOND - 500);

        let back = follow(ReturningFromHost, FIRST - 480);
        assert_eq!(
            (back.call, back.caller, back.suspended),
            (first_wait.call, first_root.call, second_wait.call)
        );
        assert_eq!(follow(ReturningFromWasm, FIRST).call, first_root.call);
        let back = follow(ReturningFromHost, SECOND - 500);
        assert_eq!((back.call, back.suspended), (second_wait.call, None));
    }

    #[test]
    fn a_guest_that_a_host_function_waits_for_is_nested() {
        for (address, is_under_guest) in [(FIRST - 900, false), (SECOND, true)] {
            let mut calls = OpenCalls::new(true);
            calls.follow(CallingWasm, FIRST, || false);
            let host = calls.follow(CallingHost, FIRST - 500, || false);
            let inner = calls.follow(CallingWasm, address, || is_under_guest);
            assert_eq!((inner.caller, inner.is_switch), (host.call, false));
        }
    }

    #[test]
    fn a_call_from_before_the_hook_takes_no_others_place() {
        let mut calls = OpenCalls::new(true);
        let mut follow = |kind, address| calls.follow(kind, address, || false);
        follow(CallingWasm, FIRST);
        let wait = follow(CallingHost, FIRST - 500);
        assert_eq!(follow(ReturningFromHost, SECOND - 500).call, None);
        assert_eq!(follow(ReturningFromWasm, SECOND).call, None);
        assert_eq!(follow(ReturningFromHost, FIRST - 500).call, wait.call);
    }
}
