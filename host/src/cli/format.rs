//! Which format an output has.

use std::path::Path;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches};

use super::Command;
use crate::job::Formatter;
use crate::{Error, Result};

/// Extensions that promise what no format does.
const COMPRESSED: [&str; 4] = ["gz", "zst", "xz", "bz2"];

/// The format that is `named`, or else the one that `path` stands for.
pub(super) fn choose(
    command: &Command,
    named: Option<&str>,
    path: Option<&Path>,
) -> Result<&'static Formatter> {
    let formatters = Formatter::of(command.name);
    let extension = path.and_then(Path::extension).map(|it| it.to_string_lossy().to_lowercase());
    // With one format there is no choice to get wrong, unless the name promises another.
    let extension = extension.filter(|it| formatters.len() > 1 || promises_a_format(it));
    let wish = named.or(extension.as_deref()).or(command.default_format());
    let chosen = formatters.iter().find(|it| wish.is_some_and(|wish| it.answers_to(wish)));
    chosen.copied().ok_or_else(|| {
        let formats: Vec<_> = formatters.iter().map(|formatter| formatter.format).collect();
        let (name, formats) = (command.name, formats.join(", "));
        Error::Usage(match extension {
            Some(extension) => format!(
                "{name} does not write .{extension} files; change the extension, or choose --format from {formats}"
            ),
            None => format!("{name} needs --format: one of {formats}"),
        })
    })
}

fn promises_a_format(extension: &str) -> bool {
    COMPRESSED.contains(&extension)
        || inventory::iter::<Formatter>().any(|formatter| formatter.extension == extension)
}

/// Refuses a flag that only the command's other formats take.
pub(super) fn check_flags(chosen: &Formatter, flags: &ArgMatches) -> Result<()> {
    let (formatters, own) = (Formatter::of(chosen.command), chosen.own_flags());
    let is_set =
        |flag: &Arg| flags.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
    let mut all = formatters.iter().flat_map(|formatter| formatter.own_flags());
    let Some(stray) = all.find(|flag| is_set(flag) && !own.contains(flag)) else { return Ok(()) };
    let takers = formatters.iter().filter(|formatter| formatter.own_flags().contains(&stray));
    Err(Error::Usage(format!(
        "--{} does not apply to {}; it is for {}",
        stray.get_long().unwrap_or_default(),
        chosen.format,
        takers.map(|formatter| formatter.format).collect::<Vec<_>>().join(", ")
    )))
}
