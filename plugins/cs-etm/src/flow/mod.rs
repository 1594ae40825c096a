//! Following a program through its code, for any protocol.
//!
//! A protocol turns packets into calls on a [`Walker`]. The rest of this module is its state.

mod armv7;
mod blocks;
mod breaks;
mod context;
mod cursor;
mod dating;
mod output;
mod pc;
mod playback;
mod ranges;
mod returns;
mod targets;
mod walker;

use hwtrace_plugin_api::{Host, Request};

use crate::isa::Waypoints;
pub use armv7::Progress;
use blocks::Blocks;
use context::Residences;
pub use context::{Context, Security};
pub use cursor::{Atoms, Cursor, Drift, Track};
pub use output::Cause;
use output::Steps;
pub use pc::Pc;
pub use walker::Walker;

/// What one thread keeps from one unit to the next.
pub struct Workspace<'a> {
    host: Host<'a>,
    /// Blocks end in different places for each choice of waypoints.
    blocks: Vec<(Waypoints, Blocks<'a>)>,
    residences: Residences,
    steps: Steps,
    wants_time: bool,
    until: u64,
}

impl<'a> Workspace<'a> {
    pub fn new(request: &Request<'_>, host: Host<'a>) -> Self {
        Self {
            host,
            blocks: Vec::new(),
            residences: Residences::default(),
            steps: Steps::new(request.batch_len),
            wants_time: request.wants_time != 0,
            until: request.until,
        }
    }
}
