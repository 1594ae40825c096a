//! A TOML file whose every fault can be given with its line.

use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};

use hwtrace_api::{Error, Result};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub(super) struct Document<'t> {
    pub path: &'t Path,
    pub text: &'t str,
}

impl<'t> Document<'t> {
    pub fn parse(&self) -> Result<DeTable<'t>> {
        let parsed = DeTable::parse(self.text).map(Spanned::into_inner);
        parsed.map_err(|error| self.locate(error.span().unwrap_or_default()).error(error.message()))
    }

    /// The folder that the paths in the file start from.
    pub fn folder(&self) -> &'t Path {
        self.path.parent().unwrap_or(self.path)
    }

    /// The keys of `table`, in the order of the file.
    pub fn entries<'d>(&'d self, table: &'d DeTable<'t>) -> Vec<ConfigEntry<'d, 't>> {
        let mut entries: Vec<_> = (table.iter())
            .map(|(key, value)| ConfigEntry {
                document: self,
                key: key.get_ref(),
                span: key.span(),
                value: value.get_ref(),
            })
            .collect();
        entries.sort_by_key(|entry| entry.span.start);
        entries
    }

    fn locate(&self, span: Range<usize>) -> ConfigLine {
        let line = 1 + self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
        ConfigLine(format!("{}:{line}", self.path.display()))
    }
}

/// A file and line.
#[derive(Clone, Debug)]
pub struct ConfigLine(pub String);

impl ConfigLine {
    pub fn error(&self, fault: impl Display) -> Error {
        Error::Usage(format!("{}: {fault}", self.0))
    }
}

/// A key and its value, or one item of its array.
#[derive(Clone)]
pub(super) struct ConfigEntry<'d, 't> {
    pub document: &'d Document<'t>,
    pub key: &'d str,
    pub value: &'d DeValue<'t>,
    span: Range<usize>,
}

impl<'d, 't> ConfigEntry<'d, 't> {
    pub fn location(&self) -> ConfigLine {
        self.document.locate(self.span.clone())
    }

    pub fn error(&self, fault: impl Display) -> Error {
        self.location().error(fault)
    }

    pub fn wrong_type(&self, wanted: &str) -> Error {
        self.error(format_args!(
            "`{}` takes {wanted}, and this is of type {}",
            self.key,
            self.value.type_str()
        ))
    }

    /// The items of an array; any other value stands for an array of one.
    pub fn items(&self) -> Vec<Self> {
        let item = |item: &'d Spanned<_>| Self {
            value: item.get_ref(),
            span: item.span(),
            ..self.clone()
        };
        self.value
            .as_array()
            .map_or_else(|| vec![self.clone()], |items| items.iter().map(item).collect())
    }

    pub fn table(&self) -> Result<Vec<Self>> {
        let table = self.value.as_table().ok_or_else(|| self.wrong_type("a table"))?;
        Ok(self.document.entries(table))
    }

    pub fn string(&self) -> Result<&'d str> {
        self.value.as_str().ok_or_else(|| self.wrong_type("a string"))
    }

    pub fn boolean(&self) -> Result<bool> {
        self.value.as_bool().ok_or_else(|| self.wrong_type("true or false"))
    }

    pub fn integer(&self) -> Result<i128> {
        let integer = self.value.as_integer().ok_or_else(|| self.wrong_type("an integer"))?;
        i128::from_str_radix(integer.as_str(), integer.radix()).map_err(|error| self.error(error))
    }

    /// A string or a number, as it would stand on a command line.
    pub fn word(&self) -> Result<String> {
        match self.value {
            DeValue::Integer(_) => self.integer().map(|integer| integer.to_string()),
            DeValue::Float(float) => Ok(float.as_str().to_owned()),
            _ => self.string().map(String::from),
        }
    }

    /// Where a path starts from, the config's folder or for `~/` the home, and the rest of it.
    pub fn anchored_path(&self) -> Result<(PathBuf, &'d str)> {
        let text = self.string()?;
        if text.is_empty() {
            return Err(self.error(format_args!("`{}` takes a path, and this is empty", self.key)));
        }
        Ok(match text.strip_prefix("~/").zip(std::env::home_dir()) {
            Some((rest, home)) => (home, rest),
            None => (self.document.folder().to_owned(), text),
        })
    }

    pub fn path(&self) -> Result<PathBuf> {
        self.anchored_path().map(|(base, rest)| base.join(rest))
    }
}
