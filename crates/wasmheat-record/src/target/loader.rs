//! Finding out what a new executable mapping holds.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Weak};

use indexmap::IndexSet;
use wasmheat_core::guest::GuestId;

use super::address_space::Code;
use super::binary::HostBinary;
use crate::elf::{Source, Tail};
use crate::image::{self, Image};
use crate::originals::{Loaded, Search};
use crate::procfs::{Mapping, Proc};

/// For all images together, those that are gone but were sampled included.
const MAX_IMAGE_BYTES: u64 = 4 << 30;
/// A raw frame has 29 bits for its guest.
const MAX_IMAGES: u32 = 1 << 29;
const MAX_NOTES: usize = 10;
/// The text of an image starts on a page of its own, so its header lies one page before.
const PAGE_SIZES: [usize; 3] = [4 << 10, 16 << 10, 64 << 10];
const MAX_VDSO_BYTES: usize = 1 << 20;

/// Keeps one copy of each image and binary, for as long as anything uses it.
#[derive(Default)]
pub struct Loader {
    /// By their fingerprints.
    images: HashMap<u128, Weak<Loaded>>,
    /// By device and inode. Their files are open, so no other can get these.
    binaries: HashMap<((u32, u32), u64), Weak<HostBinary>>,
    search: Search,
    pub images_read: u32,
    binaries_read: u64,
    /// Of images that were refused.
    pub notes: IndexSet<String>,
}

impl Loader {
    /// Also returns whether that comes from the process's memory, where it may have been replaced.
    pub fn load(&mut self, pid: u32, mapping: &Mapping) -> (Code, bool) {
        let key = (mapping.device, mapping.inode);
        if let Some(binary) = self.binaries.get(&key).and_then(Weak::upgrade) {
            return (host_code(binary, mapping), false);
        }
        let process = Proc::of(pid);
        let file = (mapping.inode != 0).then(|| process.open_mapped(mapping));
        let Some(file) = file.flatten() else {
            return (self.load_from_memory(&process, mapping), true);
        };
        let source = Tail { file, start: 0 };
        if let Some(code) = self.load_image(&process, mapping, &source, mapping.file_offset) {
            return (code, false);
        }
        let binary = self.load_binary(mapping, Box::new(source));
        self.binaries.retain(|_, known| known.strong_count() > 0);
        self.binaries
            .extend(binary.iter().map(|it| (key, Arc::downgrade(it))));
        (
            binary.map_or(Code::Other, |it| host_code(it, mapping)),
            false,
        )
    }

    fn load_from_memory(&mut self, process: &Proc, mapping: &Mapping) -> Code {
        let (start, is_anonymous) = (mapping.range.start, mapping.inode == 0);
        let is_special = mapping
            .path
            .to_str()
            .is_some_and(|it| it.starts_with("[v") || it == "[uprobes]");
        let unread = if is_anonymous && !is_special {
            Code::Unread
        } else {
            Code::Other
        };
        let mut source = match process.memory() {
            Ok(file) => Tail {
                file,
                start: start as u64,
            },
            Err(cause) => {
                if cause.kind() == io::ErrorKind::PermissionDenied && process.is_running() {
                    self.note(format!(
                        "the memory of {} may not be read; run wasmheat with sudo",
                        process.name()
                    ));
                }
                return unread;
            }
        };
        if mapping.path == Path::new("[vdso]") {
            let mut bytes = vec![0; mapping.range.len().min(MAX_VDSO_BYTES)];
            let copy = source.fill(0, &mut bytes).ok().map(|()| Box::new(bytes));
            let binary = copy.and_then(|copy| self.load_binary(mapping, copy));
            return binary.map_or(Code::Other, |it| Code::Host(it, start));
        }
        if source.fill(0, &mut [0]).is_err() {
            return unread;
        }
        let distances = match is_anonymous {
            true => &PAGE_SIZES[..],
            false => &[mapping.file_offset as usize],
        };
        let found = distances.iter().find_map(|distance| {
            source.start = start.checked_sub(*distance)? as u64;
            self.load_image(process, mapping, &source, *distance as u64)
        });
        found.unwrap_or(Code::Other)
    }

    /// `None` unless the source is an image. The mapping lies at `offset` in it.
    fn load_image(
        &mut self,
        process: &Proc,
        mapping: &Mapping,
        source: &dyn Source,
        offset: u64,
    ) -> Option<Code> {
        let elf = image::open(source)?;
        self.images.retain(|_, known| known.strong_count() > 0);
        let kept = self.images.values().filter_map(Weak::upgrade);
        let room = MAX_IMAGE_BYTES.saturating_sub(kept.map(|it| it.image.size()).sum());
        let room = if self.images_read < MAX_IMAGES {
            room
        } else {
            0
        };
        let image = match Image::read(&elf, Some((offset, mapping.range.len() as u64)), room) {
            Ok(image) => image,
            Err(cause) => {
                let is_cut =
                    cause.raw_os_error().is_some() || cause.kind() == io::ErrorKind::UnexpectedEof;
                let cause = if is_cut {
                    "it is cut short, or was dropped while it was read".to_owned()
                } else {
                    cause.to_string()
                };
                self.note(format!(
                    "some compiled wasm shows as [unnamed code], as {cause}"
                ));
                return Some(Code::Unread);
            }
        };
        let fingerprint = image.fingerprint;
        let loaded = self
            .images
            .get(&fingerprint)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let file = if mapping.inode == 0 {
                    Path::new("")
                } else {
                    &mapping.path
                };
                let name = match file.to_string_lossy() {
                    name if name.is_empty() => format!("wasm-{:08x}", fingerprint as u32),
                    name => name.into_owned(),
                };
                log::debug!(
                    "{name} has {} functions, at {:#x?}",
                    image.functions.len(),
                    mapping.range
                );
                let (id, candidates) = (
                    GuestId(self.images_read),
                    self.search.candidates(process, file),
                );
                self.images_read += 1;
                Arc::new(Loaded::new(
                    id,
                    image,
                    name,
                    candidates,
                    process.earlier_start(),
                ))
            });
        self.images.insert(fingerprint, Arc::downgrade(&loaded));
        Some(Code::Guest(loaded, mapping.range.start))
    }

    fn load_binary(
        &mut self,
        mapping: &Mapping,
        source: Box<dyn Source>,
    ) -> Option<Arc<HostBinary>> {
        self.binaries_read += 1;
        let name = mapping
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        HostBinary::open(self.binaries_read, name.into_owned(), source).map(Arc::new)
    }

    fn note(&mut self, note: String) {
        if self.notes.len() < MAX_NOTES {
            self.notes.insert(note);
        }
    }
}

fn host_code(binary: Arc<HostBinary>, mapping: &Mapping) -> Code {
    let bias = binary.bias(mapping.range.start, mapping.file_offset);
    bias.map_or(Code::Other, |bias| Code::Host(binary, bias))
}
