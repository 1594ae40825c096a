//! Instruction sets that only a plugin knows.

use hwtrace_plugin_api::Isa;

use super::disassembly::Instruction;

pub trait ForeignIsa: Send + Sync {
    fn isa(&self) -> Isa;

    /// The sizes of the first `limit` instructions of `code`, as far as they are valid and whole.
    fn sizes(&self, code: &[u8], limit: usize) -> Vec<u8>;

    /// The text of one instruction, and where it goes if it is a direct branch.
    fn describe(&self, code: &[u8], address: u64) -> Option<(String, Option<u64>)>;

    /// As [`disassemble`](super::disassemble).
    fn disassemble(&self, mut code: &[u8], mut next: u64, limit: usize) -> Vec<Instruction> {
        let sizes = self.sizes(code, limit);
        let instruction = |size: u8| {
            let bytes = code.split_off(..size.into()).unwrap_or_default();
            let address = next;
            next = next.wrapping_add(size.into());
            let (text, target) = self.describe(bytes, address).unwrap_or_else(|| {
                let bytes = Vec::from_iter(bytes.iter().map(|byte| format!("{byte:#04x}")));
                (format!(".byte {}", bytes.join(", ")), None)
            });
            let (mnemonic, operands) = text.split_once(' ').unwrap_or((&text, ""));
            let (mnemonic, operands) = (mnemonic.to_owned(), operands.trim_start().to_owned());
            Instruction { address, size, mnemonic, operands, target }
        };
        sizes.into_iter().map(instruction).collect()
    }
}
