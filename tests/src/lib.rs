//! Trace synthesiser, end-to-end tests and benchmarks for hwtrace.
//!
//! Nothing here uses the host or a plugin as a library: what is encoded, and what the right answer
//! is, are worked out apart from the code under test.

pub mod apk;
pub mod assembler;
pub mod bytes;
pub mod coresight;
pub mod damage;
mod elf;
mod harness;
pub mod jitdump;
pub mod model;
pub mod perf;
pub mod programs;
pub mod ptt;
mod random;
pub mod spe;

pub use elf::{Elf, Symbol};
pub use harness::*;
pub use hwtrace_test_attribute::test;
#[doc(hidden)]
pub use inventory;
pub use random::Random;
