//! Questions whose answer depends on the instruction set or on the ELF machine.

use hwtrace_plugin_api::Isa;
use object::Architecture;

use super::memory::{CodeMemory, WORD_SIZE, word_offsets};
use super::plt_entry::{PltEntry, scan_words};
use super::{a64, aarch32, x86};

/// The size in bytes of the longest instruction of any architecture, which is x86's.
pub const MAX_INSTRUCTION_SIZE: u64 = 15;

/// The size of a machine's instructions, if they all have one. Some of these have a few longer or
/// shorter ones, but never both, so a block of the right length has none.
pub(crate) fn fixed_size(machine: Architecture) -> Option<u64> {
    use Architecture::{Aarch64, LoongArch64, Mips, Mips64, PowerPc, PowerPc64, Sparc, Sparc64};
    let fixed = [Aarch64, LoongArch64, Mips, Mips64, PowerPc, PowerPc64, Sparc, Sparc64];
    fixed.contains(&machine).then_some(WORD_SIZE)
}

/// The offset of each conditional branch in `code`.
pub(crate) fn conditional_branches(isa: Isa, code: &[u8]) -> Vec<u64> {
    match isa {
        Isa::A64 => word_offsets(code, a64::is_conditional_branch),
        Isa::A32 => word_offsets(code, aarch32::is_a32_conditional_branch),
        Isa::T32 => aarch32::t32_conditional_branches(code),
        _ => Vec::new(),
    }
}

/// Whether the instruction before `address` is a system call.
pub(crate) fn follows_system_call(isa: Isa, code: &dyn CodeMemory, address: u64) -> bool {
    let word = || code.word_at(address.checked_sub(WORD_SIZE)?);
    let halfword = || code.code_at(address.checked_sub(aarch32::HALFWORD_SIZE)?);
    match isa {
        Isa::A64 => word().is_some_and(a64::is_system_call),
        Isa::A32 => word().is_some_and(aarch32::is_a32_system_call),
        Isa::T32 => halfword().is_some_and(aarch32::is_t32_system_call),
        _ => false,
    }
}

/// The entries of the procedure linkage table at `base`, if this machine's can be read.
pub(crate) fn plt_entries(machine: Architecture, base: u64, code: &[u8]) -> Option<Vec<PltEntry>> {
    match machine {
        Architecture::Aarch64 => Some(scan_words(base, code, a64::plt_entry)),
        Architecture::Arm => Some(scan_words(base, code, aarch32::plt_entry)),
        Architecture::X86_64 => Some(x86::plt_entries(base, code)),
        _ => None,
    }
}

/// The offset of each function in `code`, as far as its instructions show them.
pub(crate) fn function_starts(machine: Architecture, code: &[u8]) -> Vec<u64> {
    if machine == Architecture::Aarch64 { a64::function_starts(code) } else { Vec::new() }
}

/// Where the function starts whose ELF symbol has this `value`.
pub(crate) fn function_address(machine: Architecture, value: u64) -> u64 {
    if machine == Architecture::Arm { value & !aarch32::THUMB_BIT } else { value }
}

/// Whether the NUL-terminated `name` is one of Arm's mapping symbols, such as `$x` or `$d.1`,
/// which mark where code of one instruction set, or data, begins.
pub(crate) fn is_mapping_symbol(name: &[u8]) -> bool {
    matches!(name, [b'$', b'a' | b'd' | b't' | b'x', 0 | b'.', ..])
}

/// The instruction set that begins at the mapping symbol called `name`, or `OTHER` for data.
pub(crate) fn of_mapping_symbol(name: &[u8]) -> Option<Isa> {
    let ([b'$', letter] | [b'$', letter, b'.', ..]) = name else { return None };
    Some(match letter {
        b'x' => Isa::A64,
        b'a' => Isa::A32,
        b't' => Isa::T32,
        _ => Isa::OTHER,
    })
}

/// Whether a `machine` can run a `program`, natively or in its 32-bit mode.
pub(crate) fn runs_on(program: Architecture, machine: Architecture) -> bool {
    use Architecture::{Aarch64, Aarch64_Ilp32, Arm, I386, Unknown, X86_64, X86_64_X32};
    let family = |architecture| match architecture {
        Arm | Aarch64_Ilp32 => Aarch64,
        I386 | X86_64_X32 => X86_64,
        other => other,
    };
    machine == Unknown || family(program) == family(machine)
}
