//! A capture, whatever its container: its traces, and what the machine was doing meanwhile.

mod sideband;

pub use sideband::*;
