//! What all commands share: settings, inputs, outputs, messages and exit codes.

mod bad_files;
mod config;
mod inputs;
mod losses;
mod manuals;
mod messages;
mod outputs;
mod saved_text;
mod shipped_configs;
