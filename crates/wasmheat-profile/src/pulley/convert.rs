//! Between `.data` files and profiles.

use std::collections::BTreeMap;
use std::io::{self, Write};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use indexmap::map::Entry;

use super::{DecodeError, Decoder, Record, Recorder};
use crate::limits::{FIELD_BYTES, FILE_BYTES};
use crate::load::Loader;
use crate::{Code, CodeId, Error, InstructionSet, LabelsId, LocationId, Profile, ValueType};

/// Where samples without bytecode are written. No function is put this low.
const NOWHERE: u64 = 1;
const LOWEST_ADDRESS: u64 = 0x1000;

pub(crate) fn read(bytes: &[u8]) -> Result<Profile, Error> {
    let mut loader = Loader::new(Profile::new(vec![ValueType::new("samples", "count")]));
    let mut loaded: BTreeMap<u64, CodeId> = BTreeMap::new();
    // By the place in the bytecode: its location, and its samples.
    let mut counts = IndexMap::with_hasher(RandomState::default());
    let mut cut_at = None;
    for record in Decoder::new(bytes) {
        match record {
            Ok(Record::Function { body, .. }) if body.is_empty() => {}
            Ok(Record::Function {
                address,
                name,
                body,
            }) => {
                // An unloaded module's addresses can be used again.
                let end = address.saturating_add(body.len() as u64);
                loaded.extract_if(address..end, |_, _| true).for_each(drop);
                FIELD_BYTES.check(name.len())?;
                loader.make_room(name.len() + body.len())?;
                let mut code = Code::new(name, InstructionSet::Pulley(None), body);
                code.address = address;
                loaded.insert(address, loader.add_code(code)?);
            }
            Ok(Record::Samples(addresses)) => {
                for address in addresses {
                    let place = place_of(address, &loaded, loader.profile());
                    let (_, count) = match counts.entry(place) {
                        Entry::Occupied(known) => known.into_mut(),
                        Entry::Vacant(new) => new.insert((location_at(place, &mut loader)?, 0)),
                    };
                    *count += 1;
                }
            }
            Err(DecodeError::CutOff { offset }) if offset > 0 || !counts.is_empty() => {
                cut_at = Some(offset);
            }
            // Nothing else can fail when a slice is read.
            Err(DecodeError::Read(_)) => return Err(Error::OutOfMemory),
            Err(cause) => {
                let reason = format!("it is not a valid Pulley profile: {cause}");
                return Err(Error::Malformed(reason));
            }
        }
    }
    for (location, count) in counts.into_values() {
        loader.add_sample(&[location], LabelsId::NONE, &[count])?;
    }
    let mut profile = loader.finish()?;
    if let Some(offset) = cut_at {
        profile.notes.push(format!(
            "the file is cut off in the record at offset {offset}, so all after its first {} \
             samples are missing",
            profile.total(0)
        ));
    }
    Ok(profile)
}

fn place_of(
    address: u64,
    loaded: &BTreeMap<u64, CodeId>,
    profile: &Profile,
) -> Option<(CodeId, u32)> {
    let (start, id) = loaded.range(..=address).next_back()?;
    let offset = address - start;
    (offset < profile.code(*id).bytes.len() as u64).then_some((*id, offset as u32))
}

fn location_at(place: Option<(CodeId, u32)>, loader: &mut Loader) -> Result<LocationId, Error> {
    let name = place.map(|(id, _)| loader.profile().code(id).name.clone());
    loader.add_named_location(name.as_deref().unwrap_or("[outside the bytecode]"), place)
}

pub(crate) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let is_pulley = |(_, code): &(CodeId, &Code)| code.instruction_set.is_pulley();
    let mut codes = Vec::from_iter(profile.codes().filter(is_pulley));
    let column = profile.sample_type("samples").filter(|_| !codes.is_empty());
    let column = column.ok_or_else(|| {
        io::Error::other(
            "the profile has no samples of Pulley's bytecode; record it with --engine pulley",
        )
    })?;
    let is_negative = profile.samples().any(|sample| sample.values[column] < 0);
    if is_negative || profile.total(column) as u64 > FILE_BYTES.most / 8 {
        return Err(io::Error::other(
            "the samples are negative, or would fill more than 1 GiB",
        ));
    }

    // Calls are relative, so a module's functions keep their distances where they can.
    codes.sort_by_key(|(_, code)| (code.mapping, code.address));
    let mut recorder = Recorder::new(out);
    let mut addresses = vec![None; profile.codes().len()];
    let (mut free, mut shift) = (LOWEST_ADDRESS, 0_u64);
    for (id, code) in codes {
        let wanted = code.address.wrapping_add(shift);
        let address = if (free..1 << 63).contains(&wanted) {
            wanted
        } else {
            free
        };
        (free, shift) = (
            address + code.bytes.len() as u64,
            address.wrapping_sub(code.address),
        );
        recorder.add_function(address, &crate::printable(&code.name), &code.bytes)?;
        addresses[id.index()] = Some(address);
    }
    for sample in profile.samples() {
        let place = profile
            .location(profile.stack(sample.stack).location)
            .machine;
        let address =
            place.and_then(|(id, offset)| Some(addresses[id.index()]? + u64::from(offset)));
        for _ in 0..sample.values[column] {
            recorder.add_sample(address.unwrap_or(NOWHERE))?;
        }
    }
    recorder.finish().map(drop)
}
