//! Source frames from a source map, whose columns are offsets in the module.

use std::ops::Range;

use crate::Frame;
use crate::module::CoreModule;

pub(crate) struct SourceMap(sourcemap::SourceMap);

impl SourceMap {
    /// Reads a map, and refuses one that points outside the code of `module`.
    pub fn parse(json: &[u8], module: &CoreModule) -> Result<Self, String> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let map = sourcemap::SourceMap::from_slice(json)
            .map_err(|cause| format!("it is not a valid source map: {cause}"))?;
        let code = module.code.start..=module.code.end;
        let stray = map.tokens().find(|token| {
            let offset = module.range.start + token.get_dst_col() as usize;
            token.get_dst_line() != 0 || token.has_source() && !code.contains(&offset)
        });
        match stray {
            Some(_) => Err("it maps offsets that lie outside the module's code".to_owned()),
            None => Ok(Self(map)),
        }
    }

    /// The source of the instruction at `offset` in `body`. Both count from the module's start.
    pub fn frame(&self, offset: usize, body: Range<usize>) -> Option<Frame> {
        let in_body = |token: &sourcemap::Token<'_>| body.contains(&(token.get_dst_col() as usize));
        // A function's prologue has no mapping. It takes the function's first, not the last of
        // the function before.
        let token = (self.0.lookup_token(0, offset as u32).filter(in_body))
            .or_else(|| self.first_token_after(offset).filter(in_body))?;
        Some(Frame {
            system_name: token.get_name().unwrap_or_default().to_owned(),
            file: token.get_source()?.to_owned(),
            line: token.get_src_line().saturating_add(1),
            column: token.get_src_col().saturating_add(1),
            ..Frame::default()
        })
    }

    fn first_token_after(&self, offset: usize) -> Option<sourcemap::Token<'_>> {
        let (mut low, mut high) = (0, self.0.get_token_count() as usize);
        while low < high {
            let middle = low.midpoint(high);
            if self.0.get_token(middle)?.get_dst_col() as usize <= offset {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        self.0.get_token(low)
    }
}
