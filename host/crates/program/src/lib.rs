//! What ran: binaries, symbols and DWARF, and what each address held at each time.

pub mod code;
pub mod isa;
pub mod machine;
