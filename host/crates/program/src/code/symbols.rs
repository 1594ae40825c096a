//! A table of symbols, searched by address. Names are read and demangled when first asked for.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::OnceLock;

use super::Imports;
use super::bytes::Bytes;
use super::demangle::demangle;

const PAGE: u64 = 4096;
/// How many earlier symbols are tried for an address that the nearest one does not cover.
const MAX_NESTED: usize = 16;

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
}

/// From the least to the most preferred among aliases.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Binding {
    Weak,
    Local,
    Global,
}

/// A symbol whose name is still only a place in a file.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub start: u64,
    pub end: u64,
    /// An offset in the table's names, or in its stub names for a stub.
    pub name: usize,
    pub kind: SymbolKind,
    pub binding: Binding,
}

/// What is left of each of `entries` when each replaces whatever earlier ones it overlaps.
pub(super) fn without_replaced(entries: Vec<Entry>) -> Vec<Entry> {
    // By their ends, which are in the same order as their starts since no two overlap.
    let mut kept = BTreeMap::<u64, Entry>::new();
    for new in entries.into_iter().filter(|entry| entry.start < entry.end) {
        while let Some((_, &old)) =
            kept.range(new.start + 1..).next().filter(|(_, old)| old.start < new.end)
        {
            kept.remove(&old.end);
            let sides = [Entry { end: new.start, ..old }, Entry { start: new.end, ..old }];
            kept.extend(sides.into_iter().filter(|it| it.start < it.end).map(|it| (it.end, it)));
        }
        kept.insert(new.end, new);
    }
    kept.into_values().collect()
}

pub(super) struct SymbolTable {
    entries: Vec<Entry>,
    /// Beside each entry, the furthest end so far. Most of a stripped binary is beyond it.
    reach: Vec<u64>,
    /// Beside each entry, its name for display if that is not the raw one.
    shown: Vec<OnceLock<Option<Box<str>>>>,
    names: Bytes,
    stub_names: Bytes,
}

impl SymbolTable {
    /// A name ends at a NUL, a tab or the end of a line. As in perf, a symbol of no size reaches
    /// to the next one.
    pub fn new(mut entries: Vec<Entry>, names: Bytes, stub_names: Bytes) -> Self {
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
        let furthest = |reach: &mut u64, entry: &Entry| {
            *reach = entry.end.max(*reach);
            Some(*reach)
        };
        let reach = entries.iter().scan(0, furthest).collect();
        Self { entries, reach, shown, names, stub_names }
    }

    /// The innermost symbol that covers `address`.
    pub fn at(&self, address: u64) -> Option<Symbol<'_>> {
        let mut end = self.entries.partition_point(|entry| entry.start <= address);
        for _ in 0..MAX_NESTED {
            self.reach[..end].last().filter(|&&reach| address < reach)?;
            let start = self.entries[end - 1].start;
            let first = end
                - self.entries[..end].iter().rev().take_while(|entry| entry.start == start).count();
            let better =
                |best, index| if self.merit(index) > self.merit(best) { index } else { best };
            let best = (first..end).reduce(better)?;
            if address < self.entries[best].end {
                return Some(self.symbol(best));
            }
            end = first;
        }
        None
    }

    /// How far it is from `address` to the start of the next symbol.
    pub fn distance_to_next(&self, address: u64) -> Option<u64> {
        let next = self.entries.partition_point(|entry| entry.start <= address);
        Some(self.entries.get(next)?.start - address)
    }

    /// Every symbol, aliases included, in order of address.
    pub fn iter(&self) -> impl Iterator<Item = Symbol<'_>> {
        (0..self.entries.len()).map(|index| self.symbol(index))
    }

    /// The address of the symbol that the linker calls `name`. Demangles nothing.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        let named = |entry: &&Entry| self.raw_name(entry) == name.as_bytes();
        self.entries.iter().find(named).map(|entry| entry.start)
    }

    /// Gives each of `imports` that this table exports its address, plus `bias`.
    pub fn resolve(&self, imports: &mut Imports<'_>, bias: u64) {
        for entry in self.entries.iter().filter(|entry| entry.binding != Binding::Local) {
            if let Some(address) = imports.get_mut(self.raw_name(entry)) {
                address.get_or_insert(entry.start.wrapping_add(bias));
            }
        }
    }

    /// Orders the aliases of one address the way perf chooses among them.
    fn merit(&self, index: usize) -> impl Ord {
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

    fn raw_name(&self, entry: &Entry) -> &[u8] {
        let names = if entry.kind == SymbolKind::Stub { &self.stub_names } else { &self.names };
        let rest = names.get(entry.name..).unwrap_or_default();
        rest[..memchr::memchr3(0, b'\t', b'\n', rest).unwrap_or(rest.len())].trim_ascii_end()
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
