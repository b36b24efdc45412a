//! The files that a process may have compiled.
//!
//! Nothing tells an ordinary user which files a process has opened and closed again, so this looks
//! wherever the process points. A wrong file does no harm, as only one that matches is used.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use indexmap::{IndexMap, IndexSet};
use wasmheat_core::sync::lock;
use wasmheat_core::wasm::Wasm;
use wasmheat_wasm::MAGIC;

use super::matching::Shape;
use crate::image::Image;
use crate::procfs::{Proc, open_regular};

/// For each image.
const MAX_CANDIDATES: usize = 64;
/// Of each list that is looked through: words, open files, or the entries of a folder.
const MAX_ENTRIES: usize = 4096;
const MAX_FOLDERS: usize = 32;
/// Of a command line, a script or a file of settings.
const MAX_TEXT_BYTES: u64 = 1 << 20;
const MAX_MODULE_BYTES: u64 = 1 << 30;

/// How surely a process has used a file, the surest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// It is open, or in the command line or the environment.
    Named,
    /// A file in the command line names it, as a script or a manifest does.
    Mentioned,
    /// It lies in the working directory, or beside a file in the command line.
    Nearby,
}

/// A wasm file. It is kept open, so it outlasts its process's namespace, and a new build.
pub struct Candidate {
    file: File,
    identity: Identity,
    pub path: PathBuf,
    content: Mutex<Content>,
}

/// Device, inode, length and the time of the last change.
type Identity = (u64, u64, u64, (i64, i64));

enum Content {
    Unread,
    Useless,
    /// It has been read, and let go again.
    Known(Shape),
    Kept(Wasm),
}

/// Opens each file once.
#[derive(Default)]
pub struct Search(HashMap<Identity, Weak<Candidate>>);

impl Search {
    /// `compiled` is the file that the image is mapped from, if there is one.
    pub fn candidates(&mut self, process: &Proc, compiled: &Path) -> Vec<(Rank, Arc<Candidate>)> {
        self.0.retain(|_, known| known.strong_count() > 0);
        let folder = fs::read_link(process.entry("cwd")).unwrap_or_default();
        let mut found = IndexMap::new();
        for (rank, path, way) in places(process, compiled) {
            if found.len() < MAX_CANDIDATES
                && let Some(candidate) = self.open(&folder.join(path), &way, process)
            {
                found.entry(candidate.identity).or_insert((rank, candidate));
            }
        }
        found.into_values().collect()
    }

    /// `path` is what the process calls the file, and `way` how we reach it.
    fn open(&mut self, path: &Path, way: &Path, process: &Proc) -> Option<Arc<Candidate>> {
        let file = open_regular(way)?;
        let identity = identity(&file.metadata().ok()?);
        if let Some(known) = self.0.get(&identity).and_then(Weak::upgrade) {
            return Some(known);
        }
        let mut head = [0; MAGIC.len()];
        file.read_exact_at(&mut head, 0).ok()?;
        if head != MAGIC && path.extension() != Some("wat".as_ref()) {
            return None;
        }
        let is_shared = path
            .metadata()
            .is_ok_and(|it| self::identity(&it) == identity);
        let candidate = Arc::new(Candidate {
            file,
            identity,
            path: match is_shared {
                true => path.components().collect(),
                false => process.seen_from_here(path),
            },
            content: Mutex::new(Content::Unread),
        });
        self.0.insert(identity, Arc::downgrade(&candidate));
        Some(candidate)
    }
}

impl Candidate {
    /// Its content, if `matches` holds for that. Only then does the content stay in memory.
    pub fn if_matching(&self, image: &Image, matches: impl Fn(&Wasm) -> bool) -> Option<Wasm> {
        let content = &mut *lock(&self.content);
        let wasm = match content {
            Content::Useless => return None,
            Content::Known(shape) if !shape.fits(image) => return None,
            Content::Kept(wasm) => return matches(wasm).then(|| wasm.clone()),
            Content::Unread | Content::Known(_) => self.read(),
        };
        *content = (wasm.as_ref()).map_or(Content::Useless, |it| {
            Content::Known(Shape::of(it.binary()))
        });
        let wasm = wasm.filter(matches)?;
        *content = Content::Kept(wasm.clone());
        Some(wasm)
    }

    /// `None` too if it has been written to since the process was seen with it.
    fn read(&self) -> Option<Wasm> {
        let length = Some(self.identity.2).filter(|it| *it <= MAX_MODULE_BYTES)?;
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, 0).ok()?;
        (identity(&self.file.metadata().ok()?) == self.identity).then_some(())?;
        Wasm::new(
            self.path.display().to_string(),
            Some(self.path.clone()),
            bytes,
        )
        .ok()
    }
}

fn identity(it: &Metadata) -> Identity {
    (it.dev(), it.ino(), it.len(), (it.mtime(), it.mtime_nsec()))
}

/// What the process calls each file that may be wasm, and how we reach it. The surest come first.
fn places(process: &Proc, compiled: &Path) -> Vec<(Rank, PathBuf, PathBuf)> {
    let [arguments, variables] = ["cmdline", "environ"].map(|name| {
        let text = File::open(process.entry(name))
            .map(start_of)
            .unwrap_or_default();
        // Each word as it is, and its parts, as of `--plugin=a.wasm,b.wasm`.
        let words = text.split(|byte| *byte == 0);
        let words = words.flat_map(|it| [it].into_iter().chain(it.split(|it| b"=,:".contains(it))));
        IndexSet::<PathBuf>::from_iter(words.take(MAX_ENTRIES).map(path_of))
    });
    let place = |rank, path: PathBuf| (rank, path.clone(), process.seen_from_here(&path));
    let named = arguments
        .iter()
        .chain(variables.iter().filter(|it| has_wasm_ending(it)));
    let mut places = Vec::from_iter(named.map(|path| place(Rank::Named, path.clone())));
    let open = entries(&process.entry("fd"));
    places.extend(open.filter_map(|way| Some((Rank::Named, fs::read_link(&way).ok()?, way))));

    let mut folders = IndexSet::from([Path::new(""), compiled.parent().unwrap_or(compiled)]);
    for argument in &arguments {
        let Some(file) = open_regular(&process.seen_from_here(argument)) else {
            continue;
        };
        let folder = argument.parent().unwrap_or(argument);
        for path in mentions(&start_of(file)) {
            places.extend([folder.join(&path), path].map(|it| place(Rank::Mentioned, it)));
        }
        if folders.insert(folder) && folders.len() == MAX_FOLDERS || places.len() > 4 * MAX_ENTRIES
        {
            break;
        }
    }
    for folder in folders {
        for way in entries(&process.seen_from_here(folder)).filter(|it| has_wasm_ending(it)) {
            places.push((
                Rank::Nearby,
                folder.join(way.file_name().unwrap_or_default()),
                way,
            ));
        }
    }
    places
}

/// The paths of wasm files in a text.
fn mentions(text: &[u8]) -> impl Iterator<Item = PathBuf> {
    let is_in_path =
        |byte: &u8| byte.is_ascii_alphanumeric() || *byte > 127 || b"/._-+@".contains(byte);
    let words = text.split(move |byte| !is_in_path(byte));
    let words = words.filter(|it| it.ends_with(b".wasm") || it.ends_with(b".wat"));
    words.map(path_of).take(MAX_CANDIDATES)
}

fn has_wasm_ending(path: &Path) -> bool {
    path.extension()
        .is_some_and(|it| it == "wasm" || it == "wat")
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.take(MAX_ENTRIES).map(|entry| entry.path())
}

fn start_of(file: File) -> Vec<u8> {
    let mut bytes = Vec::new();
    // What has been read before an error is as good as any.
    let _ = file.take(MAX_TEXT_BYTES).read_to_end(&mut bytes);
    bytes
}

fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}
