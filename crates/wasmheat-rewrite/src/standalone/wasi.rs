//! Having a WASI command write its own dump as it ends.

use wasm_encoder::ValType::{self, I32, I64};
use wasmheat_wasm::{CoreModule, Import};
use wasmparser::ExternalKind;

use super::abi::LINE_PREFIX;
use crate::Error;
use crate::edit::bytes::little_endian;
use crate::edit::editor::ModuleEditor;
use crate::edit::link::{fill_in, link};
use crate::edit::renumber::renumber;
use crate::edit::words::add_function;

const WASI: [&str; 2] = ["wasi_snapshot_preview1", "wasi_unstable"];
const MAX_PATH_BYTES: usize = 1000;
/// The functions that the text imports after the guest's `_start`. Only a file needs the last three.
const IMPORTS: [(&str, &[ValType], &[ValType]); 5] = [
    ("proc_exit", &[I32], &[]),
    ("fd_write", &[I32; 4], &[I32]),
    ("fd_prestat_get", &[I32; 2], &[I32]),
    ("fd_prestat_dir_name", &[I32; 3], &[I32]),
    (
        "path_open",
        &[I32, I32, I32, I32, I32, I64, I64, I32, I32],
        &[I32],
    ),
];
const FILE_IMPORTS: &str = r#"
    (import "" "" (func $fd_prestat_get (param i32 i32) (result i32)))
    (import "" "" (func $fd_prestat_dir_name (param i32 i32 i32) (result i32)))
    (import "" "" (func $path_open (param i32 i32 i32 i32 i32 i64 i64 i32 i32) (result i32)))"#;
/// Until the module is renumbered, the text calls `_start` and the imports by the indices from here on.
const FIRST_ALIAS: u32 = u32::MAX - IMPORTS.len() as u32;

/// Where a WASI command writes its dump.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DumpTo {
    /// To its standard error, among whatever else is there.
    Stderr,
    /// To this path of the guest, which must lie in a directory that it is given.
    File(String),
}

/// How a module that has the functions of `wasi.wat` must be renumbered.
pub(super) struct Renumbering {
    imported: u32,
    added: u32,
    /// The new index for each alias.
    aliases: Vec<u32>,
    /// Functions, and those that take their place.
    wrappers: Vec<(u32, u32)>,
}

pub(super) fn append(
    editor: &mut ModuleEditor<'_>,
    dump_to: &DumpTo,
    dump: u32,
) -> Result<Renumbering, Error> {
    let module = editor.module;
    let (start, memory) = command_of(module)?;
    let mut imports = module.imports.iter();
    let wasi = (imports.find_map(|it| WASI.into_iter().find(|wasi| *wasi == it.module)))
        .unwrap_or(WASI[0]);
    let is = |import: &Import, name: &str| import.module == wasi && import.name == name;

    let mut values = vec![("store_prefix", storing(LINE_PREFIX))];
    let (text, needed) = match dump_to {
        DumpTo::Stderr => {
            values.push(("file_imports", String::new()));
            ("(func $open (result i32) (i32.const 2))", &IMPORTS[..2])
        }
        DumpTo::File(path) => {
            let complaint = format!(
                "wasmheat: cannot write {}, so the dump follows here\n",
                path.escape_debug()
            );
            let relative = path.trim_start_matches('/').trim_start_matches("./");
            if relative.is_empty() || complaint.len() > MAX_PATH_BYTES {
                return Err(Error::setting(
                    "the path of a dump must name a file, in at most 900 bytes",
                ));
            }
            values.push(("file_imports", FILE_IMPORTS.to_owned()));
            // The NUL keeps a directory from matching what lies after the path.
            values.push((
                "store_path",
                storing(relative) + "(i32.store8 (local.get $end) (i32.const 0))",
            ));
            values.push(("store_complaint", storing(&complaint)));
            (include_str!("wasi_file.wat"), &IMPORTS[..])
        }
    };

    let imported = module.imported_functions;
    let (mut added, mut aliases) = (0, vec![start]);
    for (name, parameters, results) in needed {
        aliases.push(match module.imports.iter().position(|it| is(it, name)) {
            Some(index) => index as u32,
            // Only the guest's own calls lead to this wrapper, and it has none.
            None if *name == "proc_exit" => u32::MAX,
            None => {
                let ty = editor.add_type(parameters, results);
                editor.add_function_import((wasi, name), ty);
                added += 1;
                imported + added - 1
            }
        });
    }
    let mut imports = Vec::from_iter(
        [memory, dump]
            .into_iter()
            .chain((FIRST_ALIAS..=u32::MAX).take(aliases.len())),
    );
    if aliases[1] == u32::MAX {
        imports[3] = add_function(editor, &[I32], &[], &|_| {});
    }
    let exports = link(
        editor,
        &fill_in(&[include_str!("wasi.wat"), text].concat(), &values),
        &imports,
    );

    aliases[0] += if start < imported { 0 } else { added };
    let exits = (0..)
        .zip(&module.imports)
        .filter(|(_, it)| is(it, "proc_exit"));
    let exits = exits.map(|(index, _)| (index, exports["proc_exit"]));
    Ok(Renumbering {
        imported,
        added,
        aliases,
        wrappers: exits.chain([(start, exports["start"])]).collect(),
    })
}

impl Renumbering {
    pub fn apply(&self, wasm: &[u8]) -> Result<Vec<u8>, Error> {
        let new_index = |function: u32| match function < self.imported {
            true => function,
            false => function.saturating_add(self.added),
        };
        let new_target = |function: u32| match function.checked_sub(FIRST_ALIAS) {
            Some(alias) => self.aliases[alias as usize],
            None => {
                let wrapper = self
                    .wrappers
                    .iter()
                    .find(|(wrapped, _)| *wrapped == function);
                new_index(wrapper.map_or(function, |(_, wrapper)| *wrapper))
            }
        };
        renumber(wasm, &new_index, &new_target)
    }
}

/// The indices of `_start`, and of the memory that WASI reads.
fn command_of(module: &CoreModule) -> Result<(u32, u32), Error> {
    let export = |name: &str, kind| {
        let found = module
            .exports
            .iter()
            .find(|it| it.name == name && it.kind == kind);
        let missing = || {
            Error::Setting(format!(
                "only a WASI command can write its own dump, and it exports no `{name}`; have \
                 its host take the dump, or profile it with `wasmheat run --invoke`"
            ))
        };
        found.map(|it| it.index).ok_or_else(missing)
    };
    let (start, memory) = (
        export("_start", ExternalKind::Func)?,
        export("memory", ExternalKind::Memory)?,
    );
    let ty = module.memories[memory as usize];
    match ty {
        _ if ty.shared => Err(Error::setting(
            "a guest with threads cannot write its own dump, as each thread has one",
        )),
        _ if ty.memory64 || ty.initial == 0 || ty.page_size_log2.is_some_and(|bits| bits < 16) => {
            Err(Error::setting(
                "only a guest with a 32-bit memory of at least 64 KiB can write its own dump",
            ))
        }
        _ => Ok((start, memory)),
    }
}

/// Code that stores `text` at the address in `$end`, and moves that past it. It may write 7 more bytes.
fn storing(text: &str) -> String {
    let stores =
        (0..)
            .step_by(8)
            .zip(text.as_bytes().chunks(8))
            .map(|(offset, bytes): (u32, _)| {
                let word = little_endian(bytes);
                format!("(i64.store offset={offset} (local.get $end) (i64.const {word}))")
            });
    format!(
        "{} (local.set $end (i32.add (local.get $end) (i32.const {})))",
        String::from_iter(stores),
        text.len()
    )
}
