//! Encodes Arm SPE records, and the captures that hold them.
//!
//! ```
//! # use hwtrace_tests::{Case, Elf, spe::*};
//! let program = Elf::assemble(0x40_0000, "main: ldr; str; ret");
//! let miss = Record { total_latency: Some(90), ..Record::load(0x40_0000, 0x1000) };
//! let records = [miss.with(event::L1D_REFILL), Record::store(0x40_0004, 0x1008)];
//!
//! let case = Case::new();
//! Setup::default().capture(&case, &program, &encode(&records));
//! ```

mod packets;
mod record;
mod setup;

pub use packets::Packets;
pub use record::{Operation, Record, branch, encode, event};
pub use setup::Setup;
