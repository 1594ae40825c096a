//! Groups the rows of a table by keys, and measures each group.

use std::hash::Hash;

use hwtrace_plugin_api::{ContextId, Role};
use rustc_hash::FxHashMap;

use super::measure::{Meter, Readings};
use super::{Filter, Key, Place, PlaceKey};
use crate::engine::{Analysis, Batch, Input, Needs, Order, Rows, Stream, Worker};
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

    fn new_readings(&self) -> Vec<Readings> {
        self.meters().map(|_| Readings::default()).collect()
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

    #[cold]
    fn add(&mut self, item: T) -> u32 {
        let number = self.items.len() as u32;
        self.items.push(item.clone());
        self.numbers.insert(item, number);
        number
    }
}

/// The analysis that gives one view of a table.
pub struct Grouping<'a> {
    machine: &'a Machine,
    needs: Needs,
    plan: Plan<'a>,
    groups: Numbering<Vec<Value>>,
    readings: Vec<Readings>,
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
        let (groups, readings) = (Numbering::new(Vec::new()), plan.new_readings());
        Ok(Self { machine: &input.machine, needs, plan, groups, readings })
    }

    /// Each measure over all the rows that pass the view's filter.
    pub fn totals(&self) -> Vec<(String, Value)> {
        let into_one: Vec<_> =
            (0..self.groups.items.len() as u32).map(|group| u32::from(group != LEFT_OUT)).collect();
        let total = |((name, meter), readings): (&(String, Meter), _)| {
            let mut whole = Readings::default();
            meter.merge(&mut whole, readings, &into_one, 2);
            (name.clone(), meter.values(&whole).swap_remove(1))
        };
        self.plan.measures.iter().zip(&self.readings).map(total).collect()
    }

    /// The groups, ranked by their first measure.
    pub fn into_section(self, title: &str) -> Section {
        let Self { plan, groups, readings, .. } = self;
        let mut rows = groups.items;
        for (meter, readings) in plan.meters().zip(&readings) {
            rows.iter_mut().zip(meter.values(readings)).for_each(|(row, value)| row.push(value));
        }
        rows.swap_remove(LEFT_OUT as usize);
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
        Grouper {
            machine: self.machine,
            sites: FxHashMap::default(),
            places: Numbering::new(Vec::new()),
            levels: self
                .plan
                .column_keys()
                .map(|column| (column, Numbering::new((LEFT_OUT, None))))
                .collect(),
            readings: self.plan.new_readings(),
            plan: self.plan.clone(),
        }
    }

    fn merge(&mut self, worker: Grouper<'a>) {
        let renumber = |group| {
            if group == LEFT_OUT { LEFT_OUT } else { self.groups.number(worker.keys_of(group)) }
        };
        let groups: Vec<_> = (0..worker.group_count() as u32).map(renumber).collect();
        for ((meter, own), other) in
            self.plan.meters().zip(&mut self.readings).zip(&worker.readings)
        {
            meter.merge(own, other, &groups, self.groups.items.len());
        }
    }
}

/// Numbers a row's group one key at a time: first its place, then (group so far, value) for each
/// column. So a row costs a lookup of two words for each key, and names are resolved once.
pub struct Grouper<'a> {
    machine: &'a Machine,
    plan: Plan<'a>,
    sites: FxHashMap<(ContextId, Option<u64>), u32>,
    places: Numbering<Vec<Value>>,
    levels: Vec<(usize, Level)>,
    readings: Vec<Readings>,
}

type Level = Numbering<(u32, Option<u64>)>;

impl Grouper<'_> {
    fn group_count(&self) -> usize {
        self.levels.last().map_or(self.places.items.len(), |(_, level)| level.items.len())
    }

    fn group_by_place(&mut self, rows: &Rows) -> Vec<u32> {
        let Self { machine, plan, sites, places, .. } = self;
        let passes = plan.filter.evaluate(rows).into_iter();
        if plan.place_keys().next().is_none() {
            let everyone = passes.as_slice().contains(&true).then(|| places.number(Vec::new()));
            return passes.map(|passes| everyone.filter(|_| passes).unwrap_or(LEFT_OUT)).collect();
        }
        let code = plan.code_column();
        let mut group = |row: usize| {
            let (context, address) = (rows.contexts[row], rows.get(code, row));
            *sites.entry((context, address)).or_insert_with(|| {
                let place = Place::new(machine, context, address);
                places.number(plan.place_keys().map(|key| key.value(place)).collect())
            })
        };
        passes.enumerate().map(|(row, passes)| if passes { group(row) } else { LEFT_OUT }).collect()
    }

    fn keys_of(&self, mut group: u32) -> Vec<Value> {
        let mut cells = Vec::new();
        for (column, level) in self.levels.iter().rev() {
            let (outer, raw) = level.items[group as usize];
            cells
                .push(raw.map_or(Value::Absent, |raw| self.plan.table.columns[*column].value(raw)));
            group = outer;
        }
        let mut places = self.places.items[group as usize].iter().cloned();
        let value = |key: &Key| if let Key::Place(_) = key { places.next() } else { cells.pop() };
        self.plan.keys.iter().filter_map(value).collect()
    }
}

impl Worker for Grouper<'_> {
    type Prepared = ();

    fn process(&mut self, batch: &Batch) {
        let rows = &batch.rows;
        let mut groups = self.group_by_place(rows);
        for (column, level) in &mut self.levels {
            let cells = &rows.columns[*column];
            for (row, group) in
                groups.iter_mut().enumerate().filter(|(_, group)| **group != LEFT_OUT)
            {
                *group = level.number((*group, cells.get(row)));
            }
        }
        let group_count = self.group_count();
        for (meter, readings) in self.plan.meters().zip(&mut self.readings) {
            meter.add(readings, rows, &groups, group_count);
        }
    }
}
