//! Resolves the names in a view against its table.

use hwtrace_capture::text::unknown_name;
use hwtrace_capture::{Error, Result};
use hwtrace_engine::Key;
use hwtrace_engine::plugin::{Measure, Table, View};
use hwtrace_engine::select::Filter;

use super::bin::BinLayout;
use super::measure::MeasureSet;
use super::tally::Tally;
use crate::key_list::distinct;

/// Says what is wrong with a table that a plugin declared, if anything is.
pub fn check_table(table: &Table) -> Result<(), String> {
    let check = || -> Result<()> {
        MeasureSet::new(&table.measures, table)?;
        table
            .views
            .iter()
            .chain(&table.findings)
            .try_for_each(|view| ViewPlan::new(table, view, &table.measures).map(drop))?;
        table.samples.iter().try_for_each(|sample| Filter::parse(&sample.filter, table).map(drop))
    };
    check().map_err(|error| error.to_string())
}

/// A [`View`], resolved against its table.
pub(super) struct ViewPlan<'a> {
    pub table: &'a Table,
    pub keys: Vec<Key>,
    pub filter: Filter,
    pub measures: MeasureSet,
    pub layout: BinLayout,
    pub measure_names: Vec<String>,
    /// Whether the first measure is a count or a sum, so that a share of its total has a meaning.
    pub first_adds_up: bool,
    /// The stored columns that its keys and measures read.
    pub columns: Vec<usize>,
}

impl<'a> ViewPlan<'a> {
    pub fn new(table: &'a Table, view: &View, known: &[Measure]) -> Result<Self> {
        let named = |name: &String| {
            let names = known.iter().map(|measure| measure.name.as_str());
            let found = known.iter().find(|measure| measure.name == *name);
            found.ok_or_else(|| Error::Usage(unknown_name("measure", name, names)))
        };
        let measures: Vec<&Measure> = match view.measures.is_empty() {
            true => known.iter().collect(),
            false => view.measures.iter().map(named).collect::<Result<_>>()?,
        };
        let key = |name: &String| Key::parse(name, table, "sort key");
        let keys = distinct(view.sort.iter().map(key))?;
        let filter = Filter::parse(&view.filter, table)?;
        let measure_names = measures.iter().map(|measure| measure.name.clone()).collect();
        let first_adds_up = measures.first().is_some_and(|it| it.adds_up());
        let measures = MeasureSet::new(measures, table)?;
        let cells = keys.iter().filter(|key| key.of_place().is_none()).count();
        let layout = BinLayout::new(
            measures.filters.len(),
            measures.histograms.len(),
            cells < keys.len(),
            cells,
        );
        let columns =
            keys.iter().flat_map(|key| key.inputs(table)).chain(measures.columns()).collect();
        Ok(Self { table, keys, filter, measures, layout, measure_names, first_adds_up, columns })
    }

    /// An empty table of its bins.
    pub fn new_tally(&self) -> Tally {
        Tally::new(self.layout.key_len(), self.measures.reductions())
    }

    /// The keys that do not describe a row's thread or code.
    pub fn cell_keys(&self) -> impl Iterator<Item = Key> {
        self.keys.iter().copied().filter(|key| key.of_place().is_none())
    }
}
