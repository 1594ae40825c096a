//! The columns of a table: those that its plugin stores, and those that the host derives.
//!
//! A [`Key`] names either kind, and a [`ColumnReader`] reads either kind from a batch. Sorting,
//! filtering and exporting all go through these two, so a new entry in `derived.rs` works in all.

mod address_cache;
mod classes;
mod data_names;
mod derived;
mod key;

mod pairs;
mod place;
mod reader;
mod row_accesses;
mod row_places;
mod variable_pages;
mod vocabulary;

pub use classes::ContextClasses;
pub use derived::{CACHE_LINE, DerivedColumn, UNKNOWN, mapping_name};
pub use key::Key;

pub use place::Place;
pub use reader::ColumnReader;
pub use row_accesses::{RowAccesses, access_by};
pub use row_places::RowPlaces;
