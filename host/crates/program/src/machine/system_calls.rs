//! Which system calls can change the code of a process.

use hwtrace_plugin_api::{Block, Isa};

use super::Machine;
use crate::code::a64;

/// Linux's numbers on arm64 for shmat, mremap, execve, mmap, mprotect, remap_file_pages, execveat
/// and pkey_mprotect.
const MAPPING_CALLS: [u32; 8] = [196, 216, 221, 222, 226, 234, 281, 288];

impl Machine {
    /// False only if the system call that ends `block` is known, and cannot map code.
    pub fn call_may_map_code(&self, block: &Block) -> bool {
        let mapping = self.mapping_of(block.region).filter(|_| block.isa == Isa::A64);
        let len = (block.end - block.start) as usize;
        let code = mapping.and_then(|mapping| mapping.code_at(block.start)?.get(..len));
        code.and_then(a64::system_call_number).is_none_or(|call| MAPPING_CALLS.contains(&call))
    }
}
