//! The text of the source files that DWARF names, if it is the text that was compiled.

use std::path::{Path, PathBuf};

use super::Image;
use super::dwarf::CompiledFile;
use super::elf::bytes::Bytes;
use super::search::debuginfod::Artifact;
use super::search::paths::beneath;

/// A larger file is not taken for source.
const MAX_FILE: usize = 1 << 30;
/// The inputs of code generators. Their line numbers reach DWARF, with the generated code's columns.
const GENERATOR_INPUTS: [&str; 7] = ["y", "yy", "l", "ll", "pyx", "re", "rl"];

/// Where the user says that source files are.
#[derive(Clone, Debug, Default)]
pub struct SourcePaths {
    pub folders: Vec<PathBuf>,
    pub symfs: Option<PathBuf>,
}

/// What the search for a source file found.
#[derive(Default)]
pub struct SourceSearch {
    pub file: Option<SourceFile>,
    /// A message that says why there is no file, or why the file may be wrong, and what to do.
    pub note: Option<String>,
    /// Where it was looked for.
    pub searched: Vec<PathBuf>,
}

impl SourcePaths {
    /// The file that a frame calls `name`. `code` is the frame's binary and its link address there,
    /// unless a JIT made it.
    pub fn find(&self, code: Option<(&Image, u64)>, name: &str) -> SourceSearch {
        let compiled = code.and_then(|(image, at)| image.debug_info()?.compiled_file(at, name));
        let compiled = compiled.unwrap_or(CompiledFile { path: name.into(), ..Default::default() });
        let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
        let binary = code.map_or(Path::new(""), |(image, _)| image.path());
        let built = modified(binary);
        let mut source = SourceSearch::default();
        for (path, is_original) in self.candidates(&compiled.path, binary) {
            source.searched.push(path.clone());
            let Some(file) = SourceFile::open(&path) else { continue };
            let is_newer = compiled.md5.is_none() && built.is_some() && modified(&path) > built;
            let path = path.display();
            let fault = if !file.can_be(&compiled, is_newer) {
                "is not the version that was compiled; give that one's folder with --source-dir"
            } else if is_newer && is_original {
                "changed after the binary was built; give the compiled version's folder with --source-dir"
            } else {
                // The modification time of a copy is only when it was copied, so this earns just a
                // warning.
                let doubt = || {
                    format!(
                        "{path} is newer than the binary, which has no checksum of it; its lines \
                         fit the line table, but may have been edited"
                    )
                };
                return SourceSearch { file: Some(file), note: is_newer.then(doubt), ..source };
            };
            source.note.get_or_insert_with(|| format!("{path} {fault}"));
        }
        let download = |(image, _): (&Image, _)| {
            let (paths, file) = (&image.spec.paths, Artifact::Source(&compiled.path));
            let id = image.build_id().filter(|_| compiled.path.is_absolute())?;
            SourceFile::open(&paths.download(id, file, binary)?)
                .filter(|it| it.can_be(&compiled, false))
        };
        if let Some(file) = code.and_then(download) {
            return SourceSearch { file: Some(file), note: None, ..source };
        }
        source.note.get_or_insert_with(|| {
            format!("{name} was not found; give its folder with --source-dir")
        });
        source
    }

    /// The places to try, and whether each is the very one that the compiler read.
    fn candidates(&self, recorded: &Path, binary: &Path) -> impl Iterator<Item = (PathBuf, bool)> {
        // The build's folder is not known, so each tail of the path is tried, the longest first.
        let parts: Vec<_> = recorded.iter().collect();
        let tails = (0..parts.len()).map(|skipped| PathBuf::from_iter(&parts[skipped..]));
        let named = tails.flat_map(|tail| self.folders.iter().map(move |it| beneath(it, &tail)));
        let in_symfs = self.symfs.iter().map(|symfs| beneath(symfs, recorded));
        let copies = Vec::from_iter(named.chain(in_symfs).map(|path| (path, false)));
        let usual = [binary.with_file_name("").join(recorded), recorded.to_owned()];
        copies.into_iter().chain(usual.map(|path| (path, true)))
    }
}

pub struct SourceFile {
    text: Bytes,
    line_starts: Vec<usize>,
}

impl SourceFile {
    /// Maps the file. The path comes from DWARF and may name a file in procfs, where a read could
    /// block or consume data.
    fn open(path: &Path) -> Option<Self> {
        let text = Bytes::map(path).ok().filter(|text| (1..=MAX_FILE).contains(&text.len()))?;
        let later = memchr::memchr_iter(b'\n', &text).map(|end| end + 1);
        Some(Self { line_starts: std::iter::once(0).chain(later).collect(), text })
    }

    /// Lines count from 1.
    pub fn line(&self, number: u32) -> Option<&[u8]> {
        self.whole_line(number.into()).map(<[u8]>::trim_ascii)
    }

    fn whole_line(&self, number: u64) -> Option<&[u8]> {
        let index = usize::try_from(number.checked_sub(1)?).ok()?;
        let start = *self.line_starts.get(index)?;
        let end = self.line_starts.get(index + 1).copied().unwrap_or(self.text.len());
        Some(self.text[start..end].trim_ascii_end())
    }

    /// Whether this can be the text of `compiled`: by its checksum, or else by where its tokens are.
    fn can_be(&self, compiled: &CompiledFile, is_newer: bool) -> bool {
        if let Some(sum) = compiled.md5 {
            // A checkout on another system may have changed only the line ends.
            let with_ends = |end: &[u8]| {
                let lines = self.text.split(|&byte| byte == b'\n');
                Vec::from_iter(lines.map(|it| it.strip_suffix(b"\r").unwrap_or(it))).join(end)
            };
            let has_sum = |text: &[u8]| md5::compute(text).0 == sum;
            return has_sum(&self.text)
                || has_sum(&with_ends(b"\n"))
                || has_sum(&with_ends(b"\r\n"));
        }
        let has_columns =
            !GENERATOR_INPUTS.iter().any(|it| compiled.path.extension() == Some(it.as_ref()));
        let mut mismatches = 0;
        for &(line, column) in &compiled.positions {
            match self.whole_line(line) {
                None => return false,
                Some(_) if column == 0 || !has_columns => {}
                Some([]) => return false,
                Some(text) => mismatches += usize::from(!starts_token(text, column)),
            }
        }
        // A build that runs the preprocessor separately, as distcc does, shifts the columns after
        // each macro. So some mismatches are allowed, unless the file is newer than the binary.
        mismatches <= if is_newer { 0 } else { compiled.positions.len() / 2 }
    }
}

/// Whether code can come from `column` of a line. rustc gives the column after a closing brace.
fn starts_token(line: &[u8], column: u64) -> bool {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    // Some compilers count columns in bytes and others in characters, so only ASCII lines are
    // checked.
    !line.is_ascii()
        || line.split_at_checked(column as usize - 1).is_some_and(|(before, rest)| {
            match rest.first() {
                _ if before.ends_with(b"}") => true,
                Some(byte) if is_word(byte) => !before.last().is_some_and(is_word),
                first => first.is_some_and(|byte| !byte.is_ascii_whitespace()),
            }
        })
}
