//! Runs `hwtrace` and the reference tools from tests.

mod browser;
mod build;
mod case;
mod optional;
mod ranges;
mod run;

pub use browser::Browser;
pub use build::{binary, plugin_dir, workspace_root};
pub use case::{Case, interruptible};
pub use optional::{captures, corpus, folder_from_env, skipped, tool};
pub use ranges::Ranges;
pub use run::{Args, Run, every_path, hwtrace};
