//! The top-level fields of a protobuf message, so that an error can say where it is.

use prost::encoding::decode_varint;

/// One field as it lies in the file.
pub(super) struct Field<'a> {
    pub offset: usize,
    pub tag: u64,
    /// All of it, which is also a message with only this field.
    pub bytes: &'a [u8],
    /// What follows the length, if it has one.
    pub content: Option<&'a [u8]>,
}

/// Those from `offset` on. An error is the offset of a field that is cut off or is none.
pub(super) fn fields(
    bytes: &[u8],
    mut offset: usize,
) -> impl Iterator<Item = Result<Field<'_>, usize>> {
    std::iter::from_fn(move || {
        (offset < bytes.len()).then(|| {
            let field = field_at(bytes, offset).ok_or(offset);
            offset = (field.as_ref()).map_or(bytes.len(), |field| offset + field.bytes.len());
            field
        })
    })
}

#[inline]
fn field_at(bytes: &[u8], offset: usize) -> Option<Field<'_>> {
    let mut rest = &bytes[offset..];
    let key = decode_varint(&mut rest).ok()?;
    let length = match key & 7 {
        _ if key >> 3 == 0 => return None,
        0 => decode_varint(&mut rest).map(|_| 0).ok()?,
        1 => 8,
        2 => decode_varint(&mut rest).ok()?.try_into().ok()?,
        5 => 4,
        _ => return None,
    };
    let (content, rest) = rest.split_at_checked(length)?;
    Some(Field {
        offset,
        tag: key >> 3,
        bytes: &bytes[offset..bytes.len() - rest.len()],
        content: (key & 7 == 2).then_some(content),
    })
}
