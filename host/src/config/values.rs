//! A config's keys as flags. They are the flags' own definitions, so the two cannot drift apart.

use std::any::TypeId;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use clap::{Arg, ArgAction};
use hwtrace_api::text::unknown_name;
use hwtrace_api::{Error, Result};

use super::document::ConfigEntry;
use crate::flags::{Edit, Flag};

/// Flags that choose what to run, which a config says in other ways.
const TYPED_ONLY: [&str; 3] = ["config", "demo", "dump-raw-trace"];

/// The flag that a config calls `key`.
pub(super) fn find<'f, T: 'static>(flags: &'f [Flag<T>], key: &str) -> Option<&'f Flag<T>> {
    let name = key.replace('_', "-");
    flags.iter().find(|flag| flag.name() == name && !TYPED_ONLY.contains(&flag.name()))
}

/// What a config calls the flags that users are meant to know.
pub(super) fn keys<T: 'static>(flags: &[Flag<T>]) -> impl Iterator<Item = String> {
    let known = flags.iter().filter(|it| !it.arg.is_hide_set() && !TYPED_ONLY.contains(&it.name()));
    known.map(|flag| flag.name().replace('-', "_"))
}

/// What `entry` does as a value of `flag`.
pub(super) fn edits<T: 'static>(
    flag: &Flag<T>,
    entry: &ConfigEntry<'_, '_>,
) -> Result<Vec<Edit<T>>> {
    let arg = &flag.arg;
    match arg.get_action() {
        ArgAction::SetTrue if entry.boolean()? => Ok(vec![edit(flag, entry, "")?]),
        ArgAction::SetTrue => Ok(Vec::new()),
        ArgAction::Append if entry.value.is_array() => {
            entry.items().iter().map(|item| edit(flag, item, text_of(arg, item)?)).collect()
        }
        _ => {
            let text = text_of(arg, entry)?;
            match arg.get_value_delimiter().zip(text.to_str()) {
                Some((delimiter, list)) => {
                    list.split(delimiter).map(|part| edit(flag, entry, part.trim())).collect()
                }
                None => Ok(vec![edit(flag, entry, text)?]),
            }
        }
    }
}

/// Parses one value. An error gives the line of `entry`.
pub(super) fn edit<T: 'static>(
    flag: &Flag<T>,
    entry: &ConfigEntry<'_, '_>,
    value: impl AsRef<OsStr>,
) -> Result<Edit<T>> {
    flag.parse(entry.key, value.as_ref()).map_err(|fault| entry.error(fault))
}

/// The text of a value, if TOML gives it the type that `arg` takes.
fn text_of(arg: &Arg, entry: &ConfigEntry<'_, '_>) -> Result<OsString> {
    let integers = [
        TypeId::of::<u8>(),
        TypeId::of::<u16>(),
        TypeId::of::<u32>(),
        TypeId::of::<u64>(),
        TypeId::of::<usize>(),
    ];
    match arg.get_value_parser().type_id() {
        id if id == TypeId::of::<PathBuf>() => entry.path().map(Into::into),
        id if id == TypeId::of::<String>() => entry.string().map(Into::into),
        id if integers.iter().any(|integer| id == *integer) => {
            entry.integer().map(|integer| integer.to_string().into())
        }
        _ => entry.word().map(Into::into),
    }
}

/// The error for a key that is none of `flags` and `other_keys`.
pub(super) fn unknown_key<T: 'static>(
    entry: &ConfigEntry<'_, '_>,
    flags: &[Flag<T>],
    other_keys: &[String],
) -> Error {
    let known: Vec<_> = keys(flags).chain(other_keys.iter().cloned()).collect();
    entry.error(unknown_name("key", entry.key, known.iter().map(String::as_str)))
}
