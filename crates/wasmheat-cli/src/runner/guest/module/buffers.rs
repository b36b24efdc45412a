//! Giving a module bytes as a pointer and a length, in memory from its own allocator.

use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use wasmheat_core::sync::lock;
use wasmtime::{FuncType, Instance, Module, Store, Val, ValType, format_err};

use crate::runner::guest::arguments::Arguments;
use crate::runner::guest::remarks::Remarks;
use crate::runner::guest::wasi::Host;

/// What toolchains and plugin interfaces export for a host to use.
const ALLOCATORS: [&str; 9] = [
    "alloc",
    "allocate",
    "malloc",
    "wasm_alloc",
    "__alloc",
    "proxy_on_memory_allocate",
    "__wbindgen_malloc",
    "cabi_realloc",
    "canonical_abi_realloc",
];
/// An allocator that takes an alignment is asked for that of bytes.
const ALIGNMENT: u64 = 1;
/// With fewer blocks and bytes than these, a memory may just be growing to its working size.
const LEAK_BLOCKS: u64 = 10;
const LEAK_BYTES: u64 = 16 << 20;

pub struct Buffers {
    allocate: (String, FuncType),
    free: Option<(String, FuncType)>,
    memory: String,
    passed: Mutex<Passed>,
    remarks: Remarks,
}

/// All that has been put in, in any instance.
#[derive(Default)]
struct Passed {
    blocks: u64,
    bytes: u64,
    /// The size of the memory with the first block in it.
    first_memory_bytes: Option<u64>,
}

impl Buffers {
    pub fn new(module: &Module, arguments: &Arguments, remarks: &Remarks) -> Result<Self> {
        let function = |name: &str| {
            let ty = module.get_export(name).and_then(|it| it.func().cloned());
            let ty = ty.with_context(|| format!("the module exports no function `{name}`"))?;
            let are_integers = ty
                .params()
                .chain(ty.results())
                .all(|it| it.is_i32() || it.is_i64());
            ensure!(
                are_integers,
                "`{name}` does not take and return integers alone"
            );
            Ok((name.to_owned(), ty))
        };
        let allocate = match &arguments.allocate_with {
            Some(name) => function(name)?,
            None => (ALLOCATORS.into_iter().find_map(|name| function(name).ok())).context(
                "the module exports no known allocator to put bytes in; name one with --allocate-with",
            )?,
        };
        ensure!(
            matches!(
                (allocate.1.params().len(), allocate.1.results().len()),
                (1 | 2 | 4, 1)
            ),
            "`{}` is no allocator, which takes a size, a size and an alignment, or what cabi_realloc takes",
            allocate.0
        );
        let free = arguments.free_with.as_deref().map(function).transpose()?;
        ensure!(
            free.as_ref()
                .is_none_or(|(_, ty)| (1..=3).contains(&ty.params().len())),
            "the function of --free-with must take a pointer, and then perhaps a size and an alignment"
        );
        let memories = module.exports().filter(|it| it.ty().memory().is_some());
        let memory = memories.min_by_key(|it| it.name() != "memory");
        Ok(Self {
            allocate,
            free,
            memory: memory
                .context("the module exports no memory to put bytes in")?
                .name()
                .to_owned(),
            passed: Mutex::default(),
            remarks: remarks.clone(),
        })
    }

    /// Returns their address.
    pub fn put(
        &self,
        bytes: &[u8],
        instance: Instance,
        store: &mut Store<Host>,
    ) -> wasmtime::Result<u64> {
        let (size, name) = (bytes.len() as u64, &self.allocate.0);
        let parameters = match self.allocate.1.params().len() {
            4 => [0, 0, ALIGNMENT, size],
            _ => [size, ALIGNMENT, 0, 0],
        };
        let address = call(&self.allocate, &parameters, instance, store)?;
        if address == 0 && size > 0 {
            let advice =
                "if the function leaves its argument for the host to free, give --free-with";
            return Err(format_err!(
                "`{name}` has no room for {size} bytes; {advice}"
            ));
        }
        let memory = instance.get_memory(&mut *store, &self.memory);
        let memory = memory.ok_or_else(|| format_err!("bytes cannot be put in a shared memory"))?;
        (memory.write(&mut *store, address as usize, bytes)).map_err(|_| {
            format_err!("`{name}` has returned {address:#x}, where {size} bytes do not fit")
        })?;
        self.count(size, memory.data_size(store) as u64);
        Ok(address)
    }

    /// A memory that has grown by most of what it was given has not reused the blocks.
    fn count(&self, size: u64, memory_bytes: u64) {
        let mut passed = lock(&self.passed);
        (passed.blocks, passed.bytes) = (passed.blocks + 1, passed.bytes + size);
        let grown =
            memory_bytes.saturating_sub(*passed.first_memory_bytes.get_or_insert(memory_bytes));
        if self.free.is_none() && passed.blocks >= LEAK_BLOCKS && passed.bytes >= LEAK_BYTES {
            self.remarks.lock().keeps_arguments = grown >= passed.bytes / 4 * 3;
        }
    }

    pub fn free(
        &self,
        [address, size]: [u64; 2],
        instance: Instance,
        store: &mut Store<Host>,
    ) -> wasmtime::Result<()> {
        let freed = (self.free.as_ref())
            .map(|free| call(free, &[address, size, ALIGNMENT], instance, store));
        freed.transpose().map(drop)
    }
}

/// A pointer or a size, of either width.
pub fn integer(ty: &ValType, number: u64) -> Val {
    match ty {
        ValType::I64 => Val::I64(number as i64),
        _ => Val::I32(number as i32),
    }
}

/// Passes as many of `numbers` as the function takes, and returns its first result or 0.
fn call(
    (name, ty): &(String, FuncType),
    numbers: &[u64],
    instance: Instance,
    store: &mut Store<Host>,
) -> wasmtime::Result<u64> {
    let parameters = Vec::from_iter(ty.params().zip(numbers).map(|(ty, it)| integer(&ty, *it)));
    let mut results = vec![Val::I32(0); ty.results().len()];
    let function = instance
        .get_func(&mut *store, name)
        .expect("the module exports it");
    function.call(store, &parameters, &mut results)?;
    Ok(match results.first() {
        Some(Val::I32(number)) => u64::from(*number as u32),
        Some(Val::I64(number)) => *number as u64,
        _ => 0,
    })
}
