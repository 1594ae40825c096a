//! The `hwtrace` program: its flags, configs and commands.
//!
//! These modules are public only for the program's own tests and for the Python package, whose
//! keywords are these flags. To decode traces from Rust, use [`hwtrace_api`], as the program does.

pub mod cli;
mod commands;
pub mod config;
pub mod demo;
mod file_maps;
pub mod flags;
pub mod globals;
pub mod job;
pub mod outputs;
mod pager;
mod screen;
mod signals;
mod terminal;
mod tui;
mod watchdog;
