//! A table of symbols, searched by address. Names are read and demangled when first asked for.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::OnceLock;

use hwtrace_capture::PAGE;
use rustc_hash::FxHashMap;

use super::bytes::Bytes;
use super::demangle::demangle;

/// How many earlier symbols are tried for an address that the nearest one does not cover.
const MAX_NESTED: usize = 16;

/// The symbols that a module needs from the kernel, and their addresses where they are known.
pub(crate) type Imports<'a> = FxHashMap<&'a [u8], Option<u64>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Symbol<'a> {
    /// Demangled, without a parameter list.
    pub name: &'a str,
    /// As the linker knows it.
    pub raw_name: &'a str,
    pub start: u64,
    /// Exclusive.
    pub end: u64,
    pub kind: SymbolKind,
}

impl Symbol<'_> {
    /// Whether it is the part of a function that the compiler moved away, expecting it to run seldom.
    pub fn is_cold_part(self) -> bool {
        self.raw_name.contains(".cold")
    }

    pub(crate) fn moved_by(self, bias: u64) -> Self {
        Self { start: self.start.wrapping_add(bias), end: self.end.wrapping_add(bias), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SymbolKind {
    Function,
    Object,
    /// A symbol with no type, as assembly code leaves them.
    Label,
    /// An entry of the procedure linkage table.
    Stub,
    /// A function with no symbol, which is named after its link address.
    Unnamed,
}

/// A symbol's ELF binding. Among aliases, later variants are preferred.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SymbolBinding {
    Weak,
    Local,
    Global,
}

/// A symbol whose name has not been read yet.
#[derive(Clone, Copy)]
pub(crate) struct RawSymbol {
    pub start: u64,
    pub end: u64,
    /// An offset in the table's names, which go on into its further names.
    pub name: usize,
    pub kind: SymbolKind,
    pub binding: SymbolBinding,
}

/// Trims `entries` so that none overlap. Where two do, the later one wins.
pub(crate) fn without_replaced(entries: Vec<RawSymbol>) -> Vec<RawSymbol> {
    // By their ends, which are in the same order as their starts since no two overlap.
    let mut kept = BTreeMap::<u64, RawSymbol>::new();
    for new in entries.into_iter().filter(|entry| entry.start < entry.end) {
        while let Some((_, &old)) =
            kept.range(new.start + 1..).next().filter(|(_, old)| old.start < new.end)
        {
            kept.remove(&old.end);
            let sides = [RawSymbol { end: new.start, ..old }, RawSymbol { start: new.end, ..old }];
            kept.extend(sides.into_iter().filter(|it| it.start < it.end).map(|it| (it.end, it)));
        }
        kept.insert(new.end, new);
    }
    kept.into_values().collect()
}

pub(crate) struct SymbolTable {
    entries: Vec<RawSymbol>,
    /// For each entry, the highest end of any up to it. This quickly rules out addresses that no
    /// symbol covers, which are most in a stripped binary.
    max_end: Vec<u64>,
    /// For each entry, its demangled name if that differs from the raw one.
    shown: Vec<OnceLock<Option<Box<str>>>>,
    names: Bytes,
    further_names: Bytes,
}

impl SymbolTable {
    /// A name ends at a NUL. As in perf, a symbol of no size reaches to the next one.
    pub fn new(mut entries: Vec<RawSymbol>, names: Bytes, further_names: Bytes) -> Self {
        entries.sort_by_key(|entry| entry.start);
        let mut next = entries.last().map_or(0, |last| {
            last.start.checked_next_multiple_of(PAGE).unwrap_or(u64::MAX).saturating_add(PAGE)
        });
        for entry in entries.iter_mut().rev() {
            if entry.end == entry.start {
                entry.end = next;
            }
            next = entry.start;
        }
        let shown = entries.iter().map(|_| OnceLock::new()).collect();
        let furthest = |max_end: &mut u64, entry: &RawSymbol| {
            *max_end = entry.end.max(*max_end);
            Some(*max_end)
        };
        let max_end = entries.iter().scan(0, furthest).collect();
        Self { entries, max_end, shown, names, further_names }
    }

    /// The innermost symbol that covers `address`.
    pub fn at(&self, address: u64) -> Option<Symbol<'_>> {
        Some(self.symbol(self.find(address)?.0))
    }

    /// The entry of that symbol, and all those that start where it does.
    fn find(&self, address: u64) -> Option<(usize, Range<usize>)> {
        let mut end = self.entries.partition_point(|entry| entry.start <= address);
        for _ in 0..MAX_NESTED {
            self.max_end[..end].last().filter(|&&max_end| address < max_end)?;
            let start = self.entries[end - 1].start;
            let first = end
                - self.entries[..end].iter().rev().take_while(|entry| entry.start == start).count();
            let better = |best, index| {
                if self.preference(index) > self.preference(best) { index } else { best }
            };
            let best = (first..end).reduce(better)?;
            if address < self.entries[best].end {
                return Some((best, first..end));
            }
            end = first;
        }
        None
    }

    /// Whether any symbol covers `address`, and how far it is to the start of the next.
    pub fn around(&self, address: u64) -> (bool, Option<u64>) {
        let next = self.entries.partition_point(|entry| entry.start <= address);
        let is_covered = self.max_end[..next].last().is_some_and(|&max_end| address < max_end);
        (is_covered, self.entries.get(next).map(|entry| entry.start - address))
    }

    /// Every symbol, aliases included, in order of address.
    pub fn iter(&self) -> impl Iterator<Item = Symbol<'_>> {
        (0..self.entries.len()).map(|index| self.symbol(index))
    }

    /// All the names of the function at `address`, if it is `shown` under one of them.
    pub fn aliases(&self, address: u64, shown: &str) -> Option<impl Iterator<Item = &str>> {
        let (_, same) = self.find(address).filter(|&(best, _)| self.symbol(best).name == shown)?;
        let functions = same.filter(|&it| self.entries[it].kind == SymbolKind::Function);
        Some(functions.map(|index| self.symbol(index).name))
    }

    /// The addresses of every symbol, in order of start.
    pub fn extents(&self) -> impl Iterator<Item = Range<u64>> {
        self.entries.iter().map(|entry| entry.start..entry.end)
    }

    /// The address of the symbol that the linker calls `name`. Demangles nothing.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        let named = |entry: &&RawSymbol| self.raw_name(entry) == name.as_bytes();
        self.entries.iter().find(named).map(|entry| entry.start)
    }

    /// Gives each of `imports` that this table exports its address, plus `bias`.
    pub fn resolve(&self, imports: &mut Imports<'_>, bias: u64) {
        for entry in self.entries.iter().filter(|entry| entry.binding != SymbolBinding::Local) {
            if let Some(address) = imports.get_mut(self.raw_name(entry)) {
                address.get_or_insert(entry.start.wrapping_add(bias));
            }
        }
    }

    /// Orders the aliases of one address the way perf chooses among them.
    fn preference(&self, index: usize) -> impl Ord {
        let Symbol { name, start, end, kind, .. } = self.symbol(index);
        let underscores = name.bytes().take_while(|&byte| byte == b'_').count();
        let binding = self.entries[index].binding;
        (end > start, kind != SymbolKind::Label, binding, Reverse(underscores), name.len())
    }

    fn symbol(&self, index: usize) -> Symbol<'_> {
        let entry = &self.entries[index];
        let raw = self.raw_name(entry);
        let shown = self.shown[index].get_or_init(|| display_name(raw, entry.kind)).as_deref();
        let raw_name = str::from_utf8(raw).ok().or(shown).unwrap_or_default();
        let name = shown.unwrap_or(raw_name);
        Symbol { name, raw_name, start: entry.start, end: entry.end, kind: entry.kind }
    }

    fn raw_name(&self, entry: &RawSymbol) -> &[u8] {
        let rest = match entry.name.checked_sub(self.names.len()) {
            Some(offset) => self.further_names.get(offset..).unwrap_or_default(),
            None => &self.names[entry.name..],
        };
        &rest[..memchr::memchr(0, rest).unwrap_or(rest.len())]
    }
}

fn display_name(raw: &[u8], kind: SymbolKind) -> Option<Box<str>> {
    let text = String::from_utf8_lossy(raw);
    let name = match text.strip_suffix("@plt").filter(|_| kind == SymbolKind::Stub) {
        Some(target) => Cow::Owned(format!("{}@plt", demangle(target))),
        None => demangle(&text),
    };
    (name.as_bytes() != raw).then(|| name.into())
}
