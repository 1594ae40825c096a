//! The programs that ran: their bytes, symbols and source lines.

mod build_id;

pub use build_id::BuildId;
