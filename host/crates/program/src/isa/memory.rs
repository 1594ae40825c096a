//! How instructions are read from memory.

/// Code that can be read by its run-time address.
pub trait CodeMemory {
    /// The bytes from `address` on, for as far as they are contiguous.
    fn code_at(&self, address: u64) -> Option<&[u8]>;

    /// The 32-bit instruction at `address`.
    fn word_at(&self, address: u64) -> Option<u32> {
        words(self.code_at(address)?).next()
    }
}

/// The size in bytes of an A64 or A32 instruction, and of a wide T32 one.
pub(super) const WORD_SIZE: u64 = 4;

/// Splits code into 32-bit instructions. Arm code is little-endian even where data is not.
pub(super) fn words(code: &[u8]) -> impl DoubleEndedIterator<Item = u32> {
    code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word))
}

/// The offset of each 32-bit instruction in `code` that is `wanted`.
pub(super) fn word_offsets(code: &[u8], wanted: fn(u32) -> bool) -> Vec<u64> {
    let offsets = (0..).step_by(WORD_SIZE as usize).zip(words(code));
    offsets.filter(|&(_, word)| wanted(word)).map(|(offset, _)| offset).collect()
}
