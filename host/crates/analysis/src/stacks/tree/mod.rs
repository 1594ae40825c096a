//! Weights by call path.
//!
//! Each job's trie becomes a sorted [`list`] of paths, and lists merge into one that is exact
//! however large. Only then are its lightest paths folded ([`folding`]) to give a [`CallTree`].

mod call_tree;
mod folding;
mod list;
mod pages;
mod paths;
mod query;
mod records;

pub use call_tree::{CallNode, CallTree, FrameKey, FrameName, Weight};
pub use folding::{Detail, HEAVY_PARTS};
pub use paths::{CallPaths, NamedPaths};
pub use query::{StackWeight, paths_of_capture, paths_of_report};
