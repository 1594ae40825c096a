//! One unit's line table.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use super::range_index::RangeIndex;
use super::units::DwarfUnit;

#[derive(Clone, Copy)]
pub(super) struct LineRow<D = ()> {
    pub file: u32,
    /// 0 for code that has no line of its own.
    pub line: u32,
    pub discriminator: D,
}

/// Only compilers' profiles need discriminators, so other tables save their space.
pub(super) struct LineTable<D = ()> {
    /// A name can take system calls to find, and most files have no code that ran.
    files: Vec<Option<(PathBuf, OnceLock<String>)>>,
    pub rows: RangeIndex<LineRow<D>>,
}

impl<D: Copy> LineTable<D> {
    /// Leaves out the sequences that start below `lowest`. A damaged table is read as far as the
    /// damage.
    pub fn read(unit: Option<DwarfUnit<'_, '_>>, lowest: u64, keep: impl Fn(u64) -> D) -> Self {
        let (mut files, mut rows) = (Vec::new(), Vec::new());
        if let Some((unit, program)) = unit.and_then(|it| Some((it, it.line_program.clone()?))) {
            let name = |index| Some((file_path(unit, index)?, OnceLock::new()));
            files.extend((0..=program.header().file_names().len() as u64).map(name));
            // The last row of the sequence with its address, and whether the sequence is kept.
            let mut open: Option<(u64, LineRow<D>, bool)> = None;
            let mut program = program.rows();
            while let Ok(Some((_, next))) = program.next_row() {
                let address = next.address();
                if let Some((start, row, true)) = open.filter(|&(start, ..)| start < address) {
                    rows.push((start..address, row));
                }
                let row = LineRow {
                    file: next.file_index().try_into().unwrap_or(u32::MAX),
                    line: next.line().and_then(|line| line.get().try_into().ok()).unwrap_or(0),
                    discriminator: keep(next.discriminator()),
                };
                let is_kept = open.map_or(address >= lowest, |(.., is_kept)| is_kept);
                open = (!next.end_sequence()).then_some((address, row, is_kept));
            }
        }
        Self { files, rows: RangeIndex::new(rows) }
    }

    pub fn file(&self, index: u64) -> Option<&str> {
        let (path, name) = self.files.get(index as usize)?.as_ref()?;
        Some(name.get_or_init(|| shown(path)))
    }
}

/// The path of a file in a unit's line table.
pub(super) fn file_path(unit: DwarfUnit<'_, '_>, index: u64) -> Option<PathBuf> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    // Directory 0 is the compilation directory, which is added below.
    let folder = file.directory(header).filter(|_| file.directory_index() != 0);
    let folder = folder.and_then(|folder| unit.attr_string(folder).ok());
    let parts = [unit.comp_dir, folder, Some(unit.attr_string(file.path_name()).ok()?)];
    let path = parts.iter().flatten().fold(Vec::new(), |path, part| joined(path, part.slice()));
    Some(OsString::from_vec(path).into())
}

/// Without `.` and `..`, so that a header has one name whichever folder includes it.
pub(super) fn shortened(path: &Path) -> PathBuf {
    let mut short = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir && short.file_name().is_some() {
            short.pop();
        } else {
            short.push(component);
        }
    }
    // Through a symbolic link, `..` leads elsewhere. A relative path is not relative to our folder.
    match path.is_absolute().then(|| path.canonicalize()) {
        Some(Ok(real)) if short.canonicalize().ok().as_ref() != Some(&real) => real,
        _ => short,
    }
}

/// What a file is called in results. A path with no `..` stays as the compiler wrote it.
fn shown(path: &Path) -> String {
    let goes_up = path.components().any(|it| it == Component::ParentDir);
    if goes_up { shortened(path) } else { path.to_owned() }.to_string_lossy().into_owned()
}

/// As [`Path::join`], but also for the paths of a build on Windows.
fn joined(mut path: Vec<u8>, part: &[u8]) -> Vec<u8> {
    let root = |path: &[u8]| match *path {
        [root @ (b'/' | b'\\'), ..] | [_, b':', root @ (b'/' | b'\\'), ..] => Some(root),
        _ => None,
    };
    let separator = root(&path).unwrap_or(b'/');
    if root(part).is_some() {
        path.clear();
    }
    path.extend(path.last().is_some_and(|&last| last != separator).then_some(separator));
    path.extend(part);
    path
}

/// What a line table reveals about the text of one source file, to check a copy of it against.
#[derive(Default)]
pub(crate) struct CompiledFile {
    pub path: PathBuf,
    pub md5: Option<[u8; 16]>,
    /// The lines and columns that code came from. Both count from 1, and a column may be 0 for none.
    pub positions: BTreeSet<(u64, u64)>,
}

impl CompiledFile {
    pub(super) fn read(unit: DwarfUnit<'_, '_>, name: &str) -> Option<Self> {
        let program = unit.line_program.clone()?;
        let (header, mut file, mut indexes) = (program.header(), Self::default(), Vec::new());
        // Files count from 0 in DWARF 5, which can list one twice, and from 1 before it.
        for index in 0..=header.file_names().len() as u64 {
            let is_named = |path: &PathBuf| {
                let own = path.file_name().unwrap_or_default().to_string_lossy();
                name.ends_with(&*own) && Path::new(&shown(path)) == name
            };
            if let Some(path) = file_path(unit, index).filter(is_named) {
                // An assembler writes zeros for a file whose sum it was not given.
                let md5 = Some(*header.file(index)?.md5()).filter(|md5| *md5 != [0; 16]);
                (file.path, file.md5) = (path, file.md5.or(md5));
                indexes.push(index);
            }
        }
        let mut rows = program.rows();
        while let Ok(Some((_, row))) = rows.next_row() {
            if let Some(line) =
                row.line().filter(|_| !row.end_sequence() && indexes.contains(&row.file_index()))
            {
                let column = match row.column() {
                    gimli::ColumnType::LeftEdge => 0,
                    gimli::ColumnType::Column(column) => column.get(),
                };
                file.positions.insert((line.get(), column));
            }
        }
        (!indexes.is_empty()).then_some(file)
    }
}
