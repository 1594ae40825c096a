//! The user's filters, and the language of `--where`.

mod code_filter;
mod condition;
mod filter;
mod row_filter;
mod selection;
mod spans;
mod symbol_pattern;
mod syntax;
mod window;

pub use code_filter::CodeFilter;
pub use condition::Condition;
pub use filter::{Filter, Test};
pub use row_filter::RowFilter;
pub use selection::{Filters, Selection};
pub use spans::FlowSpans;
pub(crate) use spans::SpanCursor;
pub use symbol_pattern::SymbolPattern;
pub use window::Windows;
