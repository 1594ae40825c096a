//! A snapshot's `.ini` files, read so that every error names its file, section and key.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use hwtrace_plugin_api::text_lines;
use ini::{Ini, ParseOption, Properties};

/// A snapshot that cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct SnapshotError {
    path: PathBuf,
    cause: String,
}

pub(super) type SnapshotResult<T> = Result<T, SnapshotError>;

/// Far more than the register dump of any device.
const MAX_FILE_BYTES: u64 = 16 << 20;

pub(super) struct IniFile {
    path: PathBuf,
    ini: Ini,
}

impl IniFile {
    pub(super) fn read(path: PathBuf) -> SnapshotResult<Self> {
        match parse(&path) {
            Ok(ini) => Ok(Self { path, ini }),
            Err(cause) => Err(SnapshotError { path, cause: cause.to_string() }),
        }
    }

    pub(super) fn error(&self, cause: impl Display) -> SnapshotError {
        SnapshotError { path: self.path.clone(), cause: cause.to_string() }
    }

    pub(super) fn sections(&self) -> impl Iterator<Item = Section<'_>> {
        (self.ini.iter()).filter_map(|(name, keys)| Some(Section { file: self, name: name?, keys }))
    }

    pub(super) fn section(&self, name: &str) -> SnapshotResult<Section<'_>> {
        let found = self.sections().find(|section| section.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| self.error(format_args!("there is no [{name}] section")))
    }

    /// The entries of a section that may be absent. A key may repeat.
    pub(super) fn entries(&self, name: &str) -> impl Iterator<Item = (&str, &str)> {
        let named = self.sections().filter(move |section| section.name.eq_ignore_ascii_case(name));
        named.flat_map(|section| section.keys.iter())
    }

    /// The path of a file that this one names. The name may have Windows separators.
    pub(super) fn resolve_path(&self, name: &str) -> PathBuf {
        self.path.with_file_name("").join(name.replace('\\', "/"))
    }
}

fn parse(path: &Path) -> hwtrace_plugin_api::Result<Ini> {
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return Err(format!("not a file of at most {} MiB", MAX_FILE_BYTES >> 20).into());
    }
    let (bytes, mut bare, mut last) = (std::fs::read(path)?, String::new(), 1);
    for line in text_lines(&bytes) {
        let (number, text) = (line.number, line.text());
        let text = without_comment(&text).trim();
        // The `ini` crate would silently make such a line part of the next key.
        if !(text.is_empty() || text.starts_with('[') || text.contains('=')) {
            return Err(format!("line {number} is neither [section] nor key=value in UTF-8").into());
        }
        // Its own errors count lines too, so the blank ones stay.
        bare.extend([&"\n".repeat(number - last), text]);
        last = number;
    }
    Ok(Ini::load_from_str_opt(&bare, ParseOption { enabled_escape: false, ..Default::default() })?)
}

fn without_comment(line: &str) -> &str {
    let starts_word = |at: &usize| !line[..*at].ends_with(|before: char| !before.is_whitespace());
    let comment = line.match_indices([';', '#']).map(|(at, _)| at).find(starts_word);
    &line[..comment.unwrap_or(line.len())]
}

#[derive(Clone, Copy)]
pub(super) struct Section<'a> {
    pub(super) name: &'a str,
    file: &'a IniFile,
    keys: &'a Properties,
}

impl<'a> Section<'a> {
    pub(super) fn error(&self, cause: impl Display) -> SnapshotError {
        self.file.error(format_args!("[{}] {cause}", self.name))
    }

    pub(super) fn get(&self, key: &str) -> Option<&'a str> {
        let found = self.keys.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
        found.map(|(_, value)| value).filter(|value| !value.is_empty())
    }

    pub(super) fn text(&self, key: &str) -> SnapshotResult<&'a str> {
        self.get(key).ok_or_else(|| self.error(format_args!("has no `{key}`")))
    }

    pub(super) fn number(&self, key: &str) -> SnapshotResult<u64> {
        let text = self.text(key)?;
        number(text).ok_or_else(|| self.error(format_args!("`{key}` is `{text}`, not {NUMBER}")))
    }

    pub(super) fn number_or(&self, key: &str, default: u64) -> SnapshotResult<u64> {
        self.get(key).map_or(Ok(default), |_| self.number(key))
    }
}

/// Describes the syntax of [`number`] in error messages.
pub const NUMBER: &str = "decimal without leading zeros, or hexadecimal after 0x";

pub fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        // A leading zero is ambiguous: other readers take it for octal, and the writer may have
        // meant hexadecimal. Only values that read the same in every base are accepted.
        None if text.starts_with('0') => text.parse().ok().filter(|&value| value < 8),
        None => text.parse().ok(),
    }
}

/// The items of a comma-separated value.
pub fn list(value: &str) -> impl Iterator<Item = &str> {
    value.split(',').map(str::trim).filter(|item| !item.is_empty())
}
