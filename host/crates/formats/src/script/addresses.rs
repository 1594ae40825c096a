//! Addresses as text: symbols, binaries, source lines and instructions.

use std::path::Path;

use hwtrace_analysis::itrace::ContextAddress;
use hwtrace_capture::text::printable;
use hwtrace_engine::UNKNOWN;
use hwtrace_plugin_api::{Isa, Mode};
use hwtrace_program::code::inlining;
use hwtrace_program::isa::Instruction;
use hwtrace_program::machine::{Machine, Mapping};

use super::fields::ScriptFields;
use super::options::ScriptOptions;
use crate::encode::{Encode, hex_column};

/// A cache key that is equal for addresses that print the same, so that the threads of a process
/// share cached text.
pub type AddressKey = (u64, u64);

#[derive(Clone)]
pub struct AddressWriter<'a> {
    machine: &'a Machine,
    demangles: bool,
    full_source_path: bool,
}

impl<'a> AddressWriter<'a> {
    pub fn new(machine: &'a Machine, options: &ScriptOptions) -> Self {
        let ScriptOptions { no_demangle, full_source_path, .. } = *options;
        Self { machine, demangles: !no_demangle, full_source_path }
    }

    #[inline]
    pub fn key(&self, ContextAddress { context, address }: ContextAddress) -> AddressKey {
        // Kernel contexts share an address space, but not a key: their call chains reach into
        // different processes.
        match self.machine.context(context).filter(|it| it.mode == Mode::USER) {
            Some(user) => (1 << 32 | u64::from(user.space), address),
            None => (u64::from(context.0), address),
        }
    }

    fn mapping(&self, at: ContextAddress) -> Option<&'a Mapping> {
        self.machine.mapping_at(at.context, at.address).filter(|_| at.address != 0)
    }

    /// The name of the symbol at an address, and the offset into it.
    pub fn symbol(&self, at: ContextAddress) -> Option<(&'a str, u64)> {
        let symbol = self.mapping(at)?.symbol(at.address)?;
        let name = if self.demangles { symbol.name } else { symbol.raw_name };
        Some((name, at.address.wrapping_sub(symbol.start)))
    }

    pub fn write_symbol(&self, out: &mut Vec<u8>, at: ContextAddress, with_offset: bool) {
        let Some((name, offset)) = self.symbol(at) else { return out.text(UNKNOWN) };
        out.text(&printable(name));
        if with_offset {
            out.text("+0x");
            out.hex(offset);
        }
    }

    pub fn write_dso_name(&self, out: &mut Vec<u8>, at: ContextAddress) {
        match self.mapping(at) {
            // The kernel's recorded path ends in a symbol, as in `[kernel.kallsyms]_text`, so it
            // gets its name instead.
            Some(mapping) if mapping.path.is_absolute() => {
                out.text(&printable(&mapping.path.to_string_lossy()));
            }
            Some(mapping) => out.text(&printable(&mapping.name)),
            None => out.text(UNKNOWN),
        }
    }

    pub fn write_dso(&self, out: &mut Vec<u8>, fields: ScriptFields, at: ContextAddress) {
        if fields.has(ScriptFields::DSO) {
            out.text(" (");
            self.write_dso_name(out, at);
            if let Some(offset) = self.file_offset(at).filter(|_| fields.has(ScriptFields::DSOFF)) {
                out.text("+0x");
                out.hex(offset);
            }
            out.push(b')');
        }
    }

    pub fn file_offset(&self, at: ContextAddress) -> Option<u64> {
        let mapping = self.mapping(at).filter(|mapping| mapping.path.is_absolute())?;
        Some(mapping.file_offset(at.address))
    }

    /// The address in its column, with its symbol and binary.
    pub fn write(&self, out: &mut Vec<u8>, fields: ScriptFields, at: ContextAddress) {
        out.extend_from_slice(&hex_column(at.address));
        if fields.has(ScriptFields::SYM) {
            out.push(b' ');
            self.write_symbol(out, at, fields.has(ScriptFields::SYMOFF));
        }
        self.write_dso(out, fields, at);
    }

    pub fn write_source_line(&self, out: &mut Vec<u8>, fields: ScriptFields, at: ContextAddress) {
        let Some(mapping) = self.mapping(at).filter(|_| fields.has(ScriptFields::SRCLINE)) else {
            return;
        };
        // Inlined callers are shown only with `disasm`, so that scripts which parse perf's
        // `srcline` keep working.
        let calls = fields
            .has(ScriptFields::DISASM)
            .then(|| inlining(&mapping.frames(at.address)))
            .flatten();
        let line = match mapping.source_row(at.address).and_then(|it| Some((it.file?, it.line))) {
            Some((file, line)) => {
                let name = Path::new(file).file_name().filter(|_| !self.full_source_path);
                format!("{}:{line}", name.map_or(file.into(), |name| name.to_string_lossy()))
            }
            None => {
                let address = mapping.link_address(at.address);
                format!(
                    "{}[{:x}]",
                    mapping.name,
                    address.unwrap_or(mapping.file_offset(at.address))
                )
            }
        };
        out.text("\n  ");
        out.text(&printable(&line));
        if let Some(calls) = calls {
            out.text(&format!(" [{}]", printable(&calls)));
        }
    }

    pub fn write_instruction(
        &self,
        out: &mut Vec<u8>,
        fields: ScriptFields,
        at: ContextAddress,
        isa: Isa,
    ) {
        let (instruction, bytes) = self.instruction(at, isa).unzip();
        if fields.has(ScriptFields::INSNLEN) {
            out.text(" ilen: ");
            out.decimal(bytes.map_or(0, <[u8]>::len));
        }
        if let Some(bytes) = bytes.filter(|_| fields.has(ScriptFields::INSN)) {
            out.text(" insn:");
            for &byte in bytes {
                out.push(b' ');
                out.hex_padded(byte.into(), 2);
            }
        }
        if let Some(instruction) = instruction.filter(|_| fields.has(ScriptFields::DISASM)) {
            out.text(&format!("\t\t{instruction}"));
        }
    }

    fn instruction(&self, at: ContextAddress, isa: Isa) -> Option<(Instruction, &'a [u8])> {
        let region = self.machine.region(at.context, at.address);
        let code = region.code.as_slice().get((at.address - region.start) as usize..)?;
        let instruction =
            self.machine.disassemble((self.mapping(at), isa), code, at.address, 1).pop()?;
        let bytes = &code[..instruction.size.into()];
        Some((instruction, bytes))
    }
}
