//! Writes that fail, and what they leave behind.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use wasmheat_profile::{Destination, Format, Profile};

use crate::{example, written};

fn cases() -> Vec<(Profile, Format)> {
    use Format::*;
    let formats = [Pprof, Collapsed, Speedscope, Firefox, Svg, Callgrind];
    let bytecode = (Profile::from_bytes(crate::pulley::FIB).unwrap(), Pulley);
    let cases = formats.into_iter().map(|format| (example(), format));
    cases.chain([bytecode]).collect()
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().unwrap();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

#[cfg(unix)]
fn replace(path: &Path, text: &str) {
    let destination = Destination::new(path).unwrap();
    (destination.replace(|out| out.write_all(text.as_bytes()))).unwrap();
}

#[test]
fn a_writer_that_runs_out_of_room_is_an_error_even_behind_a_buffer() {
    for (profile, format) in cases() {
        let length = written(&profile, format).len();
        for room in [0, length / 2, length - 1, length] {
            let mut disk = vec![0; room];
            let result = profile.write(format, BufWriter::with_capacity(1 << 20, &mut disk[..]));
            assert_eq!(result.is_ok(), room == length, "{format:?} into {room}");
        }
    }
}

#[test]
fn a_closed_pipe_is_an_error() {
    for (profile, format) in cases() {
        let (reader, mut writer) = io::pipe().unwrap();
        drop(reader);
        // A child of another test can hold the reader for a moment.
        while writer.write_all(b".").is_ok() {}
        let error = profile.write(format, writer).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::BrokenPipe, "{format:?}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error() {
    for (profile, format) in cases() {
        let full = fs::File::options().write(true).open("/dev/full").unwrap();
        let error = profile.write(format, full).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::StorageFull, "{format:?}");
    }
}

#[test]
fn a_destination_is_checked_early_and_replaced_whole_or_not_at_all() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.folded");
    fs::write(&path, "old 1\n").unwrap();
    let failed = Destination::new(&path).unwrap().replace(|out| {
        out.write_all(&[b'x'; 200_000])?;
        Err(io::ErrorKind::StorageFull.into())
    });
    assert!(failed.is_err());
    assert_eq!(fs::read_to_string(&path).unwrap(), "old 1\n");
    example().save(&path).unwrap();
    assert_eq!(Profile::open(&path).unwrap().total(0), 7000);

    fs::create_dir(folder.path().join("folder")).unwrap();
    for bad in [
        "missing/out",
        "folder",
        "new/",
        "out.folded/out",
        &"long".repeat(100),
    ] {
        assert!(Destination::new(folder.path().join(bad)).is_err(), "{bad}");
    }
    assert!(example().save(folder.path().join("out.txt")).is_err());
    assert_eq!(names_in(folder.path()), ["folder", "out.folded"]);
}

#[cfg(unix)]
#[test]
fn links_and_permissions_are_kept() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let [file, link, circle] = ["file", "link", "circle"].map(|name| folder.path().join(name));
    symlink("file", &link).unwrap();
    replace(&link, "first");
    fs::set_permissions(&file, fs::Permissions::from_mode(0o660)).unwrap();
    replace(&link, "second");
    assert!(link.is_symlink());
    assert_eq!(fs::read_to_string(&file).unwrap(), "second");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o660);

    // Root may write to any file.
    fs::set_permissions(&file, fs::Permissions::from_mode(0o440)).unwrap();
    let may_write = fs::File::options().write(true).open(&file).is_ok();
    assert_eq!(Destination::new(&file).is_ok(), may_write);

    symlink("circle", &circle).unwrap();
    assert!(Destination::new(&circle).is_err() && Destination::new("/dev/null").is_err());
    assert_eq!(names_in(folder.path()), ["circle", "file", "link"]);
}

/// What the folder holds in the middle of a write is what a kill would leave.
#[cfg(target_os = "linux")]
#[test]
fn a_file_has_no_name_until_it_is_whole() {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let path = folder.path().join("out");
    replace(&path, "old");
    let write = |out: &mut dyn Write| {
        out.write_all(b"new")?;
        out.flush()?;
        assert_eq!(names_in(folder.path()), ["out"]);
        assert_eq!(fs::read_to_string(&path)?, "old");
        Ok(())
    };
    Destination::new(&path).unwrap().replace(write).unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "new");
}
