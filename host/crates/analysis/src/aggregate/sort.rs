//! `--sort` for records: the keys that group them, and the measures that rank the groups.

use hwtrace_engine::plugin::{Measure, Table};

use crate::hidden_measure_name;

/// The keys that `words` name, after the `usual` ones if there are none or the first has a `+`.
pub fn with_usual_keys(words: &[String], usual: &[impl AsRef<str>]) -> Vec<String> {
    let adds = words.first().is_none_or(|first| first.starts_with('+'));
    let named = words.iter().map(|word| word.trim().trim_start_matches('+'));
    usual.iter().map(AsRef::as_ref).filter(|_| adds).chain(named).map(String::from).collect()
}

pub struct Sort {
    pub keys: Vec<String>,
    pub ranks: Vec<String>,
    /// The names of all the measures, with `ranks` first.
    pub measures: Vec<String>,
}

impl Sort {
    /// A column hides a measure of the same name, which is then called [`hidden_measure_name`].
    pub fn new(words: &[String], table: &Table, measures: &[Measure]) -> Self {
        let known = measures.iter().map(|measure| &measure.name);
        let (mut keys, mut ranks) = (Vec::new(), Vec::new());
        for word in words.iter().map(|word| word.trim()) {
            let is_meant = |name: &&String| match table.column(name) {
                Ok(_) => hidden_measure_name(name) == word,
                Err(_) => *name == word,
            };
            match known.clone().find(is_meant) {
                Some(measure) if ranks.contains(measure) => {}
                Some(measure) => ranks.push(measure.clone()),
                None if keys.iter().any(|key| key == word) => {}
                None => keys.push(word.to_owned()),
            }
        }
        let measures =
            ranks.iter().chain(known.filter(|name| !ranks.contains(name))).cloned().collect();
        Self { keys, ranks, measures }
    }
}
