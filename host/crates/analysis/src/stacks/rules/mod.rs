//! What each transfer of control does to a thread's stack.
//!
//! A trace has no stack pointer. The rules see only how flow left one instruction and where it
//! arrived, and compare that address with the return addresses and functions on the stack.

mod branches;
mod coroutines;
mod resume;
mod updater;

pub(super) use updater::{SharedState, StackUpdater};
