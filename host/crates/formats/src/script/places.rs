//! Addresses as text: symbols, binaries, source lines and instructions.

use std::path::Path;

use hwtrace_analysis::itrace::Location;
use hwtrace_capture::text::printable;
use hwtrace_engine::UNKNOWN;
use hwtrace_plugin_api::{Isa, Mode};
use hwtrace_program::code::inlining;
use hwtrace_program::isa::{Instruction, disassemble};
use hwtrace_program::machine::{Machine, Mapping};

use super::fields::Fields;
use super::options::ScriptOptions;
use crate::encode::Encode;

/// The same for all locations that read the same, so that threads can share their text.
pub type PlaceId = (u64, u64);

pub struct Places<'a> {
    machine: &'a Machine,
    demangles: bool,
    full_source_path: bool,
    /// For each context, the first part of a [`PlaceId`]; 0 until it is known.
    views: Vec<u64>,
}

impl<'a> Places<'a> {
    pub fn new(machine: &'a Machine, options: &ScriptOptions) -> Self {
        let ScriptOptions { no_demangle, full_source_path, .. } = *options;
        Self { machine, demangles: !no_demangle, full_source_path, views: Vec::new() }
    }

    #[inline]
    pub fn id(&mut self, place: Location) -> PlaceId {
        match self.views.get(place.context.0 as usize) {
            Some(&view) if view != 0 => (view, place.address),
            _ => (self.learn_view(place), place.address),
        }
    }

    #[cold]
    fn learn_view(&mut self, Location { context, .. }: Location) -> u64 {
        let index = context.0 as usize;
        self.views.resize(self.views.len().max(index + 1), 0);
        // The kernel's space is one for all processes, but its call chains reach into theirs.
        self.views[index] = match self.machine.context(context).filter(|it| it.mode == Mode::USER) {
            Some(user) => 1 << 32 | u64::from(user.space),
            None => 2 << 32 | u64::from(context.0),
        };
        self.views[index]
    }

    fn mapping(&self, place: Location) -> Option<&'a Mapping> {
        self.machine.mapping_at(place.context, place.address).filter(|_| place.address != 0)
    }

    /// The name of the symbol at a place, and the place's offset in it.
    pub fn symbol(&self, place: Location) -> Option<(&'a str, u64)> {
        let symbol = self.mapping(place)?.symbol(place.address)?;
        let name = if self.demangles { symbol.name } else { symbol.raw_name };
        Some((name, place.address.wrapping_sub(symbol.start)))
    }

    pub fn write_symbol(&self, out: &mut Vec<u8>, place: Location, with_offset: bool) {
        let Some((name, offset)) = self.symbol(place) else { return out.text(UNKNOWN) };
        out.text(&printable(name));
        if with_offset {
            out.text("+0x");
            out.hex(offset);
        }
    }

    pub fn write_dso_name(&self, out: &mut Vec<u8>, place: Location) {
        match self.mapping(place) {
            // The kernel's own path also names the symbol that it starts at.
            Some(mapping) if mapping.path.is_absolute() => {
                out.text(&printable(&mapping.path.to_string_lossy()));
            }
            Some(mapping) => out.text(&printable(&mapping.name)),
            None => out.text(UNKNOWN),
        }
    }

    pub fn write_dso(&self, out: &mut Vec<u8>, fields: Fields, place: Location) {
        if fields.has(Fields::DSO) {
            out.text(" (");
            self.write_dso_name(out, place);
            if let Some(offset) = self.file_offset(place).filter(|_| fields.has(Fields::DSOFF)) {
                out.text("+0x");
                out.hex(offset);
            }
            out.push(b')');
        }
    }

    pub fn file_offset(&self, place: Location) -> Option<u64> {
        let mapping = self.mapping(place).filter(|mapping| mapping.path.is_absolute())?;
        Some(mapping.file_offset(place.address))
    }

    /// The address in its column, with its symbol and binary.
    pub fn write(&self, out: &mut Vec<u8>, fields: Fields, place: Location) {
        out.right_aligned(16, |out| out.hex(place.address));
        if fields.has(Fields::SYM) {
            out.push(b' ');
            self.write_symbol(out, place, fields.has(Fields::SYMOFF));
        }
        self.write_dso(out, fields, place);
    }

    pub fn write_source_line(&self, out: &mut Vec<u8>, fields: Fields, place: Location) {
        let Some(mapping) = self.mapping(place).filter(|_| fields.has(Fields::SRCLINE)) else {
            return;
        };
        let frames = mapping.frames(place.address);
        // A line on its own stays as perf prints it, for the scripts that read it.
        let calls = inlining(&frames).filter(|_| fields.has(Fields::DISASM));
        let innermost = frames.into_iter().next();
        let line = match innermost.and_then(|frame| Some((frame.file?, frame.line))) {
            Some((file, line)) => {
                let name = Path::new(&file).file_name().filter(|_| !self.full_source_path);
                format!(
                    "{}:{line}",
                    name.map_or(file.as_str().into(), |name| name.to_string_lossy())
                )
            }
            None => {
                let address = mapping.link_address(place.address);
                format!(
                    "{}[{:x}]",
                    mapping.name,
                    address.unwrap_or(mapping.file_offset(place.address))
                )
            }
        };
        out.text("\n  ");
        out.text(&printable(&line));
        if let Some(calls) = calls {
            out.text(&format!(" [{}]", printable(&calls)));
        }
    }

    pub fn write_instruction(&self, out: &mut Vec<u8>, fields: Fields, place: Location, isa: Isa) {
        if !fields.has(Fields::INSTRUCTION) {
            return;
        }
        let (instruction, bytes) = self.instruction(place, isa).unzip();
        if fields.has(Fields::INSNLEN) {
            out.text(" ilen: ");
            out.decimal(bytes.map_or(0, <[u8]>::len));
        }
        if let Some(bytes) = bytes.filter(|_| fields.has(Fields::INSN)) {
            out.text(" insn:");
            for &byte in bytes {
                out.push(b' ');
                out.hex_padded(byte.into(), 2);
            }
        }
        if let Some(instruction) = instruction.filter(|_| fields.has(Fields::DISASM)) {
            out.text(&format!("\t\t{instruction}"));
        }
    }

    fn instruction(&self, place: Location, isa: Isa) -> Option<(Instruction, &'a [u8])> {
        let isa = if isa == Isa::OTHER { self.mapping(place)?.only_isa()? } else { isa };
        let region = self.machine.region(place.context, place.address);
        let code = region.code.as_slice().get((place.address - region.start) as usize..)?;
        let instruction = disassemble(isa, code, place.address, 1).pop()?;
        let bytes = &code[..instruction.size.into()];
        Some((instruction, bytes))
    }
}
