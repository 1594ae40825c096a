//! Decodes hardware traces in perf.data files, through plugins.

pub mod capture;

pub mod code;

pub mod error;

pub mod machine;

pub mod perf;

pub use error::{Error, Result};
