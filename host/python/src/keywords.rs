//! Python's keywords as flags. They are the flags' own definitions, so the two cannot drift apart.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use hwtrace::flags::job::{self, JobSettings};
use hwtrace::flags::{Edit, Flag, Layer, global};
use hwtrace::outputs::{OUTPUT_COMMANDS, OutputCommand};
use hwtrace_api::text::unknown_name;
use hwtrace_api::{Error, Result};
use pyo3::prelude::*;

use crate::errors::exception;

/// Flags that are for a terminal, or that Python has an argument for.
const NOT_KEYWORDS: [&str; 3] = ["input", "no-pager", "tui"];
/// The flags that say how a capture is read, which a later question cannot change.
const ONLY_TO_OPEN: [&str; 3] = ["demo", "elf", "input-format"];

#[derive(FromPyObject)]
pub enum Given {
    Switch(bool),
    One(OsString),
    Many(Vec<OsString>),
}

/// The keywords of one call that no flag has taken yet.
pub struct Keywords {
    given: BTreeMap<String, Given>,
    /// Those that the call could have had, for the message about one that it could not.
    known: Vec<String>,
}

impl<'py> FromPyObject<'_, 'py> for Keywords {
    type Error = PyErr;

    fn extract(given: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(Self { given: given.extract()?, known: Vec::new() })
    }
}

impl Keywords {
    /// Takes those that name one of `flags`.
    pub fn take<T: Clone + Default + 'static>(&mut self, flags: &[Flag<T>]) -> Result<Layer<T>> {
        let mut layer = Layer::default();
        for (keyword, flag) in named(flags) {
            if let Some(given) = self.given.remove(&keyword) {
                layer.set(flag, edits(flag, &keyword, given).map_err(Error::Usage)?);
            }
            self.known.extend((!flag.arg.is_hide_set()).then_some(keyword));
        }
        layer.check_conflicts(flags).map(|()| layer)
    }

    /// Refuses any that is left.
    pub fn finish(self) -> Result<()> {
        let Some(keyword) = self.given.keys().next() else { return Ok(()) };
        let mut opening = named(&global::flags()).map(|(name, _)| name).collect::<Vec<_>>();
        opening.extend(ONLY_TO_OPEN.map(keyword_of));
        Err(Error::Usage(match opening.contains(keyword) {
            true => format!("`{keyword}` is for the whole capture; give it to hwtrace.open"),
            false => unknown_name("keyword", keyword, self.known.iter().map(String::as_str)),
        }))
    }
}

/// The flags that each question about an open capture may set anew.
pub fn question_flags() -> Vec<Flag<JobSettings>> {
    job::flags().into_iter().filter(|flag| !ONLY_TO_OPEN.contains(&flag.name())).collect()
}

pub fn command_named(name: &str) -> Result<&'static OutputCommand> {
    let known = OUTPUT_COMMANDS.iter().map(|command| command.name);
    OutputCommand::named(name).ok_or_else(|| Error::Usage(unknown_name("command", name, known)))
}

/// The keywords that users are meant to know, and whether each takes paths: those of `open`, those
/// that every `question` takes, or a command's own.
#[pyfunction]
pub fn keywords(of: &str) -> PyResult<BTreeMap<String, bool>> {
    fn shown<T: 'static>(flags: &[Flag<T>]) -> BTreeMap<String, bool> {
        let shown = named(flags).filter(|(_, flag)| !flag.arg.is_hide_set());
        shown.map(|(keyword, flag)| (keyword, flag.takes_paths())).collect()
    }
    Ok(match of {
        "open" => shown(&global::flags()).into_iter().chain(shown(&job::flags())).collect(),
        "question" => shown(&question_flags()),
        command => shown(&(command_named(command).map_err(exception)?.own_flags)()),
    })
}

fn keyword_of(flag: &str) -> String {
    flag.replace('-', "_")
}

fn named<T: 'static>(flags: &[Flag<T>]) -> impl Iterator<Item = (String, &Flag<T>)> {
    let usable = flags.iter().filter(|it| !it.is_ignored && !NOT_KEYWORDS.contains(&it.name()));
    usable.map(|flag| (keyword_of(flag.name()), flag))
}

/// What `given` does as the value of `flag`.
fn edits<T: 'static>(flag: &Flag<T>, keyword: &str, given: Given) -> Result<Vec<Edit<T>>, String> {
    let arg = &flag.arg;
    let is_switch = !arg.get_action().takes_values();
    let may_be_bare = is_switch || arg.get_num_args().is_some_and(|it| it.min_values() == 0);
    let values = match given {
        Given::Switch(on) if may_be_bare => Vec::from_iter(on.then(OsString::new)),
        // Spark's options are all text.
        Given::One(text) if may_be_bare && (text == "true" || text == "false") => {
            return edits(flag, keyword, Given::Switch(text == "true"));
        }
        _ if is_switch => return Err(format!("`{keyword}` takes True or False")),
        Given::Switch(_) => return Err(format!("`{keyword}` takes a value, not True or False")),
        Given::One(text) => match arg.get_value_delimiter().zip(text.to_str()) {
            Some((delimiter, list)) => list.split(delimiter).map(|it| it.trim().into()).collect(),
            None => vec![text],
        },
        // On a command line no values means no filter, and here it would read as "none of them".
        Given::Many(values) if values.is_empty() && arg.get_help_heading() == Some("Filters") => {
            return Err(format!("`{keyword}` is empty; to pass everything, leave it out"));
        }
        Given::Many(values) if flag.is_repeated() => values,
        Given::Many(_) => return Err(format!("`{keyword}` takes one value, not several")),
    };
    let edit = |value: OsString| match flag.takes_paths() {
        true => flag.parse(keyword, anchored(value.as_ref()).as_os_str()),
        false => flag.parse(keyword, &value),
    };
    values.into_iter().map(edit).collect()
}

/// A path that means the same after the program has changed its folder.
pub fn anchored(path: &Path) -> PathBuf {
    std::path::absolute(path).ok().filter(|_| path != "-").unwrap_or_else(|| path.into())
}
