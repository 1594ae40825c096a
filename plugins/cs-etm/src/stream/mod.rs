//! Extracts one source's bytes from chunks and frames, and splits them at its A-sync packets.
//!
//! - A *window* is a fixed-size part of a trace buffer. A work unit is one source in one window.
//! - A *stream* is all the bytes of one source in a buffer.
//! - A *segment* is a part of a stream with no loss in it. It ends with its chunk, or at a barrier.
//! - A *fragment* is the part of a segment that lies in one window.

mod cache;
mod fragment;
mod reader;
mod sync;
mod window;

pub use cache::WindowCache;
pub use fragment::{Fragment, OffsetMap, SourceStream};
pub use reader::{PacketSink, REFILL_BYTES, StreamReader};
pub use sync::SyncFinder;
pub use window::Windowing;
