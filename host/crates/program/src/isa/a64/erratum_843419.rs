//! Erratum 843419 of the Cortex-A53: an `ADRP` in the last two words of a page can give a wrong
//! address. The kernel works around it when it loads a module, which moves the module's code.

use super::encoding::{ADRP_PAGE, INSTRUCTION_SIZE};
use super::veneer;

/// How many bytes at the end of a page must not hold an `ADRP`.
const UNSAFE_BYTES: u64 = 2 * INSTRUCTION_SIZE;

/// Whether `cpuid`, a value of `MIDR_EL1` in hexadecimal, is a Cortex-A53 of any revision.
pub fn affects(cpuid: &str) -> bool {
    let midr = u64::from_str_radix(cpuid.trim_start_matches("0x"), 16);
    midr.is_ok_and(|midr| midr & 0xff00_fff0 == 0x4100_d030)
}

pub fn is_unsafe_for_adrp(address: u64) -> bool {
    address % ADRP_PAGE >= ADRP_PAGE - UNSAFE_BYTES
}

/// The least alignment of a section that keeps an `ADRP` at `offset` in it off the end of a page.
/// If there is none, the kernel reserves a veneer for the instruction.
pub fn safe_alignment(offset: u64) -> Option<u64> {
    let low_ones = (offset | (UNSAFE_BYTES - 1)).trailing_ones();
    (low_ones < ADRP_PAGE.ilog2()).then(|| 2 << low_ones)
}

/// How many slots `veneers` take. Each starts with an `ADRP`, so one slot a page may stay empty.
pub fn slots_for(veneers: u64) -> u64 {
    veneers + veneers.div_ceil(ADRP_PAGE / veneer::SIZE)
}
