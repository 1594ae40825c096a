//! Things to trace: real programs under qemu-user, and random walks through assembled ones.

mod emulated;
mod files;
mod step;
mod walk;

use std::path::Path;

use anyhow::Result;
pub use emulated::{Emulated, cross_compile};
pub use step::{Access, Ending, Exception, Step};
pub use walk::{Walk, random_program};

use crate::perf::Mapping;

/// What a thread does, in order.
pub enum Event {
    /// Comes before the first step in that memory.
    Mapped(Mapping),
    /// Belongs to the next step.
    Accessed(Access),
    Ran(Step),
    /// It starts another thread, which does these.
    Spawned(Events),
}

pub type Events = Box<dyn Iterator<Item = Result<Event>>>;

/// An AArch64 program.
pub trait Program {
    /// The name of its process.
    fn name(&self) -> &str;

    /// Runs it, and puts each file that it maps under `symfs`. It may leave out memory accesses
    /// unless `accesses` asks for them.
    fn start(&self, symfs: &Path, accesses: bool) -> Result<Events>;
}
