//! Groups the rows of a table by keys, and measures each group.

use std::hash::Hash;

use hwtrace_plugin_api::{ContextId, Role};
use rustc_hash::FxHashMap;

use super::measure::{Meter, Readings};
use super::{Filter, Key, Place, PlaceKey};
use crate::engine::{Analysis, Batch, Cells, Input, Needs, Order, Rows, Stream, Worker};
use crate::machine::Machine;
use crate::plugin::{Measure, Table, View};
use crate::table::{Section, Value};
use crate::text::unknown_name;
use crate::{Error, Result};

/// The group of the rows that fail the view's filter.
const LEFT_OUT: u32 = 0;

/// Says what is wrong with a table that a plugin declared, if anything is.
pub fn check_table(table: &Table) -> Result<(), String> {
    table.check_columns()?;
    let check = || -> Result<()> {
        table.measures.iter().try_for_each(|measure| Meter::new(measure, table).map(drop))?;
        table.views.iter().try_for_each(|view| Plan::new(table, view).map(drop))?;
        table.samples.iter().try_for_each(|sample| Filter::parse(&sample.filter, table).map(drop))
    };
    check().map_err(|error| error.to_string())
}

/// A [`View`], resolved against its table.
#[derive(Clone)]
struct Plan<'a> {
    table: &'a Table,
    keys: Vec<Key>,
    filter: Filter,
    measures: Vec<(String, Meter)>,
}

impl<'a> Plan<'a> {
    fn new(table: &'a Table, view: &View) -> Result<Self> {
        let named = |name: &String| {
            let known = table.measures.iter().map(|measure| measure.name.as_str());
            let found = table.measures.iter().find(|measure| measure.name == *name);
            found.ok_or_else(|| Error::Usage(unknown_name("measure", name, known)))
        };
        let measures: Vec<&Measure> = match view.measures.is_empty() {
            true => table.measures.iter().collect(),
            false => view.measures.iter().map(named).collect::<Result<_>>()?,
        };
        let meter = |measure: &Measure| Ok((measure.name.clone(), Meter::new(measure, table)?));
        Ok(Self {
            table,
            keys: view.sort.iter().map(|name| Key::parse(name, table)).collect::<Result<_>>()?,
            filter: Filter::parse(&view.filter, table)?,
            measures: measures.into_iter().map(meter).collect::<Result<_>>()?,
        })
    }

    fn place_keys(&self) -> impl Iterator<Item = PlaceKey> {
        self.keys.iter().filter_map(Key::place)
    }

    fn column_keys(&self) -> impl Iterator<Item = usize> {
        self.keys.iter().filter_map(Key::column)
    }

    fn code_column(&self) -> Option<usize> {
        self.table.role(Role::CODE_ADDRESS).filter(|_| self.place_keys().any(PlaceKey::reads_code))
    }

    fn meters(&self) -> impl Iterator<Item = &Meter> {
        self.measures.iter().map(|(_, meter)| meter)
    }
}

/// Numbers distinct items in the order they come.
struct Numbering<T> {
    numbers: FxHashMap<T, u32>,
    items: Vec<T>,
}

impl<T: Clone + Eq + Hash> Numbering<T> {
    /// Gives [`LEFT_OUT`] to a placeholder, which no later item equals.
    fn new(placeholder: T) -> Self {
        Self { numbers: FxHashMap::default(), items: vec![placeholder] }
    }

    #[inline]
    fn number(&mut self, item: T) -> u32 {
        match self.numbers.get(&item) {
            Some(&number) => number,
            None => self.add(item),
        }
    }

    /// Numbers the items of another numbering, whose placeholder comes first.
    fn absorb(&mut self, items: impl ExactSizeIterator<Item = T>) -> Vec<u32> {
        self.numbers.reserve(items.len().saturating_sub(self.items.len()));
        [LEFT_OUT].into_iter().chain(items.skip(1).map(|item| self.number(item))).collect()
    }

    #[cold]
    fn add(&mut self, item: T) -> u32 {
        let number = self.items.len() as u32;
        self.items.push(item.clone());
        self.numbers.insert(item, number);
        number
    }
}

/// One value of a column, within the group that the keys before it give.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Subgroup {
    outer: u32,
    present: bool,
    /// 0 if the value is absent.
    raw: u64,
}

/// Groups and their readings. A group is numbered one key at a time: first its place, then a
/// [`Subgroup`] for each column. So a row costs a lookup of two words for each key, and names are
/// resolved once, at the end.
struct Groups {
    places: Numbering<Vec<Value>>,
    levels: Vec<(usize, Numbering<Subgroup>)>,
    readings: Vec<Readings>,
}

impl Groups {
    fn new(plan: &Plan<'_>) -> Self {
        let level = |column| (column, Numbering::new(Subgroup::default()));
        Self {
            places: Numbering::new(Vec::new()),
            levels: plan.column_keys().map(level).collect(),
            readings: plan.meters().map(|_| Readings::default()).collect(),
        }
    }

    fn count(&self) -> usize {
        self.levels.last().map_or(self.places.items.len(), |(_, level)| level.items.len())
    }

    fn merge(&mut self, other: Groups, plan: &Plan<'_>) {
        let mut numbers = self.places.absorb(other.places.items.into_iter());
        for ((column, own), (_, level)) in self.levels.iter_mut().zip(other.levels) {
            let column = &plan.table.columns[*column];
            numbers = own.absorb(level.items.into_iter().map(|item| Subgroup {
                outer: numbers[item.outer as usize],
                raw: column.canonical(item.raw),
                ..item
            }));
        }
        let count = self.count();
        for ((meter, own), other) in plan.meters().zip(&mut self.readings).zip(&other.readings) {
            meter.merge(own, other, &numbers, count);
        }
    }

    /// A group's keys, with room for its measures.
    fn keys_of(&self, mut group: usize, plan: &Plan<'_>) -> Vec<Value> {
        let mut row = Vec::with_capacity(plan.keys.len() + plan.measures.len());
        for (column, level) in self.levels.iter().rev() {
            let Subgroup { outer, present, raw } = level.items[group];
            row.push(if present { plan.table.columns[*column].value(raw) } else { Value::Absent });
            group = outer as usize;
        }
        row.reverse();
        let places = plan.keys.iter().enumerate().filter(|(_, key)| matches!(key, Key::Place(_)));
        for ((index, _), value) in places.zip(&self.places.items[group]) {
            row.insert(index, value.clone());
        }
        row
    }
}

/// The analysis that gives one view of a table.
pub struct Grouping<'a> {
    machine: &'a Machine,
    needs: Needs,
    plan: Plan<'a>,
    groups: Groups,
}

impl<'a> Grouping<'a> {
    pub fn new(input: &'a Input<'a>, trace: usize, table: usize, view: &View) -> Result<Self> {
        let plan = Plan::new(&input.traces[trace].schema.tables[table], view)?;
        let mut needs = Needs::new(trace, Stream::Table(table), Order::Any);
        needs.contexts = plan.place_keys().next().is_some();
        needs
            .columns
            .extend(plan.column_keys().chain(plan.code_column()).chain(plan.filter.columns()));
        needs.columns.extend(plan.meters().flat_map(Meter::columns));
        Ok(Self { machine: &input.machine, needs, groups: Groups::new(&plan), plan })
    }

    /// Each measure over all the rows that pass the view's filter.
    pub fn totals(&self) -> Vec<(String, Value)> {
        let into_one: Vec<_> =
            (0..self.groups.count() as u32).map(|group| u32::from(group != LEFT_OUT)).collect();
        let total = |((name, meter), readings): (&(String, Meter), _)| {
            let mut whole = Readings::default();
            meter.merge(&mut whole, readings, &into_one, 2);
            (name.clone(), meter.values(&whole).swap_remove(1))
        };
        self.plan.measures.iter().zip(&self.groups.readings).map(total).collect()
    }

    /// The groups, ranked by their first measure.
    pub fn into_section(self, title: &str) -> Section {
        let Self { plan, groups, .. } = self;
        let mut rows: Vec<_> = (1..groups.count()).map(|at| groups.keys_of(at, &plan)).collect();
        for (meter, readings) in plan.meters().zip(&groups.readings) {
            let values = meter.values(readings).into_iter().skip(1);
            rows.iter_mut().zip(values).for_each(|(row, value)| row.push(value));
        }
        let keys = plan.keys.iter().map(|key| key.name(plan.table));
        Section::ranked(title, keys, plan.measures.iter().map(|(name, _)| name.as_str()), rows)
    }
}

impl<'a> Analysis<'a> for Grouping<'a> {
    type Worker = Grouper<'a>;

    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn worker(&self) -> Grouper<'a> {
        let (plan, groups) = (self.plan.clone(), Groups::new(&self.plan));
        Grouper { machine: self.machine, plan, sites: FxHashMap::default(), groups }
    }

    fn merge(&mut self, worker: Grouper<'a>) {
        self.groups.merge(worker.groups, &self.plan);
    }
}

pub struct Grouper<'a> {
    machine: &'a Machine,
    plan: Plan<'a>,
    sites: FxHashMap<(ContextId, Option<u64>), u32>,
    groups: Groups,
}

impl Grouper<'_> {
    fn group_by_place(&mut self, rows: &Rows, passing: &[usize], groups: &mut [u32]) {
        let Self { machine, plan, sites, groups: Groups { places, .. } } = self;
        if plan.place_keys().next().is_none() {
            let everyone = places.number(Vec::new());
            return passing.iter().for_each(|&row| groups[row] = everyone);
        }
        let code = plan.code_column();
        for &row in passing {
            let (context, address) = (rows.contexts[row], rows.get(code, row));
            groups[row] = *sites.entry((context, address)).or_insert_with(|| {
                let place = Place::new(machine, context, address);
                places.number(plan.place_keys().map(|key| key.value(place)).collect())
            });
        }
    }
}

impl Worker for Grouper<'_> {
    type Prepared = ();

    fn process(&mut self, batch: &Batch) {
        let rows = &batch.rows;
        let passing = self.plan.filter.passing(rows);
        if passing.is_empty() {
            return;
        }
        let mut groups = vec![LEFT_OUT; rows.len];
        self.group_by_place(rows, &passing, &mut groups);
        for (column, level) in &mut self.groups.levels {
            let Cells { values, present } = &rows.columns[*column];
            for &row in &passing {
                let (outer, present) = (groups[row], present[row]);
                let raw = values[row] * u64::from(present);
                groups[row] = level.number(Subgroup { outer, present, raw });
            }
        }
        let count = self.groups.count();
        for (meter, readings) in self.plan.meters().zip(&mut self.groups.readings) {
            meter.add(readings, rows, &groups, count);
        }
    }
}
