//! What `/proc` tells of another process. It may end at any moment, and then has nothing.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// Executable memory of a process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<usize>,
    /// Where it starts in its file.
    pub file_offset: u64,
    /// The major and minor number of the file's device.
    pub device: (u32, u32),
    /// 0 if it has no file.
    pub inode: u64,
    /// As the process sees it, or a name such as `[vdso]`.
    pub path: PathBuf,
}

/// The folder of a process.
pub struct Proc(PathBuf);

impl Proc {
    /// A process whose first thread has ended shows its memory only in the folders of the others.
    pub fn of(pid: u32) -> Self {
        let first = Self::of_thread(pid);
        if first.is_running() {
            return first;
        }
        let mut others = threads(pid).into_iter().map(Self::of_thread);
        others.find(Self::is_running).unwrap_or(first)
    }

    pub fn of_thread(tid: u32) -> Self {
        Self(format!("/proc/{tid}").into())
    }

    pub fn entry(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.join(name)
    }

    /// Whether it has neither ended, nor is waiting to be reaped.
    pub fn is_running(&self) -> bool {
        (self.status("State")).is_some_and(|state| !state.starts_with(['Z', 'X']))
    }

    /// A field of its `status` file.
    pub fn status(&self, key: &str) -> Option<String> {
        let status = fs::read(self.entry("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let mut values = (status.lines()).filter_map(|it| it.strip_prefix(key)?.strip_prefix(':'));
        values.next().map(|value| value.trim().to_owned())
    }

    /// When it was started, in ticks since the machine was.
    fn start_ticks(&self) -> Option<u64> {
        /// The position of `starttime` among the fields after the name.
        const START: usize = 19;
        let stat = fs::read(self.entry("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        stat.rsplit(')')
            .next()?
            .split_whitespace()
            .nth(START)?
            .parse()
            .ok()
    }

    /// When it was started, if that was before this process was.
    pub fn earlier_start(&self) -> Option<SystemTime> {
        /// `USER_HZ` is 100 on both processors that can be recorded.
        const MILLISECONDS_PER_TICK: u64 = 10;
        let ticks = self.start_ticks()?;
        (ticks < Self::of_thread(std::process::id()).start_ticks()?).then_some(())?;
        let uptime = fs::read_to_string("/proc/uptime").ok()?;
        let uptime = Duration::try_from_secs_f64(uptime.split(' ').next()?.parse().ok()?).ok()?;
        let age = uptime.checked_sub(Duration::from_millis(ticks * MILLISECONDS_PER_TICK))?;
        SystemTime::now().checked_sub(age)
    }

    pub fn name(&self) -> String {
        let name = fs::read(self.entry("comm")).unwrap_or_default();
        String::from_utf8_lossy(name.trim_ascii_end()).into_owned()
    }

    /// Its memory, by address. After an `exec` the file is empty.
    pub fn memory(&self) -> io::Result<File> {
        File::open(self.entry("mem"))
    }

    pub fn code(&self) -> Vec<Mapping> {
        let maps = fs::read(self.entry("maps")).unwrap_or_default();
        let lines = maps.split(|byte| *byte == b'\n');
        lines.filter_map(executable_mapping).collect()
    }

    /// Where we find what it calls `path`, in whichever mount namespace it is.
    pub fn seen_from_here(&self, path: &Path) -> PathBuf {
        match path.strip_prefix("/") {
            Ok(rest) => self.entry("root").join(rest),
            Err(_) => self.entry("cwd").join(path),
        }
    }

    /// The very file that is mapped, even if another has taken its path.
    pub fn open_mapped(&self, mapping: &Mapping) -> Option<File> {
        let Range { start, end } = mapping.range;
        let ways = [
            self.seen_from_here(&mapping.path),
            mapping.path.clone(),
            self.entry("exe"),
            self.entry(format!("map_files/{start:x}-{end:x}")),
        ];
        // Overlays and btrfs give `stat` another device than they give `maps`.
        let is_it = |file: &File| file.metadata().is_ok_and(|it| it.ino() == mapping.inode);
        ways.iter().filter_map(|it| open_regular(it)).find(is_it)
    }
}

/// Opening a device could have effects, and opening a pipe might never end.
pub fn open_regular(path: &Path) -> Option<File> {
    let is_regular = |metadata: io::Result<fs::Metadata>| {
        // The kernel's own files claim to be empty, and reading some of them has effects too.
        metadata.is_ok_and(|it| it.is_file() && it.len() > 0)
    };
    let mut options = File::options();
    options
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY);
    let file = is_regular(path.metadata()).then(|| options.open(path).ok())??;
    is_regular(file.metadata()).then_some(file)
}

pub fn threads(pid: u32) -> Vec<u32> {
    numbered(Path::new(&format!("/proc/{pid}/task")))
}

/// A process and all that descend from it, but for ourselves.
pub fn family(pid: u32) -> Vec<u32> {
    let others = numbered(Path::new("/proc")).into_iter();
    let parents = Vec::from_iter(
        others
            .filter(|it| *it != std::process::id())
            .filter_map(|pid| {
                Some((
                    pid,
                    Proc::of_thread(pid).status("PPid")?.parse::<u32>().ok()?,
                ))
            }),
    );
    let (mut family, mut done) = (indexmap::IndexSet::from([pid]), 0);
    while let Some(&parent) = family.get_index(done) {
        family.extend((parents.iter()).filter_map(|&(pid, of)| (of == parent).then_some(pid)));
        done += 1;
    }
    family.into_iter().collect()
}

fn numbered(folder: &Path) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    (entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())).collect()
}

/// One line of `maps`, such as `7f00-7f80 r-xp 00001000 fe:00 42    /lib/libc.so`.
fn executable_mapping(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = next()?.split_once('-')?;
    next().filter(|permissions| permissions.contains('x'))?;
    let (offset, (major, minor), inode) = (next()?, next()?.split_once(':')?, next()?);
    Some(Mapping {
        range: hex(start)? as usize..hex(end)? as usize,
        file_offset: hex(offset)?,
        device: (hex(major)? as u32, hex(minor)? as u32),
        inode: inode.parse().ok()?,
        path: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_executable_lines_of_maps() {
        let line = b"7f00-7f80 r-xp 00001000 fe:0a 42     /a folder/\xff.so (deleted)";
        let expected = Mapping {
            range: 0x7f00..0x7f80,
            file_offset: 0x1000,
            device: (0xfe, 10),
            inode: 42,
            path: OsStr::from_bytes(b"/a folder/\xff.so (deleted)").into(),
        };
        assert_eq!(executable_mapping(line), Some(expected));
        let anonymous = executable_mapping(b"10-20 r-xp 00000000 00:00 0 ").unwrap();
        assert_eq!((anonymous.inode, anonymous.path), (0, PathBuf::new()));
        assert_eq!(executable_mapping(b"10-20 rw-p 00000000 00:00 0"), None);
    }
}
