//! What each command makes of a capture.

mod annotate;
mod archive;
mod batch;
mod diff;
mod export;
mod fields;
mod html;
mod memory;
mod profile;
mod record;
mod samples;
mod stacks;
