//! `--sort` for records: the keys that group them, and the measures that rank the groups.

use hwtrace_engine::plugin::{Measure, Table};

use crate::hidden_measure_name;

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
