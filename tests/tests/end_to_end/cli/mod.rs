//! What all commands share: settings, inputs, outputs, messages and exit codes.

mod bad_files;
mod config;
mod inputs;
mod losses;
mod manuals;
mod messages;
mod outputs;
mod shipped_configs;
