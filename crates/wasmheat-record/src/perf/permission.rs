//! Why the system refuses, and the command that changes its mind.

use std::io;

use rustix::process::geteuid;
use wasmheat_core::error::Error;

use crate::procfs::Proc;

const IN_A_CONTAINER: &str =
    "in a container, start that with `docker run --cap-add PERFMON --cap-add SYS_PTRACE`";

/// `tid` is the thread that was to be followed, unless it was our own.
pub(super) fn explain(cause: io::Error, tid: Option<u32>) -> Error {
    let paranoid = setting("perf_event_paranoid");
    Error::Unavailable(match cause.raw_os_error() {
        Some(libc::EACCES | libc::EPERM) => match tid {
            Some(tid) => not_ours(tid),
            None => forbidden(paranoid, &cause),
        },
        Some(libc::ENOSYS) if paranoid.is_some() => forbidden(paranoid, &cause),
        Some(libc::ENOSYS | libc::ENOENT | libc::ENODEV | libc::EOPNOTSUPP) => format!(
            "this kernel or sandbox has no perf events ({cause}); record on a kernel that has \
             CONFIG_PERF_EVENTS, or use `wasmheat run`"
        ),
        Some(libc::EMFILE) => {
            "sampling takes two open files for each thread and CPU, which is over \
            the limit; raise that with `sudo prlimit --nofile=1048576 --pid $$`"
                .to_owned()
        }
        _ => {
            return Error::System {
                action: "open a perf event",
                source: cause,
            };
        }
    })
}

pub(super) fn explain_rings(cause: io::Error) -> Error {
    match cause.raw_os_error() {
        Some(libc::EPERM | libc::ENOMEM) => Error::Unavailable(
            "there is too little locked memory left for the buffers of samples; run `sudo sysctl \
             kernel.perf_event_mlock_kb=4096`"
                .to_owned(),
        ),
        _ => explain(cause, None),
    }
}

pub(super) fn no_wall() -> Error {
    Error::Unavailable(format!(
        "wall needs to see threads leave the CPU, which happens in the kernel; {}",
        kernel_time_advice()
    ))
}

pub fn kernel_time_advice() -> &'static str {
    "run `sudo sysctl kernel.perf_event_paranoid=1`, or run wasmheat with sudo"
}

/// Whether `pid` is a running process whose memory we may read.
pub fn check_process(pid: u32) -> Result<(), Error> {
    let process = Proc::of(pid);
    let group = process.status("Tgid").filter(|_| process.is_running());
    let refusal = match group {
        None => format!("there is no running process {pid}"),
        Some(group) if group != pid.to_string() => {
            format!("{pid} is a thread; give its process, which is {group}")
        }
        _ if pid == std::process::id() => "a process cannot record itself".to_owned(),
        Some(_) if process.memory().is_err() => not_ours(pid),
        Some(_) => return Ok(()),
    };
    Err(Error::Unavailable(refusal))
}

fn forbidden(paranoid: Option<i32>, cause: &io::Error) -> String {
    match paranoid {
        // Debian and Ubuntu have these levels.
        Some(level @ 3..) if !geteuid().is_root() => format!(
            "sampling is not allowed, as kernel.perf_event_paranoid is {level}; run `sudo sysctl \
             kernel.perf_event_paranoid=2`, or run wasmheat with sudo"
        ),
        _ => format!(
            "perf_event_open is not allowed here ({cause}), most likely by a seccomp filter; \
             {IN_A_CONTAINER}"
        ),
    }
}

fn not_ours(pid: u32) -> String {
    let owner = Proc::of_thread(pid).status("Uid");
    let owner = owner
        .as_deref()
        .and_then(|ids| ids.split_whitespace().next());
    let again = format!("run `sudo wasmheat record --pid {pid}`");
    match (owner, setting("yama/ptrace_scope")) {
        _ if geteuid().is_root() => format!(
            "reading process {pid} needs the capability SYS_PTRACE, which root lacks here; \
             {IN_A_CONTAINER}"
        ),
        (Some(owner), _) if owner != geteuid().as_raw().to_string() => {
            format!("process {pid} belongs to another user, whose id is {owner}; {again}")
        }
        (_, Some(scope @ 1..)) => format!(
            "process {pid} cannot be read, as kernel.yama.ptrace_scope is {scope}; {again}, or \
             `sudo sysctl kernel.yama.ptrace_scope=0`"
        ),
        _ => format!("process {pid} does not let its own user read it; {again}"),
    }
}

fn setting(name: &str) -> Option<i32> {
    let text = std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?;
    text.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_is_told_from_a_missing_feature() {
        let explained = |number| explain(io::Error::from_raw_os_error(number), None).to_string();
        let filtered = forbidden(Some(2), &io::Error::from_raw_os_error(libc::EPERM));
        assert!(filtered.contains("--cap-add PERFMON"), "{filtered}");
        assert!(explained(libc::ENOENT).contains("CONFIG_PERF_EVENTS"));
        assert!(explained(libc::EMFILE).contains("prlimit --nofile"));
    }
}
