//! A call as the user writes it, such as `parse(@input.json, 3)`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use wasmheat_wasm::input::{Input, decode_text};
use wasmtime::component::{Type, Val};

/// As much as a 32-bit memory could take beside its program.
const MAX_FILE_BYTES: u64 = 2 << 30;

pub struct Call {
    pub name: String,
    /// `None` after a bare name.
    pub arguments: Option<Vec<Argument>>,
}

#[derive(Clone)]
pub enum Argument {
    Text(String),
    File(PathBuf),
}

impl Call {
    pub fn parse(text: &str) -> Result<Self> {
        let (name, rest) = text
            .split_once('(')
            .map_or((text, None), |(name, rest)| (name, Some(rest)));
        let inner = rest.map(|rest| {
            rest.trim_end()
                .strip_suffix(')')
                .context("its `(` is never closed")
        });
        let inner = inner
            .transpose()
            .with_context(|| format!("cannot read the call `{text}`"))?;
        Ok(Self {
            name: name.trim().to_owned(),
            arguments: inner.map(|inner| split(inner).into_iter().map(Argument::new).collect()),
        })
    }
}

impl Argument {
    pub fn new(text: &str) -> Self {
        match text.trim_start().strip_prefix('@') {
            Some(path) => Self::File(path.trim_end().into()),
            None => Self::Text(text.to_owned()),
        }
    }

    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            Self::Text(_) => None,
        }
    }

    /// Whether it is a file or a quoted string.
    pub fn is_bytes(&self) -> bool {
        !matches!(self, Self::Text(text) if !text.trim_start().starts_with('"'))
    }

    /// A file's content, or the text as it stands.
    pub fn raw(&self) -> Result<Vec<u8>> {
        match self {
            Self::File(path) => (Input::regular_or_pipe(path)
                .and_then(|it| it.read(MAX_FILE_BYTES)))
            .with_context(|| format!("cannot read {}", path.display())),
            Self::Text(text) => Ok(text.clone().into_bytes()),
        }
    }

    /// The same, but a quoted string loses its quotes and escapes.
    pub fn bytes(&self) -> Result<Vec<u8>> {
        let Self::Text(text) = self else {
            return self.raw();
        };
        match self.is_bytes().then(|| Val::from_wave(&Type::String, text)) {
            Some(Ok(Val::String(string))) => Ok(string.into_bytes()),
            Some(_) => anyhow::bail!("{} is no well-formed string", text.trim()),
            None => self.raw(),
        }
    }

    /// For numbers and other values that are written out.
    pub fn text(&self) -> Result<String> {
        let bytes = self.raw()?;
        let (text, has_replacements) = decode_text(&bytes);
        let path = self.file().unwrap_or(Path::new("")).display();
        ensure!(!has_replacements, "{path} is not UTF-8 text");
        Ok(text.into_owned())
    }
}

/// At the commas that lie in no brackets and no quotes. A last comma is ignored.
pub fn split(text: &str) -> Vec<&str> {
    let (mut pieces, mut start, mut depth) = (Vec::new(), 0, 0_usize);
    let (mut quote, mut is_escaped) = (None, false);
    for (position, character) in text.char_indices() {
        match (quote, character) {
            _ if is_escaped => is_escaped = false,
            (Some(_), '\\') => is_escaped = true,
            (Some(open), _) if open == character => quote = None,
            (Some(_), _) => {}
            (None, '"' | '\'') => quote = Some(character),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth = depth.saturating_sub(1),
            (None, ',') if depth == 0 => {
                pieces.push(&text[start..position]);
                start = position + 1;
            }
            _ => {}
        }
    }
    pieces.extend(Some(&text[start..]).filter(|last| !last.trim().is_empty()));
    pieces
}
