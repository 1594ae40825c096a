//! A vdso's `.altinstructions`: code that the kernel replaces at boot if its CPUs have a feature.

use object::{Object, ObjectSection};

use super::Image;

/// The size of the kernel's `struct alt_instr` on arm64.
const ENTRY_SIZE: usize = 12;

/// Addresses are link addresses.
pub(super) struct Alternative {
    /// The number that this build of the kernel has for it.
    pub feature: u16,
    site: u64,
    replacement: u64,
    size: usize,
}

pub(super) fn read(image: &Image) -> Vec<Alternative> {
    let table = image.elf().and_then(|file| {
        let section = file.section_by_name(".altinstructions")?;
        Some((section.address(), section.data().ok()?))
    });
    let (start, table) = table.unwrap_or_default();
    let entry = |(index, bytes): (usize, &[u8; ENTRY_SIZE])| {
        let [site, replacement] = [0, 4].map(|field| {
            let distance = i32::from_le_bytes(std::array::from_fn(|byte| bytes[field + byte]));
            start
                .wrapping_add((index * ENTRY_SIZE + field) as u64)
                .wrapping_add_signed(distance.into())
        });
        let feature = u16::from_le_bytes([bytes[8], bytes[9]]);
        Alternative { feature, site, replacement, size: bytes[11].into() }
    };
    table.as_chunks().0.iter().enumerate().map(entry).collect()
}

impl Alternative {
    /// Patches `file`, which is a copy of the bytes of `image`.
    pub fn apply(&self, image: &Image, file: &mut [u8]) -> Option<()> {
        let segment = image.segment_at(self.site)?;
        let offset = self.site.wrapping_sub(segment.address).wrapping_add(segment.offset);
        let site = file.get_mut(offset as usize..)?.get_mut(..self.size)?.as_chunks_mut().0;
        let replacement = image.bytes_at(self.replacement)?.get(..self.size)?.as_chunks().0;
        for ((to, from), at) in site.iter_mut().zip(replacement).zip((0..).step_by(4)) {
            *to = self.moved(u32::from_le_bytes(*from), at).to_le_bytes();
        }
        Some(())
    }

    /// A `B` or `BL` that leaves the replacement keeps its target. `at` is its offset in there.
    fn moved(&self, word: u32, at: i64) -> u32 {
        const DISTANCE: u32 = (1 << 26) - 1;
        let distance = i64::from((word << 6).cast_signed() >> 4);
        if word >> 26 & 0x1f != 0b101 || (0..=self.size as i64).contains(&(at + distance)) {
            return word;
        }
        let words = (self.replacement.wrapping_sub(self.site) >> 2) as u32;
        word & !DISTANCE | word.wrapping_add(words) & DISTANCE
    }
}
