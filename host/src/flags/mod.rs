//! Flags, each defined once for the command line and for configs.
//!
//! A flag's value is parsed where it is read, and becomes an edit to some typed settings. Edits
//! gather in a [`Layer`], layers stack, and the stack is applied to the settings' defaults.

mod flag;
pub mod global;
pub mod job;
mod layer;

pub use flag::{Edit, Flag, list, repeated};
pub use layer::Layer;
