//! Arm snapshot folders, and the protocols that reach us mostly through them.

mod armv7;
mod corpus;
mod folder;
mod opencsd;

pub use opencsd::software_element;
