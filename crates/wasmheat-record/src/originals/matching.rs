//! Whether an image was compiled from a file. An image holds no hash of its original, so all that
//! it does hold is compared: the functions, their names, where each instruction starts, and the data.

use std::collections::BTreeMap;

use wasmheat_core::code_map::AddressEntry;
use wasmheat_wasm::{Binary, CoreModule, read_body};
use wasmparser::{BinaryReader, DataSectionReader, Name, NameSectionReader};

use crate::image::Image;

/// Each is searched for in all of the image's data, and Go makes thousands.
const COMPARED_SEGMENTS: usize = 16;

/// The numbers of a file that rule most images out.
#[derive(Clone, Copy)]
pub struct Shape {
    is_component: bool,
    modules: usize,
    functions: usize,
}

impl Shape {
    pub fn of(file: &Binary) -> Self {
        Self {
            is_component: file.is_component(),
            modules: file.module_count(),
            functions: file.function_count(),
        }
    }

    pub fn fits(self, image: &Image) -> bool {
        let own = image.functions.iter().filter(|it| it.module < self.modules);
        self.is_component == image.is_component && own.count() == self.functions
    }
}

/// The error says what differs.
pub fn compare(image: &Image, map: &[AddressEntry], file: &Binary) -> Result<(), &'static str> {
    let mut own = (image.functions.iter()).filter(|it| it.module < file.module_count());
    if !Shape::of(file).fits(image)
        || !own.all(|it| file.function_range(it.module, it.index).is_some())
    {
        Err("it has other functions")
    } else if !has_the_names(image, file) {
        Err("its functions have other names")
    } else if !has_the_instructions(image, map, file) {
        Err("its functions have other instructions")
    } else if !has_the_data(image, file) {
        Err("it has other data")
    } else {
        Ok(())
    }
}

/// The host may have loaded a stripped copy, which has the same code.
fn has_the_names(image: &Image, file: &Binary) -> bool {
    let mut all = Vec::new();
    for module in file.modules() {
        all.extend(
            function_names(file, module)
                .values()
                .flat_map(|it| it.bytes()),
        );
    }
    image.names.is_empty() || image.names == all
}

/// As Wasmtime keeps them: those up to the first error, of the functions that there are.
fn function_names<'a>(file: &'a Binary, module: &CoreModule) -> BTreeMap<u32, &'a str> {
    let section = file
        .custom_section(module.position, "name")
        .unwrap_or_default();
    let parts = NameSectionReader::new(BinaryReader::new(section, 0)).map_while(Result::ok);
    let maps = parts.filter_map(|part| match part {
        Name::Function(names) => Some(names),
        _ => None,
    });
    let names = maps.flatten().map_while(Result::ok);
    let count = module.imports.len() + module.bodies.len();
    (names
        .filter(|it| (it.index as usize) < count)
        .map(|it| (it.index, it.name)))
    .collect()
}

/// An edit that changes the length of any instruction moves all that follow it. With inlining, a
/// function has offsets of other bodies too, but its return is always its own.
fn has_the_instructions(image: &Image, map: &[AddressEntry], file: &Binary) -> bool {
    let mut is_start = vec![false; file.bytes().len() + 1];
    for body in file.modules().iter().flat_map(|module| &module.bodies) {
        let operators = read_body(file.bytes(), body).get_operators_reader();
        let operators = operators
            .into_iter()
            .flat_map(|it| it.into_iter_with_offsets());
        let mut offsets = operators.map_while(Result::ok).map(|(_, offset)| offset);
        // The code that clears the locals has the offsets of their declarations.
        is_start[body.start..=offsets.next().unwrap_or(body.start)].fill(true);
        offsets.chain([body.end]).for_each(|it| is_start[it] = true);
    }
    image.functions.iter().all(|function| {
        let Some(body) = file.function_range(function.module, function.index) else {
            return true;
        };
        let [first, end] = [function.text.start, function.text.end]
            .map(|limit| map.partition_point(|(text, _)| *text < limit));
        let offsets = || map[first..end].iter().filter_map(|(_, wasm)| *wasm);
        offsets().all(|offset| is_start.get(offset as usize) == Some(&true))
            && (offsets().next().is_none()
                || offsets().any(|offset| (body.start.0..=body.end.0).contains(&offset)))
    })
}

/// Wasmtime may lay the segments out as the memory will be, and drop the zeros at its ends.
fn has_the_data(image: &Image, file: &Binary) -> bool {
    let Some(data) = &image.data else {
        return true;
    };
    let sections = file.modules().iter().filter_map(|module| {
        let section = file.bytes().get(module.data.clone())?;
        DataSectionReader::new(BinaryReader::new(section, 0)).ok()
    });
    let segments = sections.flat_map(|it| it.into_iter().map_while(Result::ok));
    let mut segments = Vec::from_iter(segments.filter_map(|segment| {
        let is_set = |byte: &u8| *byte != 0;
        let bytes = segment.data;
        bytes.get(bytes.iter().position(is_set)?..=bytes.iter().rposition(is_set)?)
    }));
    segments.sort_by_key(|bytes| std::cmp::Reverse(bytes.len()));
    (segments.iter().take(COMPARED_SEGMENTS)).all(|it| memchr::memmem::find(data, it).is_some())
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::process::Command;

    use wasmheat_core::wasm::Wasm;

    use super::*;
    use crate::image::tests::{VERSIONS, image, original, read};

    #[test]
    fn only_the_original_matches() {
        let edits = [
            ("", "", Ok(())),
            (";; What", "\n\n;; What", Ok(())),
            (
                "(func $cold",
                "(func) (func $cold",
                Err("it has other functions"),
            ),
            ("$cold", "$cool", Err("its functions have other names")),
            (
                "(i32.const 31)",
                "(i32.const 310)",
                Err("its functions have other instructions"),
            ),
            // Every function keeps its length and its place.
            (
                "(i32.load (i32.const 0)) (i32.const 31)",
                "(i32.const 100000) (i32.const 200)",
                Err("its functions have other instructions"),
            ),
            ("first edition", "later edition", Err("it has other data")),
        ];
        for version in VERSIONS {
            let image = image(version);
            let map = image.address_map().unwrap();
            for (old, new, expected) in edits {
                let file = original(old, new);
                assert_eq!(
                    compare(&image, &map, file.binary()),
                    expected,
                    "{version}: {new}"
                );
            }
        }
    }

    #[test]
    #[ignore = "needs guests/build hosts wasmtime lua languages plugins"]
    fn real_programs_match_whatever_has_compiled_them() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        let built =
            std::env::var_os("WASMHEAT_GUESTS").map_or(root.join(".cache/guests"), Into::into);
        let (folder, host) = (
            tempfile::tempdir().unwrap(),
            root.join("guests/hosts/host.py"),
        );
        let pythons = [14, 24, 36, 48, 51].map(|version| {
            let python = format!("hosts/wasmtime-{version}/bin/python");
            (
                python,
                format!("{} load:in.wasm save:in.cwasm", host.display()),
            )
        });
        let commands = [
            "-Ccompiler=winch",
            "-Cinlining=y",
            "-Wfuel=1,epoch-interruption",
        ]
        .map(|option| ("wasmtime".to_owned(), format!("compile {option} in.wasm")));
        let programs = ["lua", "primes-zig", "primes-as", "plugin-extism"];
        // The command is not optimized, and so gets the smallest.
        let cases = (pythons
            .iter()
            .flat_map(|it| programs.map(|program| (it, program))))
        .chain(commands.iter().map(|it| (it, "primes-as")));
        for ((compiler, words), program) in cases {
            let file = Wasm::from_file(built.join(program).with_extension("wasm")).unwrap();
            std::fs::write(folder.path().join("in.wasm"), file.bytes()).unwrap();
            let mut command = Command::new(built.join(compiler));
            let status = command.args(words.split(' ')).current_dir(&folder).status();
            assert!(status.unwrap().success());
            let image = read(std::fs::read(folder.path().join("in.cwasm")).unwrap()).unwrap();
            let outcome = compare(&image, &image.address_map().unwrap(), file.binary());
            assert_eq!(outcome, Ok(()), "{program} by {compiler} {words}");
        }
    }
}
