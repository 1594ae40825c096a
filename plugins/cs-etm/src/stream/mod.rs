//! One source's bytes, out of chunks and frames, cut at its sync points.

mod cache;
mod piece;
mod reel;
mod sync;
mod window;

pub use cache::Windows;
pub use piece::{Lane, Piece, Trail};
pub use reel::{Player, Reel};
pub use window::Grid;
