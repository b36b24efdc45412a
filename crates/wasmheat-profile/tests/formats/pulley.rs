//! `.data` files, checked both ways against Wasmtime's own reader and writer.

use std::collections::BTreeMap;

use pulley_interpreter::profile as theirs;
use wasmheat_profile::pulley::{DecodeError, Decoder, Record, Recorder};
use wasmheat_profile::{Format, Profile};

use crate::{collapsed, example, written};

pub const FIB: &[u8] = include_bytes!("../../../../tests/cases/fib31-pulley.data");
/// Where the record of its samples starts.
const FIB_SAMPLES: usize = 0x266;

type Functions = Vec<(u64, String, Vec<u8>)>;

fn read_by_wasmtime(bytes: &[u8]) -> (Functions, BTreeMap<u64, usize>) {
    let (mut functions, mut samples) = (Vec::new(), BTreeMap::new());
    for event in theirs::decode(bytes) {
        match event.unwrap() {
            theirs::Event::Function(address, name, body) => {
                functions.push((address, name.to_owned(), body.to_vec()));
            }
            theirs::Event::Samples(batch) => {
                batch
                    .iter()
                    .for_each(|pc| *samples.entry(pc.0).or_default() += 1);
            }
        }
    }
    (functions, samples)
}

#[test]
fn a_file_of_wasmtime_survives_pprof_and_the_way_back() {
    let profile = Profile::from_bytes(FIB).unwrap();
    assert_eq!(
        (profile.codes().len(), collapsed(&profile).as_str()),
        (5, "fib 448\n")
    );
    let stored = Profile::from_bytes(&written(&profile, Format::Pprof)).unwrap();
    assert_eq!(
        read_by_wasmtime(&written(&stored, Format::Pulley)),
        read_by_wasmtime(FIB)
    );

    let mut doubled = profile.clone();
    doubled.merge(&stored).unwrap();
    assert_eq!((doubled.codes().len(), doubled.total(0)), (5, 896));
}

#[test]
fn both_recorders_write_the_same_bytes_and_the_decoder_reads_them() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("theirs.data");
    let body = [1, 2, 3];
    let address = body.as_ptr() as u64;
    let mut recorder = theirs::Recorder::new(path.to_str().unwrap()).unwrap();
    let mut samples = theirs::Samples::default();
    recorder.add_function("größe", &body).unwrap();
    [address, address + 2]
        .into_iter()
        .for_each(|pc| samples.append(pc as usize));
    recorder.add_samples(&mut samples).unwrap();
    recorder.flush().unwrap();
    let expected = std::fs::read(path).unwrap();

    let mut bytes = Vec::new();
    let mut recorder = Recorder::new(&mut bytes);
    recorder.add_function(address, "größe", &body).unwrap();
    recorder.add_sample(address).unwrap();
    recorder.add_sample(address + 2).unwrap();
    drop(recorder);
    assert_eq!(bytes, expected);

    let (name, body) = ("größe".to_owned(), body.to_vec());
    assert_eq!(
        Vec::from_iter(Decoder::new(&expected[..]).map(Result::unwrap)),
        [
            Record::Function {
                address,
                name,
                body
            },
            Record::Samples(vec![address, address + 2])
        ]
    );
}

#[test]
fn many_samples_stream_in_batches() {
    let mut recorder = Recorder::new(Vec::new());
    (0..200_000).for_each(|pc| recorder.add_sample(pc).unwrap());
    let bytes = recorder.finish().unwrap();
    assert_eq!(read_by_wasmtime(&bytes).1.len(), 200_000);
    assert_eq!(Decoder::new(&bytes[..]).count(), 4);
    assert_eq!(
        collapsed(&Profile::from_bytes(&bytes).unwrap()),
        "[outside the bytecode] 200000\n"
    );
}

#[test]
fn a_file_cut_anywhere_gives_what_it_holds_and_says_so() {
    let whole_records = [0x5a, 0xa1, 0x11b, 0x1c9, FIB_SAMPLES];
    for length in 0x5a..FIB.len() {
        let profile = Profile::from_bytes(&FIB[..length]).unwrap();
        assert_eq!(
            profile.total(0) as usize,
            length.saturating_sub(FIB_SAMPLES + 5) / 8
        );
        let is_said = profile.notes.iter().any(|note| note.contains("cut off"));
        assert_eq!(is_said, !whole_records.contains(&length), "{length}");
    }
    assert!(
        Profile::from_bytes(&FIB[..20])
            .unwrap_err()
            .to_string()
            .contains("offset 0")
    );
}

#[test]
fn claimed_lengths_and_unknown_records_are_not_trusted() {
    let huge = [&[1][..], &[0; 8], &[0xff; 4], b"name"].concat();
    assert!(matches!(
        Decoder::new(&huge[..]).next(),
        Some(Err(DecodeError::CutOff { offset: 0 }))
    ));
    let error = Profile::from_bytes(&[FIB, &[7]].concat())
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("offset 4203 is of the unknown kind 7"),
        "{error}"
    );
}

#[test]
fn an_address_that_is_used_again_belongs_to_the_later_function() {
    let mut recorder = Recorder::new(Vec::new());
    for (address, name) in [(0x1004, "old"), (0x1000, "new")] {
        recorder.add_function(address, name, &[0; 8]).unwrap();
        recorder.add_sample(0x1005).unwrap();
    }
    let profile = Profile::from_bytes(&recorder.finish().unwrap()).unwrap();
    let again = Profile::from_bytes(&written(&profile, Format::Pulley)).unwrap();
    assert_eq!(
        [collapsed(&profile), collapsed(&again)],
        ["new 1\nold 1\n"; 2]
    );
}

#[test]
fn a_profile_without_bytecode_is_refused() {
    let error = example().write(Format::Pulley, Vec::new()).unwrap_err();
    assert!(error.to_string().contains("--engine pulley"));
}
