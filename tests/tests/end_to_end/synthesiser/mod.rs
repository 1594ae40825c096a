//! The captures that these tests make are what perf and the hardware would make.

mod demo;
mod packet_encoder;
mod perf_writer;
