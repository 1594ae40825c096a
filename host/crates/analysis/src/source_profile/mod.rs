//! A build's counts by function, inlined call and line, which is how compilers read them.

mod builder;
mod dialect;
mod symbolizer;
mod tree;

pub use dialect::Dialect;
pub use tree::{LineProfile, ProfileNode, SourceProfile};
