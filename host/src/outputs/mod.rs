//! The commands that decode: their flags and formats, as requests to the library.

mod calls;
mod command;
mod diff;
mod profile;
mod script;
mod streams;
mod summaries;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use clap::arg;
use clap::builder::{
    PathBufValueParser, PossibleValue, PossibleValuesParser, StringValueParser, TypedValueParser,
};
use hwtrace_api::text::unknown_name;
use hwtrace_api::{Content, Error, Output, PluginFormat, Registry, Result};

use crate::flags::{Flag, Layer};

pub use command::{Format, OutputCommand, OutputSettings};
pub use streams::DUMP;

/// In the order of `--help`.
pub static OUTPUT_COMMANDS: [&OutputCommand; 14] = [
    &summaries::REPORT,
    &summaries::INFO,
    &diff::DIFF,
    &calls::CALLS,
    &calls::BACKTRACE,
    &script::SCRIPT,
    &streams::DUMP,
    &streams::EXPORT,
    &summaries::MEM,
    &summaries::C2C,
    &profile::PROFILE,
    &streams::TIMELINE,
    &streams::INJECT,
    &summaries::ANNOTATE,
];

/// Extensions that promise what no format does.
const COMPRESSED: [&str; 4] = ["gz", "zst", "xz", "bz2"];

/// An output, with what the user calls it.
#[derive(Clone)]
pub struct NamedOutput {
    pub command: &'static str,
    pub format: &'static str,
    pub output: Output,
}

/// Reads `--format`. Plugins are loaded later, so a name that may be of theirs is checked then.
#[derive(Clone)]
struct FormatParser {
    own: PossibleValuesParser,
    takes_others: bool,
}

impl TypedValueParser for FormatParser {
    type Value = String;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<String, clap::Error> {
        match self.takes_others {
            true => StringValueParser::new().parse_ref(command, arg, text),
            false => self.own.parse_ref(command, arg, text),
        }
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.own.possible_values()
    }
}

impl OutputCommand {
    pub fn named(name: &str) -> Option<&'static Self> {
        OUTPUT_COMMANDS.into_iter().find(|command| command.name == name)
    }

    /// Whether some of its formats can merge many inputs.
    pub fn merges(&self) -> bool {
        self.formats.iter().any(|format| (format.content)(OutputSettings::default()).merges())
    }

    /// The flags that belong to one output, rather than to its job.
    pub fn flags(&self) -> Vec<Flag<OutputSettings>> {
        let default = self.default_format.map(|it| format!(", or else {it}")).unwrap_or_default();
        let format = arg!(--format <FORMAT>)
            .help(format!("The output's format [default: that of the file's extension{default}]"))
            .hide(self.formats.len() == 1);
        let formats = self.formats.iter().map(|it| PossibleValue::new(it.name).help(it.about));
        let mut flags: Vec<Flag<OutputSettings>> = vec![
            Flag::new(
                format,
                FormatParser {
                    own: PossibleValuesParser::new(formats),
                    takes_others: self.table_format().is_some(),
                },
                |it, name| it.format = Some(name),
            ),
            Flag::new(
                arg!(-o --output <PATH> "Write here instead of to stdout"),
                PathBufValueParser::new(),
                |it, path| it.path = Some(path),
            ),
        ];
        flags.extend((self.own_flags)());
        flags
    }

    /// The output that `layer` asks for. It goes to `path` unless the layer names another.
    pub fn output(
        &self,
        layer: &Layer<OutputSettings>,
        path: Option<PathBuf>,
        registry: &Registry,
    ) -> Result<NamedOutput> {
        layer.check_conflicts(&self.flags())?;
        let settings = layer.resolve();
        let path = settings.path.clone().or(path).filter(|path| *path != *"-");
        let (format, plugins) =
            self.choose_format(settings.format.as_deref(), path.as_deref(), registry)?;
        self.check_special_flags(format, layer)?;
        let content = match ((format.content)(settings), plugins.cloned()) {
            (Content::Table(table, _), Some(plugins)) => Content::PluginTable(table, plugins),
            (Content::Summary(asked, _), Some(plugins)) => Content::PluginSummary(asked, plugins),
            (content, _) => content,
        };
        let format = plugins.map_or(format.name, |it| it.name);
        Ok(NamedOutput {
            command: self.name,
            format,
            output: Output { content, path, origin: None },
        })
    }

    /// Its CSV format, if a plugin's format can hold the same table.
    fn table_format(&self) -> Option<&'static Format> {
        let csv = self.formats.iter().find(|format| format.name == "csv")?;
        let content = (csv.content)(OutputSettings::default());
        matches!(content, Content::Table(..) | Content::Summary(..)).then_some(csv)
    }

    /// The format that is `named`, or else the one that `path` stands for. A plugin's comes with the
    /// format whose table it takes.
    pub(crate) fn choose_format<'r>(
        &self,
        named: Option<&str>,
        path: Option<&Path>,
        registry: &'r Registry,
    ) -> Result<(&'static Format, Option<&'r PluginFormat>)> {
        let extension =
            path.and_then(Path::extension).map(|it| it.to_string_lossy().to_lowercase());
        // With one format there is no choice to get wrong, unless the name promises another.
        let extension = extension.filter(|it| self.formats.len() > 1 || promises_a_format(it));
        let wanted = named.or(extension.as_deref()).or(self.default_format);
        let chosen =
            self.formats.iter().find(|it| [Some(it.name), Some(it.extension)].contains(&wanted));
        let table = self.table_format();
        let added = registry.formats().filter(|_| table.is_some());
        let plugins = || Some((table?, Some(added.clone().find(|it| Some(it.name) == wanted)?)));
        chosen.map(|own| (own, None)).or_else(plugins).ok_or_else(|| {
            let known = self.formats.iter().map(|it| it.name).chain(added.clone().map(|it| it.name));
            if let Some(named) = named {
                return Error::Usage(unknown_name("format", named, known));
            }
            let (name, formats) = (self.name, Vec::from_iter(known).join(", "));
            Error::Usage(match extension {
                Some(extension) => format!(
                    "{name} does not write .{extension} files; change the extension, or choose --format from {formats}"
                ),
                None => format!("{name} needs --format: one of {formats}"),
            })
        })
    }

    /// Refuses a flag that only the command's other formats take.
    fn check_special_flags(&self, chosen: &Format, layer: &Layer<OutputSettings>) -> Result<()> {
        let mut special = self.formats.iter().flat_map(|format| format.special_flags);
        let stray = special.find(|flag| layer.sets(flag) && !chosen.special_flags.contains(flag));
        let Some(stray) = stray else { return Ok(()) };
        let takers = names(self.formats.iter().filter(|it| it.special_flags.contains(stray)));
        Err(Error::Usage(format!(
            "--{stray} does not apply to {}; it is for {takers}",
            chosen.name
        )))
    }
}

fn names<'f>(formats: impl Iterator<Item = &'f Format>) -> String {
    Vec::from_iter(formats.map(|format| format.name)).join(", ")
}

fn promises_a_format(extension: &str) -> bool {
    let mut formats = OUTPUT_COMMANDS.iter().flat_map(|command| command.formats);
    COMPRESSED.contains(&extension) || formats.any(|format| format.extension == extension)
}
