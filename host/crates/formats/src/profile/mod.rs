//! What ran, in the formats that compilers, coverage tools and profile viewers read.

mod choice;
mod compilers;
mod counted;
mod pprof;
mod stacks;

pub use compilers::AutofdoBase;
pub use counted::{CountsFormat, write_counts};
pub use stacks::{StackFormat, StackWeight, write_stacks};
