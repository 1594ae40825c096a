//! ETMv4 and its successor ETE.

mod address;
mod atoms;
mod decoder;
mod element;
mod fast_path;
mod lookahead;
mod packet;
mod parser;
mod speculation;
#[cfg(test)]
mod tests;
mod text;

pub use decoder::Etm4Decoder;
