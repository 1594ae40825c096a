//! `hwtrace._native`, which the Python package in `python/hwtrace` wraps.
//!
//! Keywords become the program's own flags, and those become calls of [`hwtrace_api`]. Each call
//! runs as a [`task`] on another thread, and its rows reach Python through [`arrow`].
//!
//! **Invariant:** no decode runs on a thread that holds the GIL.
#![cfg(feature = "extension")]

mod arrow;
mod capture;
mod errors;
mod health;
mod keywords;
mod session;
mod summary;
mod table;
mod task;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use super::capture::{Capture, merge};
    #[pymodule_export]
    use super::keywords::keywords;
    #[pymodule_export]
    use super::summary::{Section, Summary};
    #[pymodule_export]
    use super::table::Table;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `hwtrace` program, which takes over the signals and then ends the process.
    #[pyfunction]
    fn main(py: Python<'_>, arguments: Vec<OsString>) {
        py.detach(|| std::process::exit(hwtrace::cli::main(arguments).into()))
    }
}
