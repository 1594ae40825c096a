//! How each compiler finds its code in a profile.

use hwtrace_program::code::SourceOffset;

/// The first GCC that looks lines up with their discriminators.
const GCC_WITH_DISCRIMINATORS: u32 = 13;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Llvm,
    /// LLVM with `-enable-fs-discriminator`, whose discriminators hold nothing else.
    LlvmFlowSensitive,
    /// LLVM with `-fpseudo-probe-for-profiling`.
    LlvmProbes,
    /// GCC of this major version.
    Gcc(u32),
}

impl Dialect {
    /// The offset that the compiler will look up, and how many turns of the source's loop each run
    /// of the code stands for, which is more than one if the loop was unrolled or vectorised.
    pub(super) fn decode(self, offset: SourceOffset) -> (SourceOffset, u64) {
        let (discriminator, turns) = match self {
            Self::Llvm => {
                let (base, rest) = first_field(offset.discriminator);
                (base, first_field(rest).0.max(1))
            }
            Self::LlvmFlowSensitive | Self::LlvmProbes => (offset.discriminator, 1),
            Self::Gcc(..GCC_WITH_DISCRIMINATORS) => (0, 1),
            Self::Gcc(_) => (offset.discriminator & 0xffff, 1),
        };
        (SourceOffset { discriminator, ..offset }, turns.into())
    }
}

/// Splits the first number off one of LLVM's discriminators. It takes 1 bit if it is 0, 7 bits if it
/// is below 32, and otherwise 14.
fn first_field(packed: u32) -> (u32, u32) {
    let low = packed >> 1 & 0x1f;
    match (packed & 1, packed & 0x40) {
        (1, _) => (0, packed >> 1),
        (_, 0) => (low, packed >> 7),
        _ => (packed >> 2 & 0xfe0 | low, packed >> 14),
    }
}

/// The pseudo-probe that a call's discriminator stands for, if it is marked as one.
pub(super) fn probe_of_call(
    SourceOffset { discriminator, .. }: SourceOffset,
) -> Option<SourceOffset> {
    const MARK: u32 = 0b111;
    /// The top three bits of the index then hold an ordinary discriminator.
    const IS_SHARED: u32 = 1 << 28;
    let mask = if discriminator & IS_SHARED == 0 { 0xffff } else { 0x1fff };
    (discriminator & MARK == MARK)
        .then_some(SourceOffset { line: discriminator >> 3 & mask, discriminator: 0 })
}

/// The major version in a `DW_AT_producer` such as `GNU C17 12.2.0 -O2`, unless it is not GCC's.
pub(super) fn gcc_version(producer: &str) -> Option<u32> {
    let mut words = producer.strip_prefix("GNU ").filter(|it| !it.starts_with("AS "))?.split(' ');
    words.find_map(|word| word.split_once('.')?.0.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packed(number: u32) -> (u32, u32) {
        match number {
            0 => (1, 1),
            1..32 => (number << 1, 7),
            _ => ((number >> 5) << 7 | 0x40 | (number & 0x1f) << 1, 14),
        }
    }

    proptest::proptest! {
        #[test]
        fn llvm_discriminators_unpack(base in 0..4096u32, turns in 1..4096u32) {
            let (low, bits) = packed(base);
            let offset = SourceOffset { line: 3, discriminator: low | packed(turns).0 << bits };
            let expected = (SourceOffset { line: 3, discriminator: base }, turns.into());
            assert_eq!(Dialect::Llvm.decode(offset), expected);
        }
    }

    #[test]
    fn only_gcc_has_a_gcc_version() {
        assert_eq!(gcc_version("GNU C++17 12.2.0 -mabi=lp64 -O2"), Some(12));
        assert_eq!(gcc_version("GNU GIMPLE 16.2.0"), Some(16));
        assert_eq!(gcc_version("GNU AS 2.40"), None);
        assert_eq!(gcc_version("Debian clang version 22.1.0"), None);
    }
}
