//! A function's instructions, each with its source and its measures.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use hwtrace_engine::access_by;
use hwtrace_plugin_api::Isa;
use hwtrace_program::code::{DataAccess, SourceFrame, SourcePaths, SourceSearch};
use hwtrace_program::isa::{Instruction, MAX_INSTRUCTION_SIZE, a64};
use hwtrace_program::machine::{Machine, Mapping};
use rustc_hash::FxHashMap;

use super::functions::{AnnotatedFunction, FunctionProfile, InstructionCounts};

/// Source lines are cut off after this many bytes.
const MAX_LINE: usize = 200;

/// Opens each source file once.
pub struct SourceFiles {
    paths: SourcePaths,
    files: FxHashMap<(u32, String), SourceSearch>,
}

impl SourceFiles {
    pub fn new(paths: SourcePaths) -> Self {
        Self { paths, files: FxHashMap::default() }
    }

    /// Finds the source file that the debug information at `address` calls `name`.
    fn find(&mut self, mapping: &Mapping, address: u64, name: &str) -> &SourceSearch {
        let find =
            || self.paths.find(mapping.image().ok().zip(mapping.link_address(address)), name);
        self.files.entry((mapping.id, name.to_owned())).or_insert_with(find)
    }

    pub fn into_searched_places(self) -> impl Iterator<Item = PathBuf> {
        self.files.into_values().flat_map(|source| source.searched)
    }
}

pub struct Listing<'p> {
    pub profile: &'p FunctionProfile<'p>,
    pub function: &'p AnnotatedFunction<'p>,
    pub lines: Vec<ListingLine<'p>>,
    /// Messages about missing binaries or sources, and how to supply them.
    pub notes: Vec<String>,
}

pub struct ListingLine<'p> {
    pub offset: u64,
    /// The link-time address, as objdump shows it, which is the same in every process.
    pub address: u64,
    /// Empty if there is no code.
    pub instruction: String,
    /// Where a direct branch goes.
    pub target: Option<BranchTarget>,
    /// What it touches, if it is a load or a store.
    pub access: Option<DataAccess<'p>>,
    /// The innermost first.
    pub frames: Vec<SourceFrame>,
    /// The text of the innermost frame's line.
    pub source: Option<String>,
    /// `None` if the instruction does not appear in the trace.
    pub site: Option<&'p InstructionCounts>,
}

/// A place in a function of the same binary. It is shown as `name+0x14`.
#[derive(Clone, Debug)]
pub struct BranchTarget {
    pub symbol: String,
    pub offset: u64,
}

impl fmt::Display for BranchTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.offset {
            0 => write!(f, "{}", self.symbol),
            offset => write!(f, "{}+{offset:#x}", self.symbol),
        }
    }
}

impl<'p> Listing<'p> {
    pub fn new(
        machine: &Machine,
        profile: &'p FunctionProfile<'p>,
        function: &'p AnnotatedFunction<'p>,
        sources: &mut SourceFiles,
    ) -> Self {
        let AnnotatedFunction { mapping, symbol, sites, .. } = function;
        let bias = mapping.bias().unwrap_or(0);
        let missing = mapping.image().err().filter(|_| !mapping.is_jitted());
        let mut notes =
            Vec::from_iter(missing.map(|missing| format!("{}: {missing}", mapping.name)));
        let line = |(offset, instruction): (u64, Option<Instruction>)| {
            let address = symbol.start.wrapping_add(offset);
            let frames = mapping.frames(address);
            let source = frames.first().and_then(|frame| {
                let source = sources.find(mapping, address, frame.file.as_deref()?);
                notes.extend(source.note.as_ref().filter(|note| !notes.contains(note)).cloned());
                let text = source.file.as_ref()?.line(frame.line)?;
                let (shown, rest) = text.split_at(text.len().min(MAX_LINE));
                let more = if rest.is_empty() { "" } else { "..." };
                Some(String::from_utf8_lossy(shown).replace('\t', " ") + more)
            });
            let target = instruction.as_ref().and_then(|instruction| instruction.target);
            let is_access = mapping.a64_word_at(address).and_then(a64::element_size).is_some();
            ListingLine {
                access: is_access.then(|| access_by(mapping, address)),
                offset,
                address: address.wrapping_sub(bias),
                instruction: instruction.map(|it| it.to_string()).unwrap_or_default(),
                target: target.and_then(|target| target_at(mapping, target.wrapping_add(bias))),
                frames,
                source,
                site: sites.get(&offset),
            }
        };
        let lines = instructions(machine, function, bias).into_iter().map(line).collect();
        notes.extend_from_slice(&profile.legend);
        Self { profile, function, lines, notes }
    }
}

/// Disassembles a function, by offset. Every traced instruction gets an entry, even if a linear
/// sweep from the start would miss it, as it can after data among Thumb instructions.
fn instructions(
    machine: &Machine,
    function: &AnnotatedFunction<'_>,
    bias: u64,
) -> BTreeMap<u64, Option<Instruction>> {
    let AnnotatedFunction { mapping, symbol, sites, .. } = function;
    let read = |isa: Option<Isa>, offset: u64, len: u64| {
        let address = symbol.start.wrapping_add(offset);
        let (code, isa) = (mapping.code_at(address)?, isa.unwrap_or(Isa::OTHER));
        let code = &code[..code.len().min(len as usize)];
        Some(machine.disassemble(
            (Some(mapping), isa),
            code,
            address.wrapping_sub(bias),
            usize::MAX,
        ))
    };
    let first_isa = sites.values().next().and_then(|site| site.isa);
    let len = symbol.end.wrapping_sub(symbol.start);
    let mut all = BTreeMap::new();
    for instruction in read(first_isa, 0, len).unwrap_or_default() {
        let offset = instruction.address.wrapping_add(bias).wrapping_sub(symbol.start);
        let hides_a_site =
            sites.range(offset + 1..offset + u64::from(instruction.size)).count() > 0;
        if !hides_a_site && sites.get(&offset).is_none_or(|site| site.isa == first_isa) {
            all.insert(offset, Some(instruction));
        }
    }
    for (&offset, site) in sites {
        all.entry(offset)
            .or_insert_with(|| read(site.isa, offset, MAX_INSTRUCTION_SIZE)?.into_iter().next());
    }
    all
}

fn target_at(mapping: &Mapping, address: u64) -> Option<BranchTarget> {
    let symbol = mapping.symbol(address)?;
    Some(BranchTarget {
        symbol: symbol.name.to_owned(),
        offset: address.wrapping_sub(symbol.start),
    })
}
