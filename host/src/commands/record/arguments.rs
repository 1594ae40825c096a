//! Finds options among the arguments that a plugin or the user gives to `perf record`.

use std::ffi::OsStr;

pub struct Arguments<'a>(Vec<&'a str>);

impl<'a> Arguments<'a> {
    pub fn new(arguments: &'a [impl AsRef<OsStr>]) -> Self {
        Self(arguments.iter().map(|word| word.as_ref().to_str().unwrap_or_default()).collect())
    }

    /// Whether an option is there, under any of its `spellings`.
    pub fn has(&self, spellings: &[&str]) -> bool {
        self.values(spellings).next().is_some()
    }

    /// What follows each use of an option, in the same word or the next.
    pub fn values(&self, spellings: &[&str]) -> impl Iterator<Item = &'a str> {
        self.0.iter().enumerate().filter_map(|(index, word)| {
            spellings.iter().find_map(|name| match word.strip_prefix(name)? {
                "" => Some(self.0.get(index + 1).copied().unwrap_or_default()),
                rest if name.starts_with("--") => rest.strip_prefix('='),
                rest => Some(rest),
            })
        })
    }
}
