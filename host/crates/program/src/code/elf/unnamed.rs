//! Splits the code that no symbol covers into functions, each named after its link address.
//!
//! Only the file decides where they start. So a name is the same in every capture of a build,
//! whichever parts of it ran.

use std::ops::Range;
use std::sync::OnceLock;

use object::{Object, ObjectSection, SectionKind};

use super::source_name::UNNAMED;
use crate::code::{ObjectFile, Symbol, SymbolKind};
use crate::isa;

/// Sorted and disjoint.
pub(crate) struct UnnamedFunctions(Vec<UnnamedCode>);

struct UnnamedCode {
    addresses: Range<u64>,
    /// Whether an unwind table lists it as one function. Other code has to be read to split it,
    /// and most of that is padding which never runs.
    is_one_function: bool,
    functions: OnceLock<Box<Functions>>,
}

/// The start and the name of each function. One ends where the next starts.
type Functions = [(u64, Box<str>)];

impl UnnamedFunctions {
    /// `named` is the code that has symbols, in order of start.
    pub fn new(file: &ObjectFile, named: impl Iterator<Item = Range<u64>>) -> Self {
        let (mut unwound, mut all) = (file.unwound_functions().into_iter().peekable(), Vec::new());
        let mut add = |addresses: Range<u64>, is_one_function| {
            if !addresses.is_empty() {
                all.push(UnnamedCode { addresses, is_one_function, functions: OnceLock::new() });
            }
        };
        for Range { mut start, end } in without(code_of(file), named) {
            while let Some(function) = unwound.next_if(|function| function.start < end) {
                if function.start >= start && !function.is_empty() {
                    add(start..function.start, false);
                    start = function.end.min(end);
                    add(function.start..start, true);
                }
            }
            add(start..end, false);
        }
        Self(all)
    }

    pub fn at(&self, file: &ObjectFile, address: u64) -> Option<Symbol<'_>> {
        let code = self.from(address).first().filter(|it| it.addresses.contains(&address))?;
        let (started, later) = code.split_at(file, address);
        let (start, name) = started.last()?;
        let end = later.first().map_or(code.addresses.end, |&(next, _)| next);
        Some(Symbol { name, raw_name: name, start: *start, end, kind: SymbolKind::Unnamed })
    }

    /// How far past `address` another function may start.
    pub fn distance_to_next(&self, file: &ObjectFile, address: u64) -> Option<u64> {
        let code = self.from(address).first()?;
        let next = match code.addresses.contains(&address) {
            true => code.split_at(file, address).1.first().map_or(code.addresses.end, |it| it.0),
            false => code.addresses.start,
        };
        Some(next - address)
    }

    pub fn in_use(&self) -> usize {
        self.0.iter().filter(|code| code.functions.get().is_some()).count()
    }

    fn from(&self, address: u64) -> &[UnnamedCode] {
        &self.0[self.0.partition_point(|code| code.addresses.end <= address)..]
    }
}

impl UnnamedCode {
    /// The functions that start at or below `address`, and the others.
    fn split_at(&self, file: &ObjectFile, address: u64) -> (&Functions, &Functions) {
        let functions = self.functions.get_or_init(|| {
            let Range { start, end } = self.addresses;
            let code = file.bytes_at(start).unwrap_or_default();
            let code = &code[..(end - start).min(code.len() as u64) as usize];
            let offsets = match self.is_one_function {
                true => vec![0],
                false => isa::function_starts(file.architecture(), code),
            };
            let named = |address: u64| (address, format!("{UNNAMED}{address:x}").into());
            offsets.into_iter().map(|offset| named(start + offset)).collect()
        });
        functions.split_at(functions.partition_point(|&(start, _)| start <= address))
    }
}

/// The sections of code in order of start, or the segments of a file that has lost its sections.
fn code_of(file: &ObjectFile) -> Vec<Range<u64>> {
    let range = |start: u64, size| start..start.saturating_add(size);
    let mut code: Vec<_> = match file.elf().filter(|elf| elf.sections().next().is_some()) {
        Some(elf) => {
            let text = elf.sections().filter(|section| section.kind() == SectionKind::Text);
            text.map(|section| range(section.address(), section.size())).collect()
        }
        None => {
            let text = file.segments().iter().filter(|segment| segment.executable);
            text.map(|segment| range(segment.address, segment.file_size)).collect()
        }
    };
    code.sort_by_key(|addresses| addresses.start);
    code
}

/// The parts of `ranges` outside all of `holes`, disjoint and in order. Both are in order of start.
fn without(ranges: Vec<Range<u64>>, holes: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let (mut holes, mut parts, mut done) = (holes.peekable(), Vec::new(), 0);
    for Range { start, end } in ranges {
        done = start.max(done);
        while let Some(hole) = holes.next_if(|hole| hole.start < end) {
            parts.extend(Some(done..hole.start).filter(|part| !part.is_empty()));
            done = hole.end.max(hole.start).max(done);
        }
        parts.extend(Some(done..end).filter(|part| !part.is_empty()));
        done = end.max(done);
    }
    parts
}
