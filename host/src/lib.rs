//! Decodes hardware traces in perf.data files, through plugins.
//!
//! Data flows one way: [`perf`] → [`capture`] → a [`plugin`], run by the [`engine`] → a [`query`] →
//! one of the [`commands`]' formatters. A [`job`] ties one such flow together.

pub mod capture;
pub mod cli;
pub mod code;
pub mod commands;
pub mod config;
pub mod counts;
pub mod coverage;
pub mod encode;
pub mod engine;
pub mod error;
pub mod fit;
pub mod flow;
pub mod itrace;
pub mod job;
pub mod machine;
pub mod perf;
pub mod plugin;
pub mod query;
pub mod stacks;
pub mod table;
pub mod text;

pub use error::{Error, Result};
