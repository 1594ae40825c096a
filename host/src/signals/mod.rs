//! Signals, and the ways in which the process ends, stops and forks.
#![allow(unsafe_code)]

mod child;
mod ending;
mod job_control;

pub use child::in_child;
pub use ending::{abort, catch_interrupts, handle_signals};
pub use job_control::{JobControl, Stop, catch_job_control, stop};
