//! Finding plugins, and what they say about themselves and their traces.

mod calls;
mod instruction_set;
mod loader;
mod registry;
mod schema;
mod texts;

pub use calls::{PluginCall, PluginObject, PluginTask, in_host};
pub(crate) use instruction_set::PluginIsa;
pub use loader::{Plugin, PluginFormat, PluginOrigin};
pub use registry::Registry;
pub(crate) use schema::SchemaBuilder;
pub use schema::{Column, Measure, SampleSpec, Schema, Source, Table, View};
