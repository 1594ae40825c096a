//! Values for a group of flags, from the command line or from a config.
//!
//! A config's keys are the flags' own definitions, so the two cannot drift apart. Layers stack, and
//! the stack is parsed as one command line.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches};

use super::document::Entry;
use crate::text::unknown_name;
use crate::{Error, Result};

/// Flags that choose what to run, which a config says in other ways.
const TYPED_ONLY: [&str; 3] = ["config", "demo", "dump-raw-trace"];

/// The definition of a group of flags.
#[derive(Clone)]
pub struct Flags(clap::Command);

impl Flags {
    pub fn new(define: impl FnOnce(clap::Command) -> clap::Command) -> Self {
        let command = define(clap::Command::new("").no_binary_name(true).disable_help_flag(true));
        // A config names every value, also one that a command line gives by its position.
        let named = |arg: Arg| {
            if arg.is_positional() { arg.clone().long(arg.get_id().to_string()) } else { arg }
        };
        Self(command.mut_args(named))
    }

    pub fn of<A: Args>() -> Self {
        Self::new(A::augment_args)
    }

    fn with_keys(&self) -> impl Iterator<Item = (String, &Arg)> {
        let named = self.0.get_arguments().filter_map(|arg| Some((arg.get_long()?, arg)));
        named
            .filter(|(long, _)| !TYPED_ONLY.contains(long))
            .map(|(long, arg)| (long.replace('-', "_"), arg))
    }

    /// What a config calls the flags that users are meant to know.
    pub(super) fn keys(&self) -> impl Iterator<Item = String> {
        self.with_keys().filter(|(_, arg)| !arg.is_hide_set()).map(|(key, _)| key)
    }

    pub(super) fn arg(&self, key: &str) -> Option<&Arg> {
        self.with_keys().find_map(|(known, arg)| (known == key.replace('-', "_")).then_some(arg))
    }
}

/// The values of each flag that is set, by its long name. A switch has one if it is on.
#[derive(Clone, Debug, Default)]
pub struct Layer(BTreeMap<String, Vec<Option<OsString>>>);

impl Layer {
    /// What the user typed for `flags`.
    pub fn typed(flags: &Flags, matches: &ArgMatches) -> Self {
        let values = |arg: &Arg| {
            let id = arg.get_id().as_str();
            let raw = matches.try_get_raw(id).ok()??;
            let values = raw.map(|value| arg.get_action().takes_values().then(|| value.to_owned()));
            let long = arg.get_long()?.to_owned();
            (matches.value_source(id)? == ValueSource::CommandLine)
                .then(|| (long, values.collect()))
        };
        Self(flags.0.get_arguments().filter_map(values).collect())
    }

    /// This layer, with `lower` for what it does not set.
    #[must_use]
    pub fn over(mut self, lower: &Self) -> Self {
        for (long, values) in &lower.0 {
            match self.0.get_mut(long) {
                // These two add up, and the higher layer wins: the first folder, and the last value.
                Some(own) if long == "plugin-dir" => own.extend_from_slice(values),
                Some(own) if long == "plugin-option" => _ = own.splice(..0, values.clone()),
                Some(_) => {}
                None => _ = self.0.insert(long.clone(), values.clone()),
            }
        }
        self
    }

    #[must_use]
    pub fn without(mut self, long: &str) -> Self {
        self.0.remove(long);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn sets(&self, long: &str) -> bool {
        self.0.contains_key(long)
    }

    /// The command line that says the same.
    pub fn words(&self) -> impl Iterator<Item = OsString> {
        self.0
            .iter()
            .flat_map(|(long, values)| values.iter().map(move |value| word(long, value.as_ref())))
    }

    pub fn matches(&self, flags: &Flags) -> Result<ArgMatches> {
        parse(flags.0.clone(), self.words()).map_err(Error::Usage)
    }

    pub fn resolve<A: Args + FromArgMatches>(&self) -> Result<A> {
        crate::cli::parsed(&self.matches(&Flags::of::<A>())?)
    }

    /// Sets `arg` from a config.
    pub(super) fn set(&mut self, arg: &Arg, entry: &Entry<'_, '_>) -> Result<()> {
        let mut values = Vec::new();
        match arg.get_action() {
            ArgAction::SetTrue => values.extend(entry.boolean()?.then_some(None)),
            ArgAction::Append if entry.value.is_array() => {
                for item in entry.items() {
                    values.push(checked(arg, &item, value_of(arg, &item)?)?);
                }
            }
            _ => return self.set_text(arg, entry, value_of(arg, entry)?),
        }
        self.0.insert(arg.get_long().unwrap_or_default().to_owned(), values);
        Ok(())
    }

    /// Sets `arg` to what a config's `entry` stands for.
    pub(super) fn set_text(
        &mut self,
        arg: &Arg,
        entry: &Entry<'_, '_>,
        text: OsString,
    ) -> Result<()> {
        let parts = match arg.get_value_delimiter().zip(text.to_str()) {
            Some((delimiter, text)) => {
                text.split(delimiter).map(|part| part.trim().into()).collect()
            }
            None => vec![text],
        };
        let values =
            parts.into_iter().map(|part| checked(arg, entry, part)).collect::<Result<_>>()?;
        self.0.insert(arg.get_long().unwrap_or_default().to_owned(), values);
        Ok(())
    }
}

fn word(long: &str, value: Option<&OsString>) -> OsString {
    let mut word = OsString::from(format!("--{long}"));
    word.extend(value.into_iter().flat_map(|value| ["=".as_ref(), value.as_os_str()]));
    word
}

/// The values are already split, and one may hold a comma.
fn parse(
    flags: clap::Command,
    words: impl IntoIterator<Item = OsString>,
) -> Result<ArgMatches, String> {
    flags.mut_args(|arg| arg.value_delimiter(None)).try_get_matches_from(words).map_err(|error| {
        let first_line =
            || error.to_string().lines().next().unwrap_or_default().replacen("error: ", "", 1);
        std::error::Error::source(&error).map_or_else(first_line, ToString::to_string)
    })
}

fn value_of(arg: &Arg, entry: &Entry<'_, '_>) -> Result<OsString> {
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

fn checked(arg: &Arg, entry: &Entry<'_, '_>, value: OsString) -> Result<Option<OsString>> {
    let alone = Flags::new(|flags| {
        flags.arg(Arg::new("value").long("value").value_parser(arg.get_value_parser().clone()))
    });
    let Err(fault) = parse(alone.0, [word("value", Some(&value))]) else { return Ok(Some(value)) };
    let (choices, text) = (arg.get_possible_values(), value.to_string_lossy());
    Err(entry.error(match choices.as_slice() {
        [] => format!("bad {} `{text}`: {fault}", entry.key),
        choices => unknown_name(entry.key, &text, choices.iter().map(|choice| choice.get_name())),
    }))
}
