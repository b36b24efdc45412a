//! A module's numbers, as text.

use anyhow::{Context, Result, bail, ensure};
use wasmtime::{Val, ValType};

use crate::runner::guest::call::split;

/// An integer may be signed or not.
pub fn parse_number(ty: &ValType, text: &str) -> Result<Val> {
    let text = text.trim();
    let (digits, radix) =
        (text.strip_prefix("0x").or(text.strip_prefix("0X"))).map_or((text, 10), |hex| (hex, 16));
    let parse = || {
        Ok(match ty {
            ValType::I32 => Val::I32(
                i32::from_str_radix(digits, radix)
                    .or_else(|_| u32::from_str_radix(digits, radix).map(u32::cast_signed))?,
            ),
            ValType::I64 => Val::I64(
                i64::from_str_radix(digits, radix)
                    .or_else(|_| u64::from_str_radix(digits, radix).map(u64::cast_signed))?,
            ),
            ValType::F32 => text.parse::<f32>()?.into(),
            ValType::F64 => text.parse::<f64>()?.into(),
            _ => bail!("only numbers can be given on a command line"),
        })
    };
    parse().with_context(|| format!("`{text}` is not a value of type {ty}"))
}

/// A function's results, with commas between them.
pub fn parse_results(
    types: impl ExactSizeIterator<Item = ValType>,
    text: &str,
) -> Result<Vec<Val>> {
    let texts = split(text);
    let (wanted, given) = (types.len(), texts.len());
    ensure!(
        wanted == given,
        "the function has {wanted} results, and `{text}` has {given}"
    );
    types
        .zip(texts)
        .map(|(ty, text)| parse_number(&ty, text))
        .collect()
}

/// One line for each.
pub fn format_results(values: &[Val]) -> String {
    values
        .iter()
        .map(|value| format_result(value) + "\n")
        .collect()
}

/// In Wasmtime's spelling, so that scripts read the same from both.
fn format_result(value: &Val) -> String {
    let reference =
        |kind: &str, is_null: bool| format!("<{}{kind}>", if is_null { "null " } else { "" });
    match value {
        Val::I32(number) => number.to_string(),
        Val::I64(number) => number.to_string(),
        Val::F32(bits) => f32::from_bits(*bits).to_string(),
        Val::F64(bits) => f64::from_bits(*bits).to_string(),
        Val::V128(vector) => vector.as_u128().to_string(),
        Val::FuncRef(target) => reference("funcref", target.is_none()),
        Val::ExternRef(target) => reference("externref", target.is_none()),
        Val::AnyRef(target) => reference("anyref", target.is_none()),
        Val::ExnRef(target) => reference("exnref", target.is_none()),
        Val::ContRef(target) => reference("contref", target.is_none()),
    }
}
