//! Symbols from text files, at run-time addresses: kallsyms, and the maps that JIT compilers write.

use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use hwtrace_plugin_api::text_lines;

use super::elf::bytes::Bytes;
use super::elf::symbols::{RawSymbol, SymbolBinding, SymbolKind, SymbolTable, without_replaced};
use super::{CodeFinder, CodePaths, Imports, Symbol};

/// Reads one line, and gives its symbol and that symbol's name.
type LineReader = fn(&[u8]) -> Option<(RawSymbol, &[u8])>;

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
        let read_line: LineReader = |line| kallsyms_line(line).filter(|_| !line.ends_with(b"]"));
        Self { read_line, ..Self::kallsyms(finder, paths) }
    }

    /// The addresses of `names` in `kallsyms`, whatever their types, or `None` if it lists no address.
    /// A running kernel takes long to list all its symbols, so this reads only as far as it must.
    pub fn addresses_in<const N: usize>(
        paths: &CodePaths,
        kallsyms: &Path,
        names: [Option<&str>; N],
    ) -> io::Result<Option<[Option<u64>; N]>> {
        let mut found = None;
        for part in BufReader::new(paths.open(kallsyms)?).split(b'\n').map_while(Result::ok) {
            for (address, _, name) in text_lines(&part).filter_map(|it| kallsyms_fields(it.bytes)) {
                let found = found.get_or_insert([None; N]);
                let is_it = |it: &Option<&str>| it.is_some_and(|it| it.as_bytes() == name);
                if let Some(place) = names.iter().position(is_it) {
                    found[place].get_or_insert(address);
                }
            }
            if found
                .is_some_and(|found| found.map(|it| it.is_some()) == names.map(|it| it.is_some()))
            {
                break;
            }
        }
        Ok(found)
    }

    pub fn jit(finder: &Arc<CodeFinder>, paths: Vec<PathBuf>) -> Self {
        Self { read_line: jit_line, replaces: true, ..Self::kallsyms(finder, paths) }
    }

    /// Where it was looked for, if anything has needed it.
    pub fn searched_places(&self) -> &[PathBuf] {
        self.table.get().map_or(&[], |_| &self.paths)
    }

    /// Whether none of its paths can be read.
    pub fn is_missing(&self) -> bool {
        self.table().is_none()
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
        let symbols = text_lines(&text).filter(|line| (self.read_line)(line.bytes).is_some());
        let lines = Vec::from_iter(symbols.flat_map(|line| [line.bytes, b"\n"])).concat();
        Some(lines).filter(|lines| !lines.is_empty())
    }

    fn text(&self) -> Option<Bytes> {
        self.paths.iter().find_map(|path| self.finder.read(path).ok())
    }

    pub(crate) fn table(&self) -> Option<&SymbolTable> {
        let read = || {
            let (text, mut entries, mut names) = (self.text()?, Vec::new(), Vec::new());
            for (entry, name) in text_lines(&text).filter_map(|line| (self.read_line)(line.bytes)) {
                entries.push(RawSymbol { name: names.len(), ..entry });
                names.extend_from_slice(name);
                names.push(0);
            }
            let entries = if self.replaces { without_replaced(entries) } else { entries };
            Some(SymbolTable::new(entries, names.into(), Vec::new().into()))
        };
        self.table.get_or_init(read).as_ref()
    }
}

/// `ADDRESS TYPE NAME`, and then any module in brackets. Addresses that were hidden read as 0.
fn kallsyms_fields(line: &[u8]) -> Option<(u64, u8, &[u8])> {
    let (start, rest) = hex_field(line).filter(|&(address, _)| address != 0)?;
    let (&[letter], mut name) = field(rest)? else { return None };
    if name.ends_with(b"]") {
        name = field(name)?.0;
    }
    Some((start, letter, name))
}

fn kallsyms_line(line: &[u8]) -> Option<(RawSymbol, &[u8])> {
    let (start, letter, name) = kallsyms_fields(line)?;
    let kind = match letter.to_ascii_uppercase() {
        _ if name.starts_with(b"$") => return None,
        b'T' | b'W' => SymbolKind::Function,
        b'D' | b'B' => SymbolKind::Object,
        _ => return None,
    };
    let binding = match letter {
        b'W' => SymbolBinding::Weak,
        b'A'..=b'Z' => SymbolBinding::Global,
        _ => SymbolBinding::Local,
    };
    Some((RawSymbol { start, end: start, name: 0, kind, binding }, name))
}

/// `START SIZE NAME`. The name may have spaces.
fn jit_line(line: &[u8]) -> Option<(RawSymbol, &[u8])> {
    let (start, rest) = hex_field(line)?;
    let (size, name) = hex_field(rest).filter(|&(size, _)| size != 0)?;
    let (kind, binding) = (SymbolKind::Function, SymbolBinding::Global);
    Some((RawSymbol { start, end: start.saturating_add(size), name: 0, kind, binding }, name))
}

/// The number that `text` starts with, and what follows it.
fn hex_field(text: &[u8]) -> Option<(u64, &[u8])> {
    let (digits, rest) = field(text)?;
    let digits = str::from_utf8(digits).ok()?.trim_start_matches("0x");
    Some((u64::from_str_radix(digits, 16).ok()?, rest))
}

/// The first word of `text`, and what follows the spaces and tabs after it.
fn field(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let (word, rest) = text.split_at(memchr::memchr2(b' ', b'\t', text)?);
    Some((word, rest.trim_ascii_start()))
}
