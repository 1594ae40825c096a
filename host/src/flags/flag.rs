//! One flag: how it is spelled, and what it does to settings of type `T`.

use std::any::TypeId;
use std::error::Error;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::Arc;

use clap::builder::TypedValueParser;
use clap::{Arg, ArgAction};
use hwtrace_api::text::unknown_name;

/// What one use of a flag does, with its value already parsed.
pub type Edit<T> = Arc<dyn Fn(&mut T) + Send + Sync>;

type Parse<T> = Box<dyn Fn(&OsStr) -> Result<Edit<T>, clap::Error>>;

pub struct Flag<T> {
    /// Its id is its long name, which is also its key in a config.
    pub arg: Arg,
    /// Whether it is accepted on a command line and sets nothing.
    pub is_ignored: bool,
    parse: Parse<T>,
}

impl<T: 'static> Flag<T> {
    pub fn new<P: TypedValueParser>(arg: Arg, parser: P, set: fn(&mut T, P::Value)) -> Self {
        let arg = arg.value_parser(parser.clone());
        let parse = move |text: &OsStr| {
            let value = parser.parse_ref(&clap::Command::new(""), None, text)?;
            Ok(Arc::new(move |settings: &mut T| set(settings, value.clone())) as Edit<T>)
        };
        Self { arg, is_ignored: false, parse: Box::new(parse) }
    }

    /// A flag that takes no value.
    pub fn switch(arg: Arg, set: fn(&mut T)) -> Self {
        Self { arg, is_ignored: false, parse: Box::new(move |_| Ok(Arc::new(set))) }
    }

    /// A flag of perf's that changes nothing here.
    pub fn ignored(arg: Arg) -> Self {
        Self { is_ignored: true, ..Self::switch(arg, |_| {}) }
    }

    #[must_use]
    pub fn under(self, heading: &'static str) -> Self {
        Self { arg: self.arg.help_heading(heading), ..self }
    }

    pub fn name(&self) -> &str {
        self.arg.get_id().as_str()
    }

    pub fn is_repeated(&self) -> bool {
        matches!(self.arg.get_action(), ArgAction::Append)
    }

    pub fn takes_paths(&self) -> bool {
        self.arg.get_value_parser().type_id() == TypeId::of::<PathBuf>()
    }

    /// The edit for one value, which a switch ignores. An error calls the flag `name`.
    pub fn parse(&self, name: &str, value: &OsStr) -> Result<Edit<T>, String> {
        (self.parse)(value).map_err(|error| {
            let (choices, text) = (self.arg.get_possible_values(), value.to_string_lossy());
            if !choices.is_empty() {
                return unknown_name(name, &text, choices.iter().map(|choice| choice.get_name()));
            }
            let fault =
                error.source().map_or_else(|| error.kind().to_string(), ToString::to_string);
            format!("bad {name} `{text}`: {fault}")
        })
    }
}

/// `arg`, given any number of times.
pub fn repeated(arg: Arg) -> Arg {
    arg.action(ArgAction::Append)
}

/// `arg`, with any number of values between commas.
pub fn list(arg: Arg) -> Arg {
    repeated(arg).value_delimiter(',')
}
