//! What one source, the command line or a part of a config, says of some settings.

use std::collections::BTreeMap;

use clap::ArgMatches;
use clap::parser::ValueSource;
use hwtrace_api::{Error, Result};

use super::flag::{Edit, Flag};

/// The edits of each flag that is set, by its name. A switch that a config turns off has none.
#[derive(Clone, Default)]
pub struct Layer<T>(BTreeMap<String, Vec<Edit<T>>>);

impl<T: Clone + Default + 'static> Layer<T> {
    /// What the user typed for `flags`.
    pub fn typed(flags: &[Flag<T>], matches: &ArgMatches) -> Result<Self> {
        let mut layer = Self::default();
        for flag in flags {
            let Ok(Some(values)) = matches.try_get_raw(flag.name()) else { continue };
            if matches.value_source(flag.name()) == Some(ValueSource::CommandLine) {
                let edits =
                    values.map(|value| flag.parse(flag.name(), value)).collect::<Result<_, _>>();
                layer.set(flag, edits.map_err(Error::Usage)?);
            }
        }
        Ok(layer)
    }

    pub fn set(&mut self, flag: &Flag<T>, edits: Vec<Edit<T>>) {
        self.0.insert(flag.name().to_owned(), edits);
    }

    /// This layer, with `lower` for what it does not set.
    #[must_use]
    pub fn over(mut self, lower: &Self) -> Self {
        for (name, edits) in &lower.0 {
            match self.0.get_mut(name) {
                // These two add up, and the higher layer wins: the first folder, and the last value.
                Some(own) if name == "plugin-dir" => own.extend_from_slice(edits),
                Some(own) if name == "plugin-option" => _ = own.splice(..0, edits.clone()),
                Some(_) => {}
                None => _ = self.0.insert(name.clone(), edits.clone()),
            }
        }
        self
    }

    #[must_use]
    pub fn without(mut self, name: &str) -> Self {
        self.0.remove(name);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn sets(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|edits| !edits.is_empty())
    }

    /// The default settings, with all the edits made.
    pub fn resolve(&self) -> T {
        let mut settings = T::default();
        self.0.values().flatten().for_each(|edit| edit(&mut settings));
        settings
    }

    /// Refuses two of `flags` that exclude each other. clap sees only those that are typed.
    pub fn check_conflicts(&self, flags: &[Flag<T>]) -> Result<()> {
        let all = clap::Command::new("").args(flags.iter().map(|flag| &flag.arg));
        for flag in flags.iter().filter(|flag| self.sets(flag.name())) {
            let mut others =
                all.get_arg_conflicts_with(&flag.arg).into_iter().map(|it| it.get_id());
            if let Some(other) = others.find(|other| self.sets(other.as_str())) {
                return Err(Error::Usage(format!(
                    "--{} cannot be used with --{other}",
                    flag.name()
                )));
            }
        }
        Ok(())
    }
}
