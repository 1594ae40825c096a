//! What ran, in the formats that compilers, coverage tools and profile viewers read.

mod clang;
mod compilers;
mod counted;
pub(crate) mod folded;
mod gcc;
mod lcov;
mod pprof;
mod selection;
mod stacks;

pub use compilers::AutofdoBase;
pub use counted::{CountsFormat, write_counts};
pub use stacks::{StackFormat, write_stacks};
