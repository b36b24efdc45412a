//! A component's values: from what the user writes, by default, and with their resources replaced.

use std::path::Path;

use anyhow::{Context, Result};
use wasmheat_wasm::input::check_memory;
use wasmtime::component::wasm_wave::wasm::DisplayType;
use wasmtime::component::{ResourceAny, ResourceType, Type, Val, wasm_wave};
use wasmtime::format_err;

use crate::runner::guest::call::Argument;

/// WAVE's parser builds a tree before it makes the values.
const MEMORY_PER_WAVE_VALUE: usize = 4 * size_of::<Val>();

/// A file is a `string` or a `list<u8>` as it stands. Any other type is written in WAVE.
pub fn parse_value(ty: &Type, argument: &Argument) -> Result<Val> {
    match (ty, argument.file()) {
        (Type::String, Some(_)) => Ok(Val::String(argument.text()?)),
        (Type::List(list), Some(path)) if list.ty() == Type::U8 => {
            let bytes = argument.raw()?;
            check_memory(bytes.len().saturating_mul(size_of::<Val>()))
                .with_context(|| format!("cannot make a list<u8> of {}", path.display()))?;
            Ok(Val::List(bytes.into_iter().map(Val::U8).collect()))
        }
        (_, path) => parse_wave(ty, &argument.text()?, path),
    }
}

fn parse_wave(ty: &Type, text: &str, path: Option<&Path>) -> Result<Val> {
    let values = text.bytes().filter(|byte| b",([{".contains(byte)).count();
    check_memory(values.saturating_mul(MEMORY_PER_WAVE_VALUE))?;
    wasm_wave::from_str(ty, text).map_err(|cause| {
        let holder = path.map_or("it is not".into(), |path| {
            let breaks = text.bytes().take(cause.span().start).filter(|it| *it == b'\n');
            format!("{}, at line {}, does not hold", path.display(), 1 + breaks.count())
        });
        anyhow::Error::from(cause).context(format!(
            "{holder} a value of type {}; values are written in WAVE, as in \"text\", [1, 2] or {{x: 1}}",
            DisplayType(ty)
        ))
    })
}

/// Zero, empty, `none`, `ok` or the first case. `resource` makes a resource of a type.
pub fn default_value(
    ty: &Type,
    resource: &mut dyn FnMut(ResourceType) -> wasmtime::Result<ResourceAny>,
) -> wasmtime::Result<Val> {
    let mut payload = |ty: Option<Type>| {
        ty.map(|ty| default_value(&ty, resource).map(Box::new))
            .transpose()
    };
    let none = || format_err!("a stub has no default value of this type");
    Ok(match ty {
        Type::Bool => Val::Bool(false),
        Type::S8 => Val::S8(0),
        Type::U8 => Val::U8(0),
        Type::S16 => Val::S16(0),
        Type::U16 => Val::U16(0),
        Type::S32 => Val::S32(0),
        Type::U32 => Val::U32(0),
        Type::S64 => Val::S64(0),
        Type::U64 => Val::U64(0),
        Type::Float32 => Val::Float32(0.0),
        Type::Float64 => Val::Float64(0.0),
        Type::Char => Val::Char('\0'),
        Type::String => Val::String(String::new()),
        Type::List(_) => Val::List(Vec::new()),
        Type::Map(_) => Val::Map(Vec::new()),
        Type::Flags(_) => Val::Flags(Vec::new()),
        Type::Option(_) => Val::Option(None),
        Type::Result(result) => Val::Result(Ok(payload(result.ok())?)),
        Type::Enum(names) => Val::Enum(names.names().next().ok_or_else(none)?.to_owned()),
        Type::Variant(variant) => {
            let case = variant.cases().next().ok_or_else(none)?;
            Val::Variant(case.name.to_owned(), payload(case.ty)?)
        }
        Type::Record(record) => {
            let fields = record
                .fields()
                .map(|it| Ok((it.name.to_owned(), default_value(&it.ty, resource)?)));
            Val::Record(fields.collect::<wasmtime::Result<_>>()?)
        }
        Type::Tuple(tuple) => Val::Tuple(
            tuple
                .types()
                .map(|it| default_value(&it, resource))
                .collect::<wasmtime::Result<_>>()?,
        ),
        Type::Own(ty) => Val::Resource(resource(*ty)?),
        _ => return Err(none()),
    })
}

/// Calls `visit` on each resource within a value.
pub fn each_resource(
    value: &mut Val,
    visit: &mut dyn FnMut(&mut ResourceAny) -> wasmtime::Result<()>,
) -> wasmtime::Result<()> {
    match value {
        Val::Resource(resource) => visit(resource),
        Val::List(values) | Val::Tuple(values) | Val::FixedLengthList(values) => values
            .iter_mut()
            .try_for_each(|it| each_resource(it, visit)),
        Val::Record(fields) => fields
            .iter_mut()
            .try_for_each(|(_, it)| each_resource(it, visit)),
        Val::Map(pairs) => pairs
            .iter_mut()
            .try_for_each(|(_, it)| each_resource(it, visit)),
        Val::Variant(_, Some(inner))
        | Val::Option(Some(inner))
        | Val::Result(Ok(Some(inner)) | Err(Some(inner))) => each_resource(inner, visit),
        _ => Ok(()),
    }
}
