//! The user's filters, and the language of `--where`.

mod filter;
mod selection;
mod syntax;
mod window;

pub use filter::{Filter, Test};
pub use selection::{Filters, Selection};
pub use window::Windows;
