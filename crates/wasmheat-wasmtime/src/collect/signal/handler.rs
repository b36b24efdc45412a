//! The process's one signal handler.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{io, mem, ptr};

use wasmheat_core::error::Error;

use super::observation::find_scope;

/// Installs the handler, once, and returns its signal.
///
/// It takes a real-time signal that has no handler yet, which leaves SIGPROF to other profilers.
/// It stays installed, because a deleted timer's last signal may still be on its way.
pub(super) fn install() -> Result<c_int, Error> {
    static SIGNAL: OnceLock<Option<c_int>> = OnceLock::new();
    // Runtimes claim real-time signals from either end of the range.
    let candidates = libc::SIGRTMIN() + 8..libc::SIGRTMAX() - 4;
    let signal = SIGNAL.get_or_init(|| {
        let signal = candidates.into_iter().find(|signal| claim(*signal));
        signal.inspect(|signal| log::debug!("the sampler takes signal {signal}"))
    });
    signal.ok_or_else(|| Error::System {
        action: "install a signal handler",
        source: io::Error::other("no real-time signal is free; use the epoch sampler"),
    })
}

fn claim(signal: c_int) -> bool {
    // SAFETY: All zeros is a valid `sigaction`, with an empty mask. `on_signal` has the signature
    // that SA_SIGINFO asks for, and does only what a handler may.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        if libc::sigaction(signal, ptr::null(), &mut action) != 0
            || action.sa_sigaction != libc::SIG_DFL
        {
            return false;
        }
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        libc::sigaction(signal, &action, ptr::null_mut()) == 0
    }
}

/// Readies the calling thread for the signal, and returns the thread's id.
pub(super) fn prepare_thread() -> libc::pid_t {
    // This gives the thread Wasmtime's large signal stack. A guest's own may be nearly full.
    wasmtime::Engine::tls_eager_initialize();
    // SAFETY: The set is initialized before it is read, and only our own signal is unblocked.
    unsafe {
        if let Ok(signal) = install() {
            let mut set: libc::sigset_t = mem::zeroed();
            libc::sigemptyset(&mut set);
            libc::sigaddset(&mut set, signal);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, ptr::null_mut());
        }
        libc::syscall(libc::SYS_gettid) as libc::pid_t
    }
}

/// Outside a scope the timer is not set again, so an idle thread gets one signal at most.
extern "C" fn on_signal(_signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: The kernel passes a valid `siginfo_t` and `ucontext_t`. The tag is compared, never
    // followed.
    let (code, tag, context) = unsafe {
        let tag = (*info).si_value().sival_ptr.addr();
        (
            (*info).si_code,
            tag,
            &(*context.cast::<libc::ucontext_t>()).uc_mcontext,
        )
    };
    if code == libc::SI_TIMER {
        find_scope(
            |scope| scope.sampler.tag() == tag,
            |scope, anchors| scope.sampler.on_tick(context, anchors, &scope.subject),
        );
    }
}
