//! The kernel's records, as far as they matter here.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use linux_perf_event_reader::constants::PERF_CONTEXT_MAX;
use linux_perf_event_reader::{
    BranchSampleFormat, ContextSwitchRecord, CpuMode, Endianness, EventRecord, Mmap2FileId,
    RawData, RawEventRecord, ReadFormat, RecordIdParseInfo, RecordParseInfo, RecordType,
    SampleFormat, SampleRecord,
};
use wasmheat_core::unwind::{ADDRESS_BITS, Registers};

use crate::procfs::Mapping;

/// The kernel's numbers for the program counter, the stack pointer and the frame pointer, and for
/// the link register where there is one.
const REGISTERS: ([u64; 3], Option<u64>) = match cfg!(target_arch = "aarch64") {
    true => ([32, 31, 29], Some(30)),
    false => ([8, 7, 6], None),
};

pub const REGISTER_MASK: u64 = {
    let ([pc, sp, fp], lr) = REGISTERS;
    let lr = if let Some(lr) = lr { 1 << lr } else { 0 };
    1 << pc | 1 << sp | 1 << fp | lr
};

pub const SAMPLE_FORMAT: SampleFormat = SampleFormat::IDENTIFIER
    .union(SampleFormat::TID)
    .union(SampleFormat::TIME)
    .union(SampleFormat::CALLCHAIN)
    .union(SampleFormat::REGS_USER)
    .union(SampleFormat::STACK_USER);

/// A sample starts with its identifier, thread and time. Other records end in thread, time and
/// identifier.
const LAYOUT: RecordParseInfo = RecordParseInfo {
    endian: Endianness::NATIVE,
    sample_format: SAMPLE_FORMAT,
    branch_sample_format: BranchSampleFormat::empty(),
    read_format: ReadFormat::empty(),
    common_data_offset_from_end: Some(24),
    sample_regs_user: REGISTER_MASK,
    user_regs_count: REGISTER_MASK.count_ones() as u8,
    sample_regs_intr: 0,
    intr_regs_count: 0,
    id_parse_info: RecordIdParseInfo {
        nonsample_record_id_offset_from_end: Some(8),
        sample_record_id_offset_from_start: Some(0),
    },
    nonsample_record_time_offset_from_end: Some(16),
    sample_record_time_offset_from_start: Some(16),
};

/// What an event reports. Each has its own ring buffer on each CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A sample for each period of CPU time.
    Clock,
    /// A sample whenever a thread leaves the CPU, and a record when it is back.
    Switches,
    /// New code, threads and names.
    Changes,
}

pub struct Record {
    pub time: u64,
    pub pid: u32,
    pub tid: u32,
    pub what: What,
}

pub enum What {
    Ran(Sample),
    Paused(Sample),
    Resumed,
    Mapped(Mapping),
    /// The thread has a new name. With an `exec`, its process has lost all its code.
    Named {
        name: String,
        is_exec: bool,
    },
    Started {
        parent_pid: u32,
        parent_tid: u32,
    },
    Ended,
    /// So many samples of the clock found their ring buffer full.
    LostSamples(u64),
    LostSwitches,
    LostChanges,
}

/// A thread's user space at one moment.
#[derive(Default)]
pub struct Sample {
    /// The ring buffer and the event that it came from.
    pub source: (usize, u64),
    pub is_in_kernel: bool,
    pub registers: Registers,
    /// From the stack pointer up.
    pub stack: Vec<u8>,
    /// Whether the stack may go on beyond that.
    pub is_cut: bool,
    /// The return addresses that the kernel has found by frame pointers, innermost first.
    pub chain: Vec<usize>,
}

impl Record {
    /// `None` for a record that says nothing of use.
    pub fn parse(ring: (usize, Kind), header: (u32, u16), data: RawData<'_>) -> Option<Self> {
        let ((ring, kind), (record_type, misc)) = (ring, header);
        let raw = RawEventRecord::new(RecordType(record_type), misc, data, LAYOUT);
        let common = raw.common_data().ok()?;
        let (mut pid, mut tid) = (common.pid?, common.tid?);
        let what = match (raw.parse().ok()?, kind) {
            (EventRecord::Sample(it), Kind::Clock) => What::Ran(Sample::of(&it, ring)?),
            // Every thread leaves the CPU in the kernel, which then does no work for it.
            (EventRecord::Sample(it), _) => What::Paused(Sample {
                is_in_kernel: false,
                ..Sample::of(&it, ring)?
            }),
            (EventRecord::ContextSwitch(ContextSwitchRecord::In { .. }), _) => What::Resumed,
            (EventRecord::Lost(lost), Kind::Clock) => What::LostSamples(lost.count),
            (EventRecord::Lost(_), Kind::Switches) => What::LostSwitches,
            (EventRecord::Lost(_), Kind::Changes) => What::LostChanges,
            (EventRecord::Mmap2(it), _) => {
                let Mmap2FileId::InodeAndVersion(file) = it.file_id else {
                    return None;
                };
                What::Mapped(Mapping {
                    range: it.address as usize..it.address.checked_add(it.length)? as usize,
                    file_offset: it.page_offset,
                    device: (file.major, file.minor),
                    inode: file.inode,
                    path: OsStr::from_bytes(&it.path.as_slice()).into(),
                })
            }
            // The thread that causes one of these need not be the one that it is about.
            (EventRecord::Comm(it), _) => {
                (pid, tid) = (it.pid, it.tid);
                What::Named {
                    name: String::from_utf8_lossy(&it.name.as_slice()).into_owned(),
                    is_exec: it.is_execve,
                }
            }
            (EventRecord::Fork(it), _) => {
                (pid, tid) = (it.pid, it.tid);
                What::Started {
                    parent_pid: it.ppid as u32,
                    parent_tid: it.ptid as u32,
                }
            }
            (EventRecord::Exit(it), _) => {
                (pid, tid) = (it.pid, it.tid);
                What::Ended
            }
            _ => return None,
        };
        Some(Self {
            time: common.timestamp?,
            pid: pid as u32,
            tid: tid as u32,
            what,
        })
    }

    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + match &self.what {
                What::Ran(sample) | What::Paused(sample) => sample.stack.len(),
                _ => 0,
            }
    }
}

impl Sample {
    fn of(record: &SampleRecord<'_>, ring: usize) -> Option<Self> {
        let register = |number| Some(record.user_regs.as_ref()?.get(number)? as usize);
        let [pc, sp, fp] = REGISTERS.0.map(|number| register(number).unwrap_or(0));
        let (room, copied) = record.user_stack?;
        let chain = record.callchain?;
        // Its first address is the program counter, and the largest only say whose frames follow.
        let chain = (0..chain.len()).filter_map(|position| chain.get(position));
        let chain = chain.filter(|address| *address < PERF_CONTEXT_MAX).skip(1);
        Some(Self {
            source: (ring, record.id?),
            is_in_kernel: record.cpu_mode == CpuMode::Kernel,
            registers: Registers {
                pc,
                sp,
                fp,
                lr: REGISTERS.1.and_then(register),
            },
            stack: { room }
                .split_off_prefix(copied as usize)
                .ok()?
                .as_slice()
                .into_owned(),
            is_cut: copied > 0 && copied as usize == room.len(),
            chain: chain.map(|it| it as usize & ADDRESS_BITS).collect(),
        })
    }
}
