//! Profiles as an embedder can build them: with any values, text, machine code and timeline.

#![no_main]

use std::time::{Duration, UNIX_EPOCH};

use arbitrary::{Result, Unstructured};
use wasmheat_profile::{
    Code, Function, InstructionSet, Label, LabelValue, Line, Location, LocationId, Mapping, Moment,
    Profile, Timeline, ValueType,
};

const WORDS: [&str; 16] = [
    "samples",
    "calls",
    "nanoseconds",
    "bytes",
    "",
    "[host]",
    "[python]",
    "a/b/c/d/e.c",
    "</script>",
    "\x1b[2J\n",
    "# a 1.5",
    "{\"",
    "\u{feff}",
    "a;b_[k]",
    "長\u{301}",
    "`|\\",
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(profile) = profile(&mut Unstructured::new(bytes)) {
        wasmheat_fuzz::profiles::exercise(&profile);
    }
});

fn profile(input: &mut Unstructured<'_>) -> Result<Profile> {
    let types = several(input, 3, |at| Ok(ValueType::new(text(at)?, text(at)?)))?;
    let mut profile = Profile::new(types.clone());
    profile.set_default_sample_type(input.choose_index(types.len())?);
    profile.period = Some((types[0].clone(), value(input)?));
    profile.duration = input.arbitrary()?;
    profile.start_time = UNIX_EPOCH.checked_add(input.arbitrary()?);
    profile.notes.push(format!("note: {}", text(input)?));

    let locations = several(input, 6, |input| location(input, &mut profile))?;
    let (mut stacks, mut moments) = (vec![None], Vec::new());
    for _ in 0..input.int_in_range(1..=12)? {
        let stack = profile.add_stack(*input.choose(&stacks)?, *input.choose(&locations)?);
        stacks.push(Some(stack));
        let label = Label::new(
            text(input)?,
            LabelValue::Number(value(input)?, text(input)?),
        );
        let labels = profile.add_labels(vec![label]);
        let values = Result::<Vec<_>>::from_iter(types.iter().map(|_| value(input)))?;
        profile.add_sample(stack, labels, &values);
        let time = Duration::from_secs(input.arbitrary()?);
        moments.push(Moment::new(
            time,
            input.int_in_range(0..=2)?,
            stack,
            values[0],
        ));
    }
    profile.timeline = (input.arbitrary::<bool>()?).then(|| Timeline::new(0, moments));
    Ok(profile)
}

fn location(input: &mut Unstructured<'_>, profile: &mut Profile) -> Result<LocationId> {
    let mapping = Some(profile.add_mapping(Mapping::new(text(input)?)));
    let lines = several(input, 3, |input| {
        let mut function = Function::new(text(input)?);
        (function.file, function.start_line) = (text(input)?, value(input)? as u32);
        Ok(Line::new(
            profile.add_function(function),
            value(input)? as u32,
            0,
        ))
    })?;
    let mut location = Location::new(mapping, value(input)? as u64, lines);
    let length = input.arbitrary::<u8>()?;
    if let Ok(bytes @ [_, ..]) = input.bytes(length.into()) {
        let sets = [
            InstructionSet::X86_64,
            InstructionSet::Aarch64,
            InstructionSet::PULLEY,
        ];
        let mut code = Code::new(text(input)?, *input.choose(&sets)?, bytes.to_vec());
        (code.mapping, code.address) = (mapping, value(input)? as u64);
        code.origins = vec![(0, value(input)? as u32), (3, value(input)? as u32)];
        location.machine = Some((
            profile.add_code(code),
            input.choose_index(bytes.len())? as u32,
        ));
    }
    Ok(profile.add_location(location))
}

fn several<T>(
    input: &mut Unstructured<'_>,
    most: usize,
    mut one: impl FnMut(&mut Unstructured<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    (0..input.int_in_range(1..=most)?)
        .map(|_| one(input))
        .collect()
}

fn text(input: &mut Unstructured<'_>) -> Result<String> {
    Ok(match WORDS.get(input.int_in_range(0..=WORDS.len() + 3)?) {
        Some(word) => (*word).to_owned(),
        None => String::from_iter(several(input, 6, |input| input.arbitrary::<char>())?),
    })
}

fn value(input: &mut Unstructured<'_>) -> Result<i64> {
    Ok(match input.arbitrary::<u8>()? {
        255 => i64::MAX,
        254 => i64::MAX - 1,
        253 => i64::MIN,
        252 => -1,
        240.. => input.arbitrary()?,
        small => i64::from(small) + 1,
    })
}
