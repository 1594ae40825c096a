//! What depends on the CPU's model, read from TOML.

use std::collections::BTreeMap;

use hwtrace_plugin_api::Result;
use serde::Deserialize;

/// A MIDR's implementer and part number.
const MODEL_BITS: u64 = 0xff00_fff0;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Models {
    #[serde(rename = "family")]
    families: Vec<Family>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Family {
    /// Each model's MIDR, by its name.
    midr: BTreeMap<String, u64>,
    #[serde(default)]
    sources: BTreeMap<u16, SourceDefinition>,
    /// The names of implementation-defined events, by bit number.
    #[serde(default)]
    events: BTreeMap<u8, String>,
}

/// What one code of the data source packet stands for.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceDefinition {
    pub name: String,
    pub level: Option<Level>,
    pub snoop: Option<Snoop>,
    #[serde(default)]
    pub peer: bool,
    #[serde(default)]
    pub remote: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    L1,
    L2,
    L3,
    FarL3,
    RemoteCache,
    Ram,
    RemoteRam,
    Io,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Snoop {
    None,
    Hit,
    Modified,
}

/// All that is known of one model. It is empty for an unknown one.
#[derive(Default)]
pub struct Model {
    pub name: Option<String>,
    pub sources: BTreeMap<u16, SourceDefinition>,
    pub events: BTreeMap<u8, String>,
}

impl Models {
    /// The bundled families, then those of the user's file.
    pub fn load(path: Option<&str>) -> Result<Self> {
        let mut models = Self::parse(include_str!("models.toml"))?;
        if let Some(path) = path {
            let read = || Self::parse(&std::fs::read_to_string(path)?);
            let own =
                read().map_err(|error| format!("cannot read CPU models from {path}: {error}"))?;
            models.families.extend(own.families);
        }
        Ok(models)
    }

    fn parse(text: &str) -> Result<Self> {
        let models: Self = toml::from_str(text).map_err(|error| {
            let before = text.bytes().take(error.span().unwrap_or_default().start);
            let line = 1 + before.filter(|&byte| byte == b'\n').count();
            format!("line {line}: {}", error.message())
        })?;
        let mut bits = models.families.iter().flat_map(|family| family.events.keys());
        match bits.find(|&&bit| u32::from(bit) >= u64::BITS) {
            Some(bit) => Err(format!("there is no event bit {bit}: they go from 0 to 63").into()),
            None => Ok(models),
        }
    }

    /// Merges the families that list `midr`. A later entry replaces an earlier one.
    pub fn find(&self, midr: u64) -> Model {
        let mut model = Model::default();
        for family in &self.families {
            let same = |(_, other): &(&String, &u64)| (**other ^ midr) & MODEL_BITS == 0;
            if let Some((name, _)) = family.midr.iter().find(same) {
                model.name = Some(name.clone());
                model.sources.extend(family.sources.clone());
                model.events.extend(family.events.clone());
            }
        }
        model
    }
}
