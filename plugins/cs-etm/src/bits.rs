//! Bit fields of registers, opcodes and packet bytes, numbered as in Arm's manuals.

/// Whether bit `index` of `value` is set.
#[inline]
pub fn bit(value: impl Into<u32>, index: u32) -> bool {
    value.into() >> index & 1 == 1
}

/// Bits `high..=low` of `word`.
#[inline]
pub const fn bits(word: u32, high: u32, low: u32) -> u32 {
    (word << (31 - high)) >> (31 - high + low)
}

/// The number whose Gray code is `code`.
pub fn from_gray(code: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].iter().fold(code, |bits, by| bits ^ bits >> by)
}

/// The low `width` bits of `value`, as a signed number.
#[inline]
pub const fn signed(value: u32, width: u32) -> i32 {
    ((value << (32 - width)) as i32) >> (32 - width)
}
