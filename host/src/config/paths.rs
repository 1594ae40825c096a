//! The captures that a config names, and the paths of their outputs.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use hwtrace_api::Result;
use hwtrace_api::text::unknown_name;

use super::document::{ConfigEntry, ConfigLine};
use super::glob::Glob;

/// A capture's path, or a glob of them.
#[derive(Clone, Debug)]
pub struct Inputs {
    /// The part before the first folder with a wildcard.
    root: PathBuf,
    pattern: PathBuf,
    glob: Glob,
    location: ConfigLine,
}

/// One capture.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FoundCapture {
    pub path: PathBuf,
    /// Its path from where the glob's wildcards begin, which is the same on any machine.
    pub relative: PathBuf,
    /// Whether a wildcard found it, so that the user never named it.
    pub is_matched: bool,
}

impl FoundCapture {
    pub fn at(path: PathBuf) -> Self {
        Self { relative: path.file_name().unwrap_or_default().into(), path, is_matched: false }
    }
}

impl Inputs {
    pub(super) fn new(entry: &ConfigEntry<'_, '_>) -> Result<Self> {
        let (base, text) = entry.anchored_path()?;
        let fixed = &text[..text.find(['*', '?', '[']).unwrap_or(text.len())];
        let (root, pattern) = text.split_at(fixed.rfind('/').map_or(0, |slash| slash + 1));
        let glob = Glob::new(pattern)
            .map_err(|error| entry.error(format_args!("bad input `{text}`: {}", error.msg)))?;
        Ok(Self {
            root: base.join(root),
            pattern: pattern.into(),
            glob,
            location: entry.location(),
        })
    }

    /// The captures, in order of name. It is an error if there is none.
    pub fn find(&self) -> Result<Vec<FoundCapture>> {
        let whole = self.root.join(&self.pattern);
        if whole.exists() {
            return Ok(vec![FoundCapture::at(whole)]);
        }
        // A capture's path has no leading `./`.
        let root = self.root.strip_prefix(".").unwrap_or(&self.root);
        let found = |path: PathBuf| FoundCapture {
            relative: path.strip_prefix(root).unwrap_or(&path).into(),
            path,
            is_matched: true,
        };
        let paths = self.glob.expand(root).map_err(|error| self.location.error(error))?;
        let found: Vec<_> = paths.into_iter().map(found).collect();
        if found.is_empty() {
            return Err(self
                .location
                .error(format_args!("no capture matches {}", whole.display())));
        }
        Ok(found)
    }
}

type Fill = fn(&FoundCapture) -> Option<&OsStr>;

const PLACEHOLDERS: [(&str, Fill); 5] = [
    ("stem", |input| input.path.file_stem()),
    ("name", |input| input.path.file_name()),
    ("subdir", |input| Some(input.relative.parent()?.as_os_str())),
    ("parent", |input| input.path.parent()?.file_name()),
    ("dir", |input| Some(input.path.parent()?.as_os_str())),
];

impl FoundCapture {
    /// The first placeholder that tells it from `other`.
    pub fn placeholder_against(&self, other: &Self) -> Option<&'static str> {
        Some(PLACEHOLDERS.into_iter().find(|(_, fill)| fill(self) != fill(other))?.0)
    }
}

/// An output's path, with placeholders for parts of the input's.
#[derive(Clone, Debug)]
pub struct Template {
    /// The whole path, with its placeholders.
    pub pattern: PathBuf,
    base: PathBuf,
    /// Each stretch of text, and the placeholder after it.
    parts: Vec<(String, Option<Fill>)>,
}

impl Template {
    pub(super) fn new(entry: &ConfigEntry<'_, '_>) -> Result<Self> {
        let (base, mut rest) = entry.anchored_path()?;
        // The input's folder already starts from the config's.
        let base = if rest.starts_with("{dir}") { PathBuf::new() } else { base };
        let (pattern, mut parts) = (base.join(rest), Vec::new());
        while let Some((text, after)) = rest.split_once('{') {
            let (name, after) =
                after.split_once('}').ok_or_else(|| entry.error("a `{` is not closed"))?;
            let Some((_, fill)) = PLACEHOLDERS.into_iter().find(|(known, _)| *known == name) else {
                return Err(entry.error(unknown_name(
                    "placeholder",
                    name,
                    PLACEHOLDERS.map(|(name, _)| name),
                )));
            };
            parts.push((text.to_owned(), Some(fill)));
            rest = after;
        }
        parts.push((rest.to_owned(), None));
        Ok(Self { pattern, base, parts })
    }

    pub fn fill(&self, input: &FoundCapture) -> PathBuf {
        let mut path = OsString::new();
        for (place, (text, fill)) in self.parts.iter().enumerate() {
            // After an empty placeholder, a slash must not make the path absolute.
            path.push(if path.is_empty() && place > 0 {
                text.trim_start_matches('/')
            } else {
                text
            });
            path.extend(fill.and_then(|fill| fill(input)));
        }
        self.base.join(path).components().collect()
    }
}
