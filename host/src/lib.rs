//! The `hwtrace` program: its flags, configs and commands.
//!
//! These modules are public only for the program's own tests. To decode traces from Rust, use
//! [`hwtrace_api`], as the program does.

pub mod cli;
mod commands;
pub mod config;
mod demo;
pub mod flags;
mod globals;
pub mod job;
pub mod outputs;
mod signals;
mod terminal;
mod watchdog;
