//! Tables in Arrow's layout, and the C interface through which other libraries take them.
//!
//! It uses only Arrow's three lowest crates. The stream is written here, because the crate that has
//! one takes longer to build than those three together.

mod arrays;
mod capsules;
mod schema;

pub use capsules::{schema_capsule, stream_capsule};
pub use schema::{Column, Encoder, Schema, SharedBatch};
