//! Finds the type and the field that each load and store touches.
//!
//! DWARF says which register or stack slot holds a variable at each instruction. Optimised code
//! keeps most addresses in temporaries that it does not describe, so the types are carried to
//! those through the instructions. A function is analysed once, in these steps:
//!
//! 1. `body` decodes it, and `graph` finds its blocks, with the help of `switches`.
//! 2. `values` gives each register, at each instruction, a node and a constant offset.
//! 3. `facts` attaches the types of variables to those nodes, as claims.
//! 4. `inference` follows claims through loads, calls, arithmetic and loops.
//! 5. `claim` picks the outermost type that covers an access, and `field` names the member.
//!
//! **Invariant:** where the evidence is missing or in conflict, an access gets a reason and no name.

mod access;
mod body;
mod claim;
mod facts;
mod field;
mod got;
mod graph;
mod inference;
mod switches;
mod values;

pub use access::{DataAccess, DataOrigin};
pub use field::DataField;

pub(super) use access::{DataAnalyser, FunctionAccesses};
