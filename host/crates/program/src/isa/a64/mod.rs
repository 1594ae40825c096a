//! A64, the instruction set of AArch64. An instruction is passed as its 32-bit word.

mod access;
mod branch;
mod effect;
mod encoding;
pub(crate) mod erratum_843419;
mod functions;
mod idioms;
mod linux;
mod plt;
pub(crate) mod veneer;

pub use access::{access_size, can_load, can_store};
pub use branch::{can_branch, is_call, is_indirect_jump};
pub use effect::element_size;
pub use encoding::{INSTRUCTION_SIZE, NO_CODE};
pub use idioms::Idioms;

pub(crate) use branch::{distance_of, jump_by, with_distance};
pub(crate) use effect::{
    Computation, FIRST_CALLEE_SAVED, FRAME_POINTER, InstructionEffect, MemoryOperand,
    NextInstruction, REGISTERS, RESULT_REGISTER, STACK_POINTER, WRITTEN_BY_CALL, effect_of,
    switch_cases,
};
pub(crate) use encoding::{NOP, word_mut};
pub(crate) use linux::{ftrace_call, negative_constants, system_call_may_map_code};

pub(super) use branch::{is_conditional_branch, is_system_call};
pub(super) use functions::function_starts;
pub(super) use plt::plt_entry;
