//! One line for each sample, as `perf script` prints it.

mod addresses;
mod data_source;
mod fields;
mod flags;
mod last_lines;
mod layout;
mod line_head;
mod lines;
mod merger;
mod options;
mod prefix;
mod printer;
mod sideband;
mod text_cache;

pub use fields::FieldList;
pub use options::{ScriptOptions, TimeBase, TraceView};
pub use printer::script;
