//! A config's `[plugins.NAME]` tables: version pins, and the plugins' own options.

use std::path::PathBuf;

use hwtrace_api::plugin_api::OptionType;
use hwtrace_api::{PluginValue, Registry, Result};
use semver::VersionReq;

use super::document::{ConfigEntry, ConfigLine};

/// What the config says of the plugins. It can be checked only once they are loaded.
#[derive(Clone, Debug, Default)]
pub(super) struct PluginSettings {
    pins: Vec<(ConfigLine, String, VersionReq)>,
    options: Vec<Setting>,
}

#[derive(Clone, Debug)]
struct Setting {
    location: ConfigLine,
    value: PluginValue,
    /// Its type in the file and, for a string, what it would mean as a path.
    written_as: (OptionType, Option<PathBuf>),
}

impl PluginSettings {
    pub fn read(&mut self, plugins: &ConfigEntry<'_, '_>) -> Result<()> {
        for plugin in plugins.table()? {
            let name = plugin.key.to_owned();
            let mut pin = (plugin.location(), name.clone(), None);
            for entry in plugin.table()? {
                if entry.key == "version" {
                    let version = entry
                        .string()?
                        .parse()
                        .map_err(|error| entry.error(format_args!("bad version: {error}")))?;
                    pin = (entry.location(), name.clone(), Some(version));
                    continue;
                }
                let (text, written_as) = match entry.value.as_bool() {
                    Some(on) => (on.to_string(), (OptionType::BOOL, None)),
                    None if entry.value.is_integer() => {
                        (entry.word()?, (OptionType::INTEGER, None))
                    }
                    None => (entry.string()?.to_owned(), (OptionType::TEXT, entry.path().ok())),
                };
                let value =
                    PluginValue { plugin: name.clone(), name: entry.key.to_owned(), value: text };
                self.options.push(Setting { location: entry.location(), value, written_as });
            }
            self.pins.push((pin.0, pin.1, pin.2.unwrap_or(VersionReq::STAR)));
        }
        Ok(())
    }

    /// Checks the pins and options against `registry`, and gives the options' values.
    pub fn values(&self, registry: &Registry) -> Result<Vec<PluginValue>> {
        for (location, name, wanted) in &self.pins {
            let plugin = registry.named(name).map_err(|fault| location.error(fault))?;
            if *wanted != VersionReq::STAR && !wanted.matches(&plugin.version) {
                let (version, origin) = (&plugin.version, &plugin.origin);
                return Err(location.error(format_args!(
                    "needs {name} {wanted}, and {version} is loaded ({origin})"
                )));
            }
        }
        self.options.iter().map(|setting| setting.value(registry)).collect()
    }
}

impl Setting {
    fn value(&self, registry: &Registry) -> Result<PluginValue> {
        let declared = self.value.spec(registry).map_err(|fault| self.location.error(fault))?.kind;
        let wanted = match (declared, &self.written_as) {
            (OptionType::PATH, (_, Some(path))) => {
                let fault = || format!("a plugin takes only paths in UTF-8, and {path:?} is not");
                let value = path.to_str().ok_or_else(|| self.location.error(fault()))?.to_owned();
                return Ok(PluginValue { value, ..self.value.clone() });
            }
            (declared, (written, _)) if declared == *written => return Ok(self.value.clone()),
            (OptionType::BOOL, _) => "true or false",
            (OptionType::INTEGER, _) => "an integer",
            (OptionType::PATH, _) => "a path",
            _ => "a string",
        };
        Err(self.location.error(format_args!("`{}` takes {wanted}", self.value.name)))
    }
}
