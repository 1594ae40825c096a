//! Finding plugins, and what they say about themselves and their traces.

mod loader;
mod registry;
mod schema;
mod texts;

pub use loader::{Plugin, PluginOrigin};
pub use registry::Registry;
pub use schema::{Column, Measure, SampleSpec, Schema, Source, Table, View};
