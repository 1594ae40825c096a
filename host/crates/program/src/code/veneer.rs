//! The stubs in a module's `.plt`, through which it reaches code that is too far for a branch.

/// `ADRP x16`, `ADD x16, x16` and `BR x16`, each with the bits that are the same in every veneer.
const WORDS: [(u32, u32); 3] =
    [(0x9000_0010, 0x9f00_001f), (0x9100_0210, 0xffc0_03ff), (0xd61f_0200, !0)];

pub(crate) const SIZE: u64 = 12;

/// The veneer at `address` that goes to `target`.
pub(super) fn encode(address: u64, target: u64) -> [u32; 3] {
    let pages = (target >> 12).wrapping_sub(address >> 12) as u32;
    let fields =
        [(pages & 3) << 29 | (pages >> 2 & 0x7_ffff) << 5, (target as u32 & 0xfff) << 10, 0];
    std::array::from_fn(|index| WORDS[index].0 | fields[index])
}

/// The address and the target of each veneer in `code`, which is at `start`.
pub(crate) fn find(start: u64, code: &[u8]) -> impl Iterator<Item = (u64, u64)> {
    code.as_chunks().0.array_windows().enumerate().filter_map(move |(index, words)| {
        let words: [u32; 3] = words.map(u32::from_le_bytes);
        words.iter().zip(WORDS).all(|(word, (bits, mask))| word & mask == bits).then(|| {
            let address = start.wrapping_add(4 * index as u64);
            let pages = ((words[0] >> 5 << 2 | words[0] >> 29 & 3) << 11).cast_signed() >> 11;
            let page = (address & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
            (address, page | u64::from(words[1] >> 10 & 0xfff))
        })
    })
}
