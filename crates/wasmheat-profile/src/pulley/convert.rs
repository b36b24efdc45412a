//! Between `.data` files and profiles.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use foldhash::fast::RandomState;

use super::{DecodeError, Decoder, Record, Recorder};
use crate::file::MAX_FILE_BYTES;
use crate::{
    Code, CodeId, Error, Function, InstructionSet, LabelsId, Line, Location, Profile, StackId,
    ValueType,
};

/// Where samples without bytecode are written. No function is put this low.
const NOWHERE: u64 = 1;
const LOWEST_ADDRESS: u64 = 0x1000;

pub(crate) fn read(bytes: &[u8]) -> Result<Profile, Error> {
    let mut profile = Profile::new(vec![ValueType::new("samples", "count")]);
    let mut loaded: BTreeMap<u64, CodeId> = BTreeMap::new();
    let mut stacks: HashMap<_, StackId, RandomState> = HashMap::default();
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
                let mut code = Code::new(name, InstructionSet::Pulley(None), body);
                code.address = address;
                loaded.insert(address, profile.add_code(code));
            }
            Ok(Record::Samples(addresses)) => {
                for address in addresses {
                    let place = (loaded.range(..=address).next_back())
                        .filter(|(start, id)| {
                            address - **start < profile.code(**id).bytes.len() as u64
                        })
                        .map(|(start, id)| (*id, (address - start) as u32));
                    let stack =
                        (stacks.entry(place)).or_insert_with(|| stack_at(place, &mut profile));
                    profile.add_sample(*stack, LabelsId::NONE, &[1]);
                }
            }
            Err(DecodeError::CutOff { offset }) if offset > 0 || !stacks.is_empty() => {
                profile.notes.push(format!(
                    "the file is cut off in the record at offset {offset}, so all after its first \
                     {} samples are missing",
                    profile.total(0)
                ));
            }
            Err(cause) => {
                let reason = format!("it is not a valid Pulley profile: {cause}");
                return Err(Error::Malformed(reason));
            }
        }
    }
    Ok(profile)
}

fn stack_at(place: Option<(CodeId, u32)>, profile: &mut Profile) -> StackId {
    let name = place.map_or("[outside the bytecode]", |(id, _)| &profile.code(id).name);
    let function = profile.add_function(Function::new(name));
    let mut location = Location::new(None, 0, vec![Line::new(function, 0, 0)]);
    location.machine = place;
    let location = profile.add_location(location);
    profile.add_stack(None, location)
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
    if is_negative || profile.total(column) as u64 > MAX_FILE_BYTES / 8 {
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
