//! Copies of the kernel's code, with the patches that it made before the recording began.

use rustc_hash::FxHashMap;

use super::Mapping;

/// A copy of each segment that has been patched, by its mapping and its address.
#[derive(Default)]
pub(super) struct PatchedCode(FxHashMap<(u32, u64), Vec<u8>>);

impl PatchedCode {
    pub fn write(&mut self, mapping: &Mapping, address: u64, word: u32) {
        for (start, bytes) in mapping.code() {
            let offset = address.wrapping_sub(start) as usize;
            let word = word.to_le_bytes();
            if bytes.get(offset..).is_some_and(|rest| rest.len() >= word.len()) {
                let copy = self.0.entry((mapping.id, start)).or_insert_with(|| bytes.to_vec());
                copy[offset..][..word.len()].copy_from_slice(&word);
            }
        }
    }

    /// The segments of `mapping`'s code, each with its address.
    pub fn segments<'a>(&'a self, mapping: &'a Mapping) -> Vec<(u64, &'a [u8])> {
        let current = |(start, bytes): (u64, &'a [u8])| {
            (start, self.0.get(&(mapping.id, start)).map_or(bytes, Vec::as_slice))
        };
        mapping.code().into_iter().map(current).collect()
    }
}
