//! Reads fields from untrusted bytes.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, KnownLayout, Unaligned};

/// A field that is truncated or has an impossible value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field} at offset {offset:#x} {fault}")]
pub struct Malformed {
    pub field: &'static str,
    pub offset: u64,
    pub fault: &'static str,
}

impl Malformed {
    const CUT_SHORT: &'static str = "is cut short";

    pub(super) fn cut_short(field: &'static str, offset: u64) -> Self {
        Self { field, offset, fault: Self::CUT_SHORT }
    }

    pub(super) fn impossible(field: &'static str, offset: u64) -> Self {
        Self { field, offset, fault: "has an impossible value" }
    }

    /// Whether the field is truncated, rather than wrong.
    pub(crate) fn is_cut_short(&self) -> bool {
        self.fault == Self::CUT_SHORT
    }
}

pub(super) type ReadResult<T> = Result<T, Malformed>;

/// Bytes yet to be read, and where they are in the file.
#[derive(Clone, Copy, Debug)]
pub(super) struct ByteCursor<'a> {
    pub rest: &'a [u8],
    pub offset: u64,
}

impl<'a> ByteCursor<'a> {
    pub fn new(rest: &'a [u8], offset: u64) -> Self {
        Self { rest, offset }
    }

    /// What `file` holds from `offset` on, which may be nothing.
    pub fn at(file: &'a [u8], offset: u64) -> Self {
        Self::new(&file[offset.min(file.len() as u64) as usize..], offset)
    }

    #[inline]
    pub fn bytes(&mut self, len: u64, field: &'static str) -> ReadResult<&'a [u8]> {
        if len > self.rest.len() as u64 {
            return Err(Malformed::cut_short(field, self.offset));
        }
        Ok(self.skip(len))
    }

    /// The next `len` bytes, or as many as there are.
    #[inline]
    pub fn skip(&mut self, len: u64) -> &'a [u8] {
        let (bytes, rest) = self.rest.split_at(len.min(self.rest.len() as u64) as usize);
        *self = Self::new(rest, self.offset + bytes.len() as u64);
        bytes
    }

    /// The next `len` bytes, to be read on their own.
    pub fn part(&mut self, len: u64, field: &'static str) -> ReadResult<Self> {
        let offset = self.offset;
        Ok(Self::new(self.bytes(len, field)?, offset))
    }

    #[inline]
    pub fn array<T: Pod>(&mut self, count: u64, field: &'static str) -> ReadResult<&'a [T]> {
        let offset = self.offset;
        let bytes = self.bytes(count.saturating_mul(size_of::<T>() as u64), field)?;
        <[T]>::ref_from_bytes(bytes).map_err(|_| Malformed::cut_short(field, offset))
    }

    #[inline]
    pub fn read<T: Pod>(&mut self, field: &'static str) -> ReadResult<&'a T> {
        Ok(&self.array(1, field)?[0])
    }

    #[inline]
    pub fn u32(&mut self, field: &'static str) -> ReadResult<u32> {
        Ok(self.read::<U32>(field)?.get())
    }

    #[inline]
    pub fn u64(&mut self, field: &'static str) -> ReadResult<u64> {
        Ok(self.read::<U64>(field)?.get())
    }

    /// All whole words that are left.
    pub fn words(self) -> impl Iterator<Item = u64> {
        self.rest.as_chunks().0.iter().copied().map(u64::from_le_bytes)
    }

    /// The bytes up to the first zero.
    pub fn c_string(self) -> &'a [u8] {
        &self.rest[..memchr::memchr(0, self.rest).unwrap_or(self.rest.len())]
    }

    /// A `perf_header_string`: a length, then text padded with zeros.
    pub fn string(&mut self, field: &'static str) -> ReadResult<String> {
        let len = self.u32(field)?;
        Ok(String::from_utf8_lossy(self.part(len.into(), field)?.c_string()).into_owned())
    }

    /// Reads `count` items. Each item consumes bytes, so a damaged count fails when the bytes run
    /// out.
    pub fn list<T>(
        &mut self,
        count: impl Into<u64>,
        mut item: impl FnMut(&mut Self) -> ReadResult<T>,
    ) -> ReadResult<Vec<T>> {
        (0..count.into()).map(|_| item(self)).collect()
    }
}

/// Plain old data: a structure with no alignment, for which any bytes are valid.
pub(super) trait Pod: FromBytes + Immutable + KnownLayout + Unaligned {}

impl<T: FromBytes + Immutable + KnownLayout + Unaligned> Pod for T {}
