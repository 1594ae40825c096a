//! The names that `--symbols` takes.

use glob::Pattern;
use hwtrace_program::code::without_version;
use hwtrace_program::machine::Mapping;

/// A function's name, with or without its symbol version, or a glob.
#[derive(Clone, Debug)]
pub struct SymbolPattern {
    pub text: String,
    /// `None` for a plain name, and for one such as `operator[]` that is no valid glob.
    glob: Option<Pattern>,
}

impl SymbolPattern {
    pub fn new(text: &str) -> Self {
        let glob = text.contains(['*', '?', '[']).then(|| Pattern::new(text).ok()).flatten();
        Self { text: text.to_owned(), glob }
    }

    pub fn matches(&self, name: &str) -> bool {
        let is_match = |name: &str| {
            name == self.text || self.glob.as_ref().is_some_and(|glob| glob.matches(name))
        };
        is_match(name) || is_match(without_version(name))
    }

    /// Whether it picks the function at `address` that is shown as `name`. A plain name may be any of
    /// its aliases. A glob may not, since it would pick functions that do not seem to match.
    pub fn picks(&self, mapping: Option<&Mapping>, address: u64, name: &str) -> bool {
        let has_alias = |it: &Mapping| it.aliases(address, name).any(|alias| self.matches(alias));
        self.matches(name) || self.glob.is_none() && mapping.is_some_and(has_alias)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_itself_its_versions_and_globs() {
        let matches = |text, name| SymbolPattern::new(text).matches(name);
        assert!(matches("memcpy", "memcpy@@GLIBC_2.17") && matches("mem*y", "memcpy@V1"));
        assert!(matches("T::operator[]", "T::operator[]") && matches("f<[u8]>", "f<[u8]>"));
        assert!(!matches("memcpy", "memcpy@plt") && !matches("memcpy@V1", "memcpy@V2"));
    }
}
