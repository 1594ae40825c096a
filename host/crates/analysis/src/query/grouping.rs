//! Groups the rows of a table by keys, and measures each group.

use hwtrace_capture::text::unknown_name;
use hwtrace_capture::{Error, Result};
use hwtrace_engine::plugin::{Measure, Table, View};
use hwtrace_engine::select::Filter;
use hwtrace_engine::{Analysis, Input, Key, MemoryKey, Needs, Order, PlaceKey, Stream, Value};
use hwtrace_plugin_api::{Aggregate, Role};

use super::grouper::Grouper;
use super::groups::Groups;
use super::measure::{Meters, Readings};
use crate::Section;

/// Says what is wrong with a table that a plugin declared, if anything is.
pub fn check_table(table: &Table) -> Result<(), String> {
    let check = || -> Result<()> {
        Meters::new(&table.measures, table)?;
        table
            .views
            .iter()
            .try_for_each(|view| Plan::new(table, view, &table.measures).map(drop))?;
        table.samples.iter().try_for_each(|sample| Filter::parse(&sample.filter, table).map(drop))
    };
    check().map_err(|error| error.to_string())
}

#[derive(Clone, Copy)]
pub(super) enum GroupKey {
    Place(PlaceKey),
    /// A column, or something that follows from it.
    Cell(usize, Option<MemoryKey>),
}

impl GroupKey {
    /// A column hides a host key of the same name.
    fn parse(name: &str, table: &Table) -> Result<Self> {
        let mut memory_keys = (MemoryKey::NAMES.into_iter())
            .filter_map(|(name, key)| Some((name, Self::Cell(table.role(key.role())?, Some(key)))));
        match Key::find(name, table) {
            Some(Key::Place(key)) => Ok(Self::Place(key)),
            Some(Key::Column(column)) => Ok(Self::Cell(column, None)),
            None => {
                let known = Key::names(table).chain(memory_keys.clone().map(|(name, _)| name));
                let found = memory_keys.find_map(|(known, key)| (known == name).then_some(key));
                found.ok_or_else(|| Error::Usage(unknown_name("sort key", name, known)))
            }
        }
    }

    fn name(self, table: &Table) -> &str {
        match self {
            Self::Place(key) => key.name(),
            Self::Cell(_, Some(key)) => key.name(),
            Self::Cell(column, None) => &table.columns[column].name,
        }
    }
}

/// A [`View`], resolved against its table.
#[derive(Clone)]
pub(super) struct Plan<'a> {
    pub table: &'a Table,
    pub keys: Vec<GroupKey>,
    pub filter: Filter,
    pub meters: Meters,
    pub measure_names: Vec<String>,
    first_adds_up: bool,
    /// Those that its keys and measures read.
    pub columns: Vec<usize>,
}

impl<'a> Plan<'a> {
    fn new(table: &'a Table, view: &View, known: &[Measure]) -> Result<Self> {
        let named = |name: &String| {
            let names = known.iter().map(|measure| measure.name.as_str());
            let found = known.iter().find(|measure| measure.name == *name);
            found.ok_or_else(|| Error::Usage(unknown_name("measure", name, names)))
        };
        let measures: Vec<&Measure> = match view.measures.is_empty() {
            true => known.iter().collect(),
            false => view.measures.iter().map(named).collect::<Result<_>>()?,
        };
        let mut plan = Self {
            table,
            keys: view
                .sort
                .iter()
                .map(|name| GroupKey::parse(name, table))
                .collect::<Result<_>>()?,
            filter: Filter::parse(&view.filter, table)?,
            measure_names: measures.iter().map(|measure| measure.name.clone()).collect(),
            first_adds_up: measures
                .first()
                .is_some_and(|it| [Aggregate::COUNT, Aggregate::SUM].contains(&it.aggregate)),
            meters: Meters::new(measures, table)?,
            columns: Vec::new(),
        };
        let keys = plan.cell_keys().map(|(column, _)| column).chain(plan.code_column());
        plan.columns = keys.chain(plan.meters.columns()).collect();
        Ok(plan)
    }

    pub fn place_keys(&self) -> impl Iterator<Item = PlaceKey> {
        self.keys.iter().filter_map(|key| match *key {
            GroupKey::Place(key) => Some(key),
            GroupKey::Cell(..) => None,
        })
    }

    pub fn cell_keys(&self) -> impl Iterator<Item = (usize, Option<MemoryKey>)> {
        self.keys.iter().filter_map(|key| match *key {
            GroupKey::Place(_) => None,
            GroupKey::Cell(column, memory_key) => Some((column, memory_key)),
        })
    }

    pub fn code_column(&self) -> Option<usize> {
        self.table.role(Role::CODE_ADDRESS).filter(|_| self.place_keys().any(PlaceKey::reads_code))
    }
}

/// The analysis that gives one view of a table.
pub struct Grouping<'a> {
    input: &'a Input<'a>,
    needs: Needs,
    plan: Plan<'a>,
    groups: Groups,
}

impl<'a> Grouping<'a> {
    pub fn new(input: &'a Input<'a>, trace: usize, table: usize, view: &View) -> Result<Self> {
        Self::measuring(
            input,
            trace,
            table,
            view,
            &input.traces[trace].schema.tables[table].measures,
        )
    }

    /// As [`Grouping::new`], with `measures` in place of the table's own.
    pub fn measuring(
        input: &'a Input<'a>,
        trace: usize,
        table: usize,
        view: &View,
        measures: &[Measure],
    ) -> Result<Self> {
        let plan = Plan::new(&input.traces[trace].schema.tables[table], view, measures)?;
        let mut needs = Needs::new(trace, Stream::Table(table), Order::Any);
        needs.contexts = plan.place_keys().next().is_some()
            || plan.cell_keys().any(|(_, key)| key == Some(MemoryKey::DataSymbol));
        needs.columns = [plan.columns.clone(), plan.filter.columns()].concat();
        Ok(Self { input, needs, groups: Groups::new(&plan), plan })
    }

    /// Each measure over all the rows that pass the view's filter.
    pub fn totals(&self) -> Vec<(String, Value)> {
        let (meters, mut values) = (&self.plan.meters, Vec::new());
        let mut whole = meters.readings();
        meters.merge(&mut whole, &self.groups.readings, &vec![0; self.groups.count()], 1);
        meters.append_values(&whole, std::slice::from_mut(&mut values));
        self.plan.measure_names.iter().cloned().zip(values).collect()
    }

    /// The groups, ranked by their first measure.
    pub fn into_section(self, title: &str) -> Section {
        self.section(title, 0..self.groups.count(), &self.groups.readings)
    }

    /// As [`Grouping::into_section`], but may leave out groups that rank below the first `limit`.
    /// With many groups, making their rows costs more than counting them did.
    pub fn into_leaders(self, title: &str, limit: usize) -> Section {
        let (meters, count) = (&self.plan.meters, self.groups.count());
        let counts = meters.first_counts(&self.groups.readings, count);
        let Some(counts) = counts.filter(|_| limit < count) else {
            return self.into_section(title);
        };
        let least = *counts.clone().select_nth_unstable(count - 1 - limit).1;
        let leaders: Vec<_> = (0..count).filter(|&group| counts[group] >= least).collect();
        let mut numbers = vec![leaders.len() as u32; count];
        (0..).zip(&leaders).for_each(|(number, &group)| numbers[group] = number);
        let mut readings = meters.readings();
        meters.merge(&mut readings, &self.groups.readings, &numbers, leaders.len() + 1);
        Section {
            omitted_rows: count - leaders.len(),
            whole: Some(counts.iter().sum()),
            ..self.section(title, leaders.into_iter(), &readings)
        }
    }

    /// `readings` are those of `groups`, in order.
    fn section(
        &self,
        title: &str,
        groups: impl Iterator<Item = usize>,
        readings: &Readings,
    ) -> Section {
        let plan = &self.plan;
        let mut rows: Vec<_> = groups.map(|group| self.groups.keys_of(group, plan)).collect();
        plan.meters.append_values(readings, &mut rows);
        let keys = plan.keys.iter().map(|key| key.name(plan.table));
        let measures = plan.measure_names.iter().map(String::as_str);
        Section {
            lacks_shares: !plan.first_adds_up,
            ..Section::ranked(title, keys, measures, rows)
        }
    }
}

impl<'a> Analysis<'a> for Grouping<'a> {
    type Worker = Grouper<'a>;

    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn worker(&self) -> Grouper<'a> {
        Grouper::new(self.input, self.plan.clone())
    }

    fn merge(&mut self, worker: Grouper<'a>) {
        self.groups.merge(worker.groups, &self.plan);
    }
}
