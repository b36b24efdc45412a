//! Where a store keeps its interpreter, and the interpreter its registers.
//!
//! Wasmtime shows them to no profiler but its own, which takes no stacks and writes a file into
//! the working directory. So they are found once, by watching a guest whose state is known. The
//! answer holds for every store, as the types that hold them are not generic.
#![allow(unsafe_code)]

use std::ops::Range;
use std::pin::pin;
use std::ptr;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use pulley_interpreter::interp::Vm;
use wasmtime::{Caller, Config, Engine, Func, Instance, Module, Store, bail, ensure, format_err};

use super::instances::StoreAddress;
use crate::platform::{WORD, WordCopier};

/// The frame pointer and the return address of the call that came from the host.
pub const HOST: usize = usize::MAX;
/// How many bytes are searched on each side of a store's address.
const REACH: isize = 8192;
/// The most words that Wasmtime or an `Arc` may keep before what they hold.
const MAX_HEADER_WORDS: usize = 8;
const GUEST: &str = r#"(module (import "" "" (func $look)) (func (export "run") call $look))"#;

/// Offsets in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// From a store's address, to its pointer to the interpreter.
    pointer: isize,
    /// From where that points to, to the registers and to the pointer to the shared state.
    fp: usize,
    lr: usize,
    shared: usize,
    /// In the shared state.
    pc: usize,
}

/// Pulley's virtual registers.
pub struct Registers {
    pub pc: usize,
    pub fp: usize,
    pub lr: usize,
}

impl Layout {
    pub fn registers(
        &self,
        store: StoreAddress,
        mut read: impl FnMut(usize) -> Option<usize>,
    ) -> Option<Registers> {
        let vm = read(store.plus(self.pointer))?;
        let [fp, lr, shared] = [self.fp, self.lr, self.shared].map(|at| read(vm.wrapping_add(at)));
        Some(Registers {
            pc: read(shared?.wrapping_add(self.pc))?,
            fp: fp?,
            lr: lr?,
        })
    }

    /// A new store's interpreter has not run anything. During an async call another takes its
    /// place, and is within the guest. No stale copy of a pointer shows both.
    pub(super) fn find() -> wasmtime::Result<Self> {
        let memory = Arc::new(WordCopier::new()?);
        let big_endian = if cfg!(target_endian = "big") {
            "be"
        } else {
            ""
        };
        let engine = Engine::new(Config::new().target(&format!("pulley64{big_endian}"))?)?;
        let module = Module::new(&engine, wat::parse_str(GUEST)?)?;
        let text = module.text().as_ptr_range();
        let text: Range<usize> = text.start.addr()..text.end.addr();

        let mut store = Store::new(&engine, Vec::<Self>::new());
        let address = StoreAddress::of(store.engine());
        let is_unused = |layout: &Self| {
            (layout.registers(address, |at| memory.word(at)))
                .is_some_and(|at| [at.pc, at.fp, at.lr] == [0, HOST, HOST])
        };
        let candidates = Self::in_vm(&memory)?.candidates(address, &memory);
        store.data_mut().extend(candidates.filter(is_unused));
        let look = Func::wrap(&mut store, move |mut caller: Caller<'_, Vec<Self>>| {
            caller.data_mut().retain(|layout| {
                (layout.registers(address, |at| memory.word(at))).is_some_and(|at| {
                    text.contains(&at.pc) && text.contains(&at.lr) && at.fp != HOST
                })
            });
        });
        let call = async {
            let instance = Instance::new_async(&mut store, &module, &[look.into()]).await?;
            let run = instance.get_typed_func::<(), ()>(&mut store, "run")?;
            run.call_async(&mut store, ()).await
        };
        match pin!(call).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => result?,
            Poll::Pending => bail!("the trial did not finish"),
        }
        let found = store.data();
        ensure!(found.len() == 1, "{} places fit", found.len());
        Ok(found[0])
    }

    /// The offsets within a `Vm` itself, from one of our own.
    fn in_vm(memory: &WordCopier) -> wasmtime::Result<Self> {
        const MARKS: [usize; 2] = [0x7761_736d_6865_0001, 0x7761_736d_6865_0002];
        let mut vm = Box::new(Vm::with_stack(64)?);
        // SAFETY: The registers only matter to an interpreter that runs, and this one never does.
        unsafe {
            vm.set_fp(ptr::without_provenance_mut(MARKS[0]));
            vm.set_lr(ptr::without_provenance_mut(MARKS[1]));
        }
        let start = ptr::from_ref(std::hint::black_box(&*vm)).expose_provenance();
        let [fp, lr] = MARKS.map(|mark| {
            let mut offsets = (0..size_of::<Vm>()).step_by(WORD);
            let offset = offsets.find(|offset| memory.word(start + offset) == Some(mark));
            offset.ok_or_else(|| format_err!("a register is not where it should be"))
        });
        Ok(Self {
            pointer: 0,
            fp: fp?,
            lr: lr?,
            shared: ptr::from_ref(vm.executing_pc()).addr() - start,
            pc: 0,
        })
    }

    /// Each way in which a store may lead to a `Vm` with these offsets.
    fn candidates(self, store: StoreAddress, memory: &WordCopier) -> impl Iterator<Item = Self> {
        let read = |address: usize| memory.word(address);
        let headers = || (0..MAX_HEADER_WORDS).map(|words| words * WORD);
        let pointers = (-REACH..REACH).step_by(WORD).filter_map(move |pointer| {
            let target = read(store.plus(pointer))?;
            read(target).map(|_| (pointer, target))
        });
        let vms = pointers.flat_map(move |(pointer, target)| {
            let is_vm = move |header: &usize| read(target + header + self.fp) == Some(HOST);
            headers().filter(is_vm).map(move |header| (pointer, header))
        });
        vms.flat_map(move |(pointer, header)| {
            headers().map(move |pc| Self {
                pointer,
                fp: header + self.fp,
                lr: header + self.lr,
                shared: header + self.shared,
                pc,
            })
        })
    }
}
