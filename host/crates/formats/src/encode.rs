//! Writes numbers and column values as text, without the cost of `core::fmt`.

use hwtrace_engine::Value;
use hwtrace_plugin_api::{ColumnType, hex_digits};
use rustc_hash::FxHashMap;

/// Appends text to a buffer.
pub trait Encode {
    fn text(&mut self, text: &str);
    fn decimal(&mut self, number: impl itoa::Integer);
    /// Lower-case digits with no prefix and no leading zeros.
    fn hex(&mut self, number: u64);
    /// As [`hex`](Self::hex), with leading zeros up to `width` digits. The widest is 16.
    fn hex_padded(&mut self, number: u64, width: usize);
    /// Appends what `write` does, padded on the left with spaces to `width` bytes.
    fn right_aligned(&mut self, width: usize, write: impl FnOnce(&mut Self));
    /// Appends what `write` does, padded on the right with spaces to `width` bytes.
    fn left_aligned(&mut self, width: usize, write: impl FnOnce(&mut Self));
}

impl Encode for Vec<u8> {
    #[inline]
    fn text(&mut self, text: &str) {
        self.extend_from_slice(text.as_bytes());
    }

    #[inline]
    fn decimal(&mut self, number: impl itoa::Integer) {
        match itoa::Buffer::new().format(number).as_bytes() {
            // Most cells are flags and small counts, for which a call to `memcpy` is the main cost.
            &[digit] => self.push(digit),
            &[tens, ones] => self.extend_from_slice(&[tens, ones]),
            digits => self.extend_from_slice(digits),
        }
    }

    #[inline]
    fn hex(&mut self, number: u64) {
        self.hex_padded(number, 1);
    }

    #[inline]
    fn hex_padded(&mut self, number: u64, width: usize) {
        let digits = (16 - number.leading_zeros() as usize / 4).max(width).clamp(1, 16);
        let end = self.len() + digits;
        // Copying all 16 digits and truncating is quicker than a copy of variable length.
        self.extend_from_slice(&hex_digits(number << (4 * (16 - digits))));
        self.truncate(end);
    }

    #[inline]
    fn right_aligned(&mut self, width: usize, write: impl FnOnce(&mut Self)) {
        let start = self.len();
        write(self);
        let end = self.len();
        if let Some(spaces @ 1..) = width.checked_sub(end - start) {
            self.resize(start + width, b' ');
            self.copy_within(start..end, start + spaces);
            self[start..start + spaces].fill(b' ');
        }
    }

    #[inline]
    fn left_aligned(&mut self, width: usize, write: impl FnOnce(&mut Self)) {
        let end = self.len() + width;
        write(self);
        self.resize(self.len().max(end), b' ');
    }
}

/// A number's hexadecimal digits, padded on the left with spaces.
#[inline]
pub fn hex_column(number: u64) -> [u8; 16] {
    let digits_mask = u128::MAX >> (8 * ((number | 1).leading_zeros() / 4));
    let zeros_to_spaces = u128::from_be_bytes([b'0' ^ b' '; 16]) & !digits_mask;
    (u128::from_be_bytes(hex_digits(number)) ^ zeros_to_spaces).to_be_bytes()
}

/// Makes text safe for one kind of output.
pub type Escape = fn(&str) -> Vec<u8>;

/// Writes the cells of one column. It caches the escaped text of each value that has a name.
#[derive(Clone)]
pub struct CellWriter {
    kind: ColumnType,
    escape: Escape,
    /// The quote that `escape` puts around even plain text, as for JSON.
    quote: Option<u8>,
    names: FxHashMap<u64, Vec<u8>>,
}

impl CellWriter {
    /// The cache is emptied at this size, since a column of flags can have any number of values.
    const MAX_NAMES: usize = 1 << 16;

    pub fn new(kind: ColumnType, escape: Escape) -> Self {
        let quote = escape("0").first().copied().filter(|&first| first != b'0');
        Self { kind, escape, quote, names: FxHashMap::default() }
    }

    /// Appends `raw`. `value` gives its name, as `Column::value` does, if the type has names.
    #[inline]
    pub fn write(&mut self, out: &mut Vec<u8>, raw: u64, value: impl FnOnce() -> Value) {
        match self.kind {
            ColumnType::UNSIGNED => out.decimal(raw),
            ColumnType::SIGNED => out.decimal(raw.cast_signed()),
            ColumnType::BOOL if raw == 0 => out.text("false"),
            ColumnType::BOOL => out.text("true"),
            ColumnType::HEX => {
                out.extend(self.quote);
                out.text("0x");
                out.hex(raw);
                out.extend(self.quote);
            }
            _ => match self.names.get(&raw) {
                Some(name) => out.extend_from_slice(name),
                None => self.write_new(out, raw, &value()),
            },
        }
    }

    #[cold]
    fn write_new(&mut self, out: &mut Vec<u8>, raw: u64, value: &Value) {
        if self.names.len() == Self::MAX_NAMES {
            self.names.clear();
        }
        let name = (self.escape)(&value.to_string());
        out.extend_from_slice(&name);
        self.names.insert(raw, name);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn numbers_read_as_the_standard_library_writes_them(bits: u64, shift in 0..64u32, width in 0..=16usize) {
            let (number, mut out) = (bits >> shift, Vec::new());
            out.hex_padded(number, width);
            out.decimal(number);
            out.extend(hex_column(number));
            prop_assert_eq!(out, format!("{number:0width$x}{number}{number:16x}").into_bytes());
        }
    }
}
