//! A plugin's instruction set, as the machine asks about it.

use hwtrace_capture::text::printable;
use hwtrace_plugin_api::{InstructionSetTable, Isa};
use hwtrace_program::isa::ForeignIsa;

use super::calls::PluginTask;

pub(crate) struct PluginIsa {
    pub table: &'static InstructionSetTable,
    pub task: PluginTask,
}

impl ForeignIsa for PluginIsa {
    fn isa(&self) -> Isa {
        self.table.isa()
    }

    fn sizes(&self, mut code: &[u8], limit: usize) -> Vec<u8> {
        let next = || self.table.size(code).inspect(|&size| code = &code[size.into()..]);
        self.task.call(|| std::iter::from_fn(next).take(limit).collect())
    }

    fn describe(&self, code: &[u8], address: u64) -> Option<(String, Option<u64>)> {
        let (text, target) = self.task.call(|| self.table.disassemble(code, address))?;
        Some((printable(&text.replace('\t', " ")).into_owned(), target))
    }
}
