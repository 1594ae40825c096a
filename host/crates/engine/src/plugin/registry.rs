//! The set of plugins in use, and the choice of one for a trace.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hwtrace_capture::text::unknown_name;
use hwtrace_capture::{AuxTrace, Error, Result};

use super::loader::{Plugin, PluginFormat, PluginOrigin};

#[derive(Default)]
pub struct Registry {
    /// Sorted by name.
    plugins: Vec<Plugin>,
    /// For each library or plugin that was not loaded, a line that says why.
    pub skipped: Vec<String>,
}

impl Registry {
    /// Loads every `.so` and `.so.VERSION` in `folders`. Of two plugins with one name, the first
    /// found is kept, and the built-in ones are found last.
    pub fn load(folders: &[PathBuf], built_in: bool) -> Result<Self> {
        let mut registry = Self::default();
        for folder in folders {
            for path in libraries(folder)? {
                match Plugin::load(&path) {
                    Ok(plugins) => plugins.into_iter().for_each(|plugin| registry.add(plugin)),
                    Err(reason) => registry.skip(&PluginOrigin::File(path), &reason),
                }
            }
        }
        for descriptor in hwtrace_plugin_api::registered().filter(|_| built_in) {
            match Plugin::new(descriptor, PluginOrigin::BuiltIn) {
                Ok(plugin) => registry.add(plugin),
                Err(reason) => registry.skip(&PluginOrigin::BuiltIn, &reason),
            }
        }
        Ok(registry)
    }

    pub fn add(&mut self, plugin: Plugin) {
        match self.plugins.binary_search_by(|other| other.name.cmp(&plugin.name)) {
            Err(place) => self.plugins.insert(place, plugin),
            Ok(_) if plugin.origin == PluginOrigin::BuiltIn => {}
            Ok(place) if self.plugins[place].origin == plugin.origin => {}
            Ok(place) => {
                let reason = format!(
                    "{} is already loaded from {}",
                    plugin.name, self.plugins[place].origin
                );
                self.skip(&plugin.origin, &reason);
            }
        }
    }

    fn skip(&mut self, origin: &PluginOrigin, reason: &str) {
        self.skipped.push(format!("skipped {origin}: {reason}"));
    }

    pub fn plugins(&self) -> &[Plugin] {
        &self.plugins
    }

    /// The plugins' output formats, in the order of the plugins' names.
    pub fn formats(&self) -> impl Iterator<Item = &PluginFormat> + Clone {
        self.plugins.iter().flat_map(|plugin| &plugin.formats)
    }

    pub fn named(&self, name: &str) -> Result<&Plugin, String> {
        let known = self.plugins.iter().map(|plugin| plugin.name.as_str());
        self.plugins
            .iter()
            .find(|plugin| plugin.name == name)
            .ok_or_else(|| unknown_name("plugin", name, known))
    }

    /// The plugins that claim a trace, best first: the closest pattern, then a loaded plugin before
    /// a built-in one, then by name. The type in `AUXTRACE_INFO` is used only if the capture lacks
    /// the PMU's name.
    pub fn claimants(&self, trace: &AuxTrace) -> Vec<&Plugin> {
        self.ranked(|plugin| match (&trace.importer, trace.pmu.as_str()) {
            (Some(importer), _) => (*importer == plugin.name).then_some(0),
            (None, "") => plugin.matcher().info_types.contains(&trace.info_type?).then_some(0),
            (None, pmu) => plugin.claim(pmu),
        })
    }

    /// Whether the user's `pattern` picks a trace: by its PMU's name, or by its plugin's.
    pub fn picks(&self, pattern: &glob::Pattern, trace: &AuxTrace) -> bool {
        // If the capture lacks the PMU's name, any name that the plugin claims picks the trace.
        let may_be =
            |plugin: &Plugin| trace.pmu.is_empty() && plugin.claim(pattern.as_str()).is_some();
        pattern.matches(&trace.pmu)
            || self.claimants(trace).iter().any(|it| it.answers_to(pattern) || may_be(it))
    }

    /// The plugins for which `closeness` is not `None`, in the order of
    /// [`claimants`](Self::claimants).
    pub fn ranked(&self, closeness: impl Fn(&Plugin) -> Option<usize>) -> Vec<&Plugin> {
        let mut claimants: Vec<_> =
            self.plugins.iter().filter(|plugin| closeness(plugin).is_some()).collect();
        claimants.sort_by_key(|plugin| {
            (Reverse(closeness(plugin)), plugin.origin == PluginOrigin::BuiltIn)
        });
        claimants
    }
}

fn libraries(folder: &Path) -> Result<Vec<PathBuf>> {
    let list = || folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>();
    let mut paths: Vec<PathBuf> = list().map_err(|cause| {
        Error::Usage(format!("cannot read the plugin folder {}: {cause}", folder.display()))
    })?;
    paths.sort();
    // An installed library often has several names, such as `liba.so` and `liba.so.1`.
    let mut files = BTreeSet::new();
    paths.retain(|path| {
        let name = path.to_string_lossy();
        name.rsplit('.').find(|part| part.parse::<u32>().is_err()) == Some("so")
            && path.is_file()
            && files.insert(path.canonicalize().ok())
    });
    Ok(paths)
}
