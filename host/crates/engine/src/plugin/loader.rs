//! Loads a plugin, and checks that its version and layout suit this host.

use std::fmt;
use std::path::{Path, PathBuf};

use hwtrace_capture::{AnyImporter, Error};
use hwtrace_plugin_api::{
    API_VERSION, DecoderTable, Descriptor, ENTRY_SYMBOL, ElfImporterTable, Entry, FormatterTable,
    GlossaryTable, InstructionSetTable, InterfaceTable, Matcher, OptionSpec, RecorderTable, Term,
};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use semver::{Version, VersionReq};

use super::calls::PluginTask;

/// More than any library holds. It stops an entry point that never returns null.
const MAX_PLUGINS_PER_LIBRARY: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PluginOrigin {
    BuiltIn,
    File(PathBuf),
}

impl fmt::Display for PluginOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn => f.write_str("built in"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

/// An output format that a plugin adds.
#[derive(Clone)]
pub struct PluginFormat {
    pub plugin: String,
    pub name: &'static str,
    pub table: &'static FormatterTable,
}

impl fmt::Debug for PluginFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.name, self.plugin)
    }
}

/// A plugin whose version and layout suit this host.
pub struct Plugin {
    pub name: String,
    pub version: Version,
    pub origin: PluginOrigin,
    pub descriptor: &'static Descriptor,
    /// `None` in a plugin that only has output formats.
    pub decoder: Option<&'static DecoderTable>,
    pub instruction_sets: Vec<&'static InstructionSetTable>,
    pub formats: Vec<PluginFormat>,
    /// Those of its decoder and of its formats.
    pub options: Vec<OptionSpec<'static>>,
    /// One for each format.
    pub importers: Vec<AnyImporter<'static>>,
    pub recorder: Option<&'static RecorderTable>,
    pub glossary: &'static [Term<'static>],
}

impl Plugin {
    /// The plugins of a shared library, or why the file is of no use. This runs the library's code.
    pub fn load(path: &Path) -> Result<Vec<Self>, String> {
        PluginTask::new("library", path).call(|| Self::load_library(path))
    }

    #[allow(unsafe_code)]
    fn load_library(path: &Path) -> Result<Vec<Self>, String> {
        // Given a bare file name, dlopen would search the system's library path instead.
        let file = Path::new(".").join(path);
        // SAFETY: the user named this file or its folder, and so trusts its initialisers.
        let library =
            unsafe { Library::open(Some(&file), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
                let cause = std::error::Error::source(&error).unwrap_or(&error).to_string();
                let cause = cause.trim_start_matches(&format!("{}: ", file.display()));
                format!("not a library that loads here ({cause})")
            })?;
        // The library is never unloaded, since tables and thread-local destructors point into it.
        let library = std::mem::ManuallyDrop::new(library);
        // SAFETY: the ABI fixes the type of this symbol for all versions.
        let entry = *unsafe { library.get::<Entry>(ENTRY_SYMBOL) }
            .map_err(|_| format!("not an hwtrace plugin (it does not export {ENTRY_SYMBOL})"))?;
        let plugins = (0..MAX_PLUGINS_PER_LIBRARY)
            .map_while(|index| entry(index))
            .map(|descriptor| Self::new(descriptor, PluginOrigin::File(path.to_owned())))
            .collect::<Result<Vec<_>, _>>()?;
        if plugins.is_empty() {
            return Err("it registers no plugin".to_owned());
        }
        Ok(plugins)
    }

    pub fn new(descriptor: &'static Descriptor, origin: PluginOrigin) -> Result<Self, String> {
        let name = descriptor.name.to_string();
        let required = descriptor.api_requirement;
        let api = Version::parse(API_VERSION).expect("Cargo versions are semver");
        if !VersionReq::parse(&required.text()).is_ok_and(|required| required.matches(&api)) {
            return Err(format!("{name} needs plugin API {required}, and this hwtrace has {api}"));
        }
        let version = Version::parse(&descriptor.version.text())
            .map_err(|error| format!("{name} has the version `{}`: {error}", descriptor.version))?;
        let decoder = interfaces::<DecoderTable>(descriptor)?.first().copied();
        let format = |table: &'static FormatterTable| {
            let own = str::from_utf8(table.format().name.0.as_slice()).unwrap_or_default();
            PluginFormat { plugin: name.clone(), name: own, table }
        };
        let formats = Vec::from_iter(interfaces(descriptor)?.into_iter().map(format));
        if decoder.is_none() && formats.is_empty() {
            return Err(format!(
                "{name} has no {} or {} interface",
                DecoderTable::ID,
                FormatterTable::ID
            ));
        }
        let of_formats = formats.iter().map(|it| it.table.format().options.as_slice());
        let options = decoder.map(DecoderTable::options).into_iter().chain(of_formats);
        let (options, instruction_sets) =
            (options.flatten().copied().collect(), interfaces(descriptor)?);
        let with_elf = interfaces::<ElfImporterTable>(descriptor)?;
        let mut importers = Vec::from_iter(with_elf.into_iter().map(AnyImporter::WithElf));
        let plain = interfaces(descriptor)?.first().copied().map(AnyImporter::Plain);
        importers.extend(plain.filter(|plain| {
            importers.iter().all(|newer| newer.format().text() != plain.format().text())
        }));
        let recorder = interfaces(descriptor)?.first().copied();
        let glossary = interfaces::<GlossaryTable>(descriptor)?.first().map(|it| it.terms);
        Ok(Self {
            name,
            version,
            origin,
            descriptor,
            decoder,
            instruction_sets,
            formats,
            options,
            importers,
            recorder,
            glossary: glossary.unwrap_or_default().as_slice(),
        })
    }

    /// Which traces it decodes.
    pub fn matcher(&self) -> Matcher<'static> {
        self.decoder.map_or(Matcher::new(&[], &[]), DecoderTable::matcher)
    }

    /// The PMU name patterns that the plugin claims.
    pub fn patterns(&self) -> impl Iterator<Item = String> {
        self.matcher().pmus.as_slice().iter().map(ToString::to_string)
    }

    /// The names by which a user can pick all its PMUs: the plugin's own, and each of its patterns
    /// without the wildcards, such as `arm_spe` for `arm_spe*`.
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.patterns().map(|pattern| pattern.replace('*', "")).chain([self.name.clone()])
    }

    /// Whether `pattern` matches one of its [`names`](Self::names).
    pub fn answers_to(&self, pattern: &glob::Pattern) -> bool {
        self.names().any(|name| pattern.matches(&name))
    }

    /// `None` if the plugin does not claim this PMU. Otherwise the number of literal characters in
    /// its best matching pattern, so that a more specific claim ranks higher.
    pub fn claim(&self, pmu: &str) -> Option<usize> {
        self.patterns()
            .filter(|pattern| glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(pmu)))
            .map(|pattern| pattern.replace('*', "").len())
            .max()
    }

    /// An error that this plugin caused.
    pub fn error(&self, reason: impl Into<String>) -> Error {
        Error::plugin(&self.name, reason.into())
    }
}

/// A plugin's tables of type `T`; an error if one lacks a function or has another layout.
fn interfaces<T: InterfaceTable>(descriptor: &Descriptor) -> Result<Vec<&'static T>, String> {
    let (name, id) = (descriptor.name, T::ID);
    if let Some(function) = descriptor.null_function::<T>() {
        return Err(format!("{name} leaves `{function}` null in its table of {id}"));
    }
    descriptor.tables().collect::<Result<_, _>>().map_err(|_| {
        format!("{name} has another layout of {id}; rebuild it against plugin API {API_VERSION}")
    })
}
