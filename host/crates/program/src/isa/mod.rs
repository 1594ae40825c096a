//! Everything that the host knows about instruction sets.
//!
//! No opcode, mask or instruction size is written anywhere else. The functions here take bytes and
//! addresses, and know nothing of files or processes. They read code only to describe it: following
//! a trace through the code is the job of a plugin.

pub mod a64;
mod aarch32;
mod disassembly;
mod dispatch;
mod foreign;
mod memory;
mod plt_entry;
mod x86;

pub use disassembly::{Instruction, disassemble};
pub use dispatch::MAX_INSTRUCTION_SIZE;
pub use foreign::ForeignIsa;
pub use memory::CodeMemory;

pub(crate) use aarch32::t32_size;
pub(crate) use dispatch::{
    conditional_branches, fixed_size, follows_system_call, function_address, function_starts,
    is_mapping_symbol, of_mapping_symbol, plt_entries, runs_on,
};
pub(crate) use plt_entry::PltEntry;
