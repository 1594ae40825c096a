//! `--sort` for records: the keys that group them, and the measures that rank the groups.

use crate::plugin::{Measure, Table};

pub struct Sort {
    pub keys: Vec<String>,
    pub ranks: Vec<String>,
    /// The names of all the measures, with `ranks` first.
    pub measures: Vec<String>,
}

impl Sort {
    /// A column hides a measure of the same name.
    pub fn new(words: &[String], table: &Table, measures: &[Measure]) -> Self {
        let known = measures.iter().map(|measure| &measure.name);
        let is_rank = |word: &String| {
            known.clone().any(|name| name == word)
                && table.columns.iter().all(|it| it.name != *word)
        };
        let (ranks, keys): (Vec<_>, _) =
            words.iter().map(|word| word.trim().to_owned()).partition(is_rank);
        let measures =
            ranks.iter().chain(known.filter(|name| !ranks.contains(name))).cloned().collect();
        Self { keys, ranks, measures }
    }
}
