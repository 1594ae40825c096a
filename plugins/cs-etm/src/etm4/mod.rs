//! ETMv4 and its successor ETE.

mod address;
mod atoms;
mod config;
mod decoder;
mod element;
mod hot;
mod lookahead;
mod packet;
mod parser;
mod speculation;
#[cfg(test)]
mod tests;
mod text;

pub use config::Config;
pub use decoder::Decoder;
