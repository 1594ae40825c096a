//! The user's filters, and the language of `--where`.

mod condition;
mod filter;
mod selection;
mod syntax;
mod window;

pub(crate) use condition::Condition;
pub use filter::{Filter, Test};
pub use selection::{Filters, Selection};
pub use window::Windows;
