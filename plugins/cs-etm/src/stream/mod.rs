//! One source's bytes, out of chunks and frames, cut at its sync points.

mod piece;
mod reel;
mod sync;
mod window;

pub use piece::{Lane, Piece, Trail};
pub use reel::{Player, Reel};
pub use window::{Grid, Windows};
