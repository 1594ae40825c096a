//! What each subcommand does.

pub mod archive;
pub mod batch;
pub mod decode;
mod help;
pub mod manuals;
pub mod plugins;
pub mod record;
