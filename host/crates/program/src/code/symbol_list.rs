//! Symbols from text files, at run-time addresses: kallsyms, and the maps that JIT compilers write.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::elf::bytes::Bytes;
use super::elf::symbols::{RawSymbol, SymbolBinding, SymbolKind, SymbolTable, without_replaced};
use super::{CodeFinder, CodePaths, Imports, Symbol};

/// Reads one line. The entry's name is an offset in that line.
type LineReader = fn(&[u8]) -> Option<RawSymbol>;

/// A list that is read on first use, from the first of some paths that can be read.
pub(crate) struct SymbolList {
    finder: Arc<CodeFinder>,
    paths: Vec<PathBuf>,
    read_line: LineReader,
    /// Whether later lines replace earlier ones, as when a JIT reuses the memory of freed code.
    replaces: bool,
    table: OnceLock<Option<SymbolTable>>,
}

impl SymbolList {
    pub fn kallsyms(finder: &Arc<CodeFinder>, paths: Vec<PathBuf>) -> Self {
        let (finder, table) = (finder.clone(), OnceLock::new());
        Self { finder, paths, read_line: kallsyms_line, replaces: false, table }
    }

    /// A kallsyms with its module symbols left out, since they may be from another boot.
    pub fn kallsyms_without_modules(finder: &Arc<CodeFinder>, paths: Vec<PathBuf>) -> Self {
        let read_line = |line: &[u8]| kallsyms_line(line).filter(|_| !line.contains(&b'\t'));
        Self { read_line, ..Self::kallsyms(finder, paths) }
    }

    /// Whether `kallsyms` has the kernel's first symbol, `name`, at `address`. A running kernel
    /// takes long to list all its symbols, so this reads only as far as that one.
    pub fn starts_with(paths: &CodePaths, kallsyms: &Path, name: &str, address: u64) -> bool {
        let Ok(file) = paths.open(kallsyms) else { return false };
        let start = |line: Vec<u8>| {
            let entry = line.ends_with(name.as_bytes()).then(|| hex_field(&line))??;
            (entry.1.len() == name.len() + 2).then_some(entry.0)
        };
        BufReader::new(file).split(b'\n').map_while(Result::ok).find_map(start) == Some(address)
    }

    pub fn jit(finder: &Arc<CodeFinder>, paths: Vec<PathBuf>) -> Self {
        Self { read_line: jit_line, replaces: true, ..Self::kallsyms(finder, paths) }
    }

    /// Where it was looked for, if anything has needed it.
    pub fn searched_places(&self) -> &[PathBuf] {
        self.table.get().map_or(&[], |_| &self.paths)
    }

    pub fn at(&self, address: u64) -> Option<Symbol<'_>> {
        self.table()?.at(address)
    }

    pub fn distance_to_next(&self, address: u64) -> Option<u64> {
        self.table()?.around(address).1
    }

    pub fn address_of(&self, name: &str) -> Option<u64> {
        self.table()?.address_of(name)
    }

    pub fn resolve(&self, imports: &mut Imports<'_>) {
        if let Some(table) = self.table() {
            table.resolve(imports, 0);
        }
    }

    /// The lines of the list that name a symbol, if there are any. Other lines are left out of
    /// archives: a JIT's map is in /tmp, where anyone can put a link to a private file.
    pub(super) fn symbol_lines(&self) -> Option<Vec<u8>> {
        let text = self.text()?;
        let symbols = lines(&text).filter(|line| (self.read_line)(line).is_some());
        Some(symbols.collect::<Vec<_>>().concat()).filter(|lines| !lines.is_empty())
    }

    fn text(&self) -> Option<Bytes> {
        self.paths.iter().find_map(|path| self.finder.read(path).ok())
    }

    fn table(&self) -> Option<&SymbolTable> {
        let read = || {
            let text = self.text()?;
            let mut entries = Vec::new();
            let mut offset = 0;
            for line in lines(&text) {
                let entry = (self.read_line)(line);
                entries.extend(entry.map(|entry| RawSymbol { name: offset + entry.name, ..entry }));
                offset += line.len();
            }
            let entries = if self.replaces { without_replaced(entries) } else { entries };
            Some(SymbolTable::new(entries, text, Vec::new().into()))
        };
        self.table.get_or_init(read).as_ref()
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

/// `ADDRESS TYPE NAME`, and a tab before the module. Addresses that were hidden read as 0.
fn kallsyms_line(line: &[u8]) -> Option<RawSymbol> {
    let (start, rest) = hex_field(line).filter(|&(address, _)| address != 0)?;
    let &[letter, b' ', first, ..] = rest else { return None };
    let kind = match letter.to_ascii_uppercase() {
        _ if first == b'$' => return None,
        b'T' | b'W' => SymbolKind::Function,
        b'D' | b'B' => SymbolKind::Object,
        _ => return None,
    };
    let binding = match letter {
        b'W' => SymbolBinding::Weak,
        b'A'..=b'Z' => SymbolBinding::Global,
        _ => SymbolBinding::Local,
    };
    Some(RawSymbol { start, end: start, name: line.len() - rest.len() + 2, kind, binding })
}

/// `START SIZE NAME`.
fn jit_line(line: &[u8]) -> Option<RawSymbol> {
    let (start, rest) = hex_field(line)?;
    let (size, name) = hex_field(rest).filter(|&(size, _)| size != 0)?;
    Some(RawSymbol {
        start,
        end: start.saturating_add(size),
        name: line.len() - name.len(),
        kind: SymbolKind::Function,
        binding: SymbolBinding::Global,
    })
}

/// The number that `text` starts with, and what follows the space after it.
fn hex_field(text: &[u8]) -> Option<(u64, &[u8])> {
    let space = memchr::memchr(b' ', text)?;
    let digits = str::from_utf8(&text[..space]).ok()?.trim_start_matches("0x");
    Some((u64::from_str_radix(digits, 16).ok()?, &text[space + 1..]))
}
