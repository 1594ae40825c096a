//! Little-endian layouts, written field by field.

/// Appends fields to a byte string: `Vec::new().u32(pid).c_string(name, 8)`.
pub trait Fields: Sized {
    #[must_use]
    fn bytes(self, bytes: &[u8]) -> Self;

    /// Adds zeros up to a multiple of `unit` bytes.
    #[must_use]
    fn align(self, unit: usize) -> Self;

    #[must_use]
    fn u8(self, value: u8) -> Self {
        self.bytes(&[value])
    }

    #[must_use]
    fn u16(self, value: u16) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    #[must_use]
    fn u32(self, value: u32) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    #[must_use]
    fn u64(self, value: u64) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    #[must_use]
    fn words(self, words: &[u64]) -> Self {
        words.iter().fold(self, |out, &word| out.u64(word))
    }

    /// The text and a NUL, padded to a multiple of `unit` bytes.
    #[must_use]
    fn c_string(self, text: &str, unit: usize) -> Self {
        self.bytes(&Vec::from(text).u8(0).align(unit))
    }
}

impl Fields for Vec<u8> {
    fn bytes(mut self, bytes: &[u8]) -> Self {
        self.extend_from_slice(bytes);
        self
    }

    fn align(mut self, unit: usize) -> Self {
        self.resize(self.len().next_multiple_of(unit), 0);
        self
    }
}
