//! Runs `hwtrace` and the reference tools from tests.

mod browser;
mod build;
mod case;
mod optional;
mod pty;
mod ranges;
mod run;
mod runner;

pub use browser::Browser;
pub use build::{binary, plugin_dir, workspace_root};
pub use case::{Case, interruptible};
pub use libtest_mimic::Trial;
pub use optional::{
    board, board_input, board_kernels, captures, corpus, missing, python_with, tool,
};
pub use pty::{Pty, key};
pub use ranges::Ranges;
pub use run::{Args, Run, every_path, hwtrace};
pub use runner::{Test, run_tests, skip, trial};
