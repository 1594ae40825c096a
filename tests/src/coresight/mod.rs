//! Encodes ETMv4 and ETE instruction trace, and the captures that hold it.
//!
//! ```
//! # use hwtrace_tests::{Case, Elf, coresight::*};
//! let program = Elf::assemble(0x40_0000, "main: nop 2; bl leaf; svc; leaf: ret");
//! let mut trace = Packets::new();
//! trace.start(0x40_0000, Context::user(1000)).atoms("EE").address(0x40_000c);
//! trace.exception(exception::CALL, 0x40_0010);
//!
//! let case = Case::new();
//! Setup::ete().capture(&case, &program, trace.bytes());
//! ```

mod atoms;
mod frames;
mod packets;
pub mod patched_kernel;
mod setup;
mod snapshot;
mod software;

pub use frames::{frames, interleave};
pub use packets::{AddressForm, Context, Packets, exception};
pub use setup::{PidField, Protocol, Setup};
pub use software::{Itm, Stm};
