//! ETMv3 and PTM, the trace protocols of Armv7.
//!
//! They share most packets. ETMv3 has an atom for every instruction, and PTM for every waypoint.

mod decoder;
mod etm3;
mod fields;
mod packet;
mod parser;
mod ptm;

pub use decoder::Armv7Decoder;
