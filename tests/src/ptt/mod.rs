//! Encodes HiSilicon PTT entries, and the captures that hold them.
//!
//! ```
//! # use hwtrace_tests::{Case, ptt::*};
//! let read = Tlp::read(0x0100, 7, 0x4_0000_1000, 16).at(10);
//! let case = Case::new();
//! Format::Dw8.capture(&case, &[read, read.completion(0).at(90)]);
//! ```

mod format;
mod tlp;
mod traffic;

pub use format::Format;
pub use tlp::Tlp;
pub use traffic::{Traffic, TrafficTruth};
