//! Groups of rows, numbered by their keys, and what was measured of each.

use hwtrace_engine::{MemoryKey, Value};

use super::grouping::{GroupKey, Plan};
use super::measure::Readings;
use super::numbering::Numbering;
use super::pairs::{Pair, PairNumbering};

/// How one key splits the groups that the keys before it give.
pub(super) struct Level {
    pub column: usize,
    pub memory_key: Option<MemoryKey>,
    pub groups: PairNumbering,
}

impl Level {
    /// Whether a merge would leave every cell as it is.
    fn is_canonical(&self, plan: &Plan<'_>) -> bool {
        let column = &plan.table.columns[self.column];
        let mut cells = self.groups.pairs().iter().filter_map(|pair| pair.cell());
        self.memory_key.is_none() && cells.all(|cell| column.canonical(cell) == cell)
    }
}

/// A group is numbered one key at a time: first its place, then a [`Pair`] for each other key. So
/// a row costs a lookup of two words for each key, and names are resolved once, at the end.
pub(super) struct Groups {
    pub places: Numbering<Vec<Value>>,
    pub levels: Vec<Level>,
    /// What the cells of data symbols stand for; after a merge, those of every memory key.
    pub names: Numbering<Value>,
    pub readings: Readings,
}

impl Groups {
    pub fn new(plan: &Plan<'_>) -> Self {
        let level =
            |(column, memory_key)| Level { column, memory_key, groups: PairNumbering::default() };
        Self {
            places: Numbering::default(),
            levels: plan.cell_keys().map(level).collect(),
            names: Numbering::default(),
            readings: plan.meters.readings(),
        }
    }

    pub fn count(&self) -> usize {
        self.levels.last().map_or(self.places.items.len(), |level| level.groups.pairs().len())
    }

    /// Adds one thread's groups. Cells that read alike become one.
    pub fn merge(&mut self, other: Self, plan: &Plan<'_>) {
        if self.count() == 0 && other.levels.iter().all(|level| level.is_canonical(plan)) {
            return *self = other;
        }
        let places = other.places.items.into_iter();
        let mut numbers: Vec<_> = places.map(|place| self.places.number(place)).collect();
        for (own, level) in self.levels.iter_mut().zip(other.levels) {
            let mut canonical = |cell: u64| match level.memory_key {
                None => plan.table.columns[level.column].canonical(cell),
                Some(MemoryKey::DataSymbol) => {
                    self.names.number(other.names.items[cell as usize].clone()).into()
                }
                Some(key) => self.names.number(key.value(cell)).into(),
            };
            let renumber = |pair: &Pair| {
                let (outer, cell) =
                    (numbers[pair.outer() as usize], pair.cell().map(&mut canonical));
                own.groups.number(Pair::new(outer, cell.unwrap_or(0), cell.is_some()))
            };
            numbers = level.groups.pairs().iter().map(renumber).collect();
        }
        let count = self.count();
        plan.meters.merge(&mut self.readings, &other.readings, &numbers, count);
    }

    /// A merged group's keys, with room for its measures.
    pub fn keys_of(&self, mut group: usize, plan: &Plan<'_>) -> Vec<Value> {
        let mut row = Vec::with_capacity(plan.keys.len() + plan.measure_names.len());
        for level in self.levels.iter().rev() {
            let pair = level.groups.pairs()[group];
            row.push(pair.cell().map_or(Value::Absent, |cell| match level.memory_key {
                None => plan.table.columns[level.column].value(cell),
                Some(_) => self.names.items[cell as usize].clone(),
            }));
            group = pair.outer() as usize;
        }
        row.reverse();
        let places =
            plan.keys.iter().enumerate().filter(|(_, key)| matches!(key, GroupKey::Place(_)));
        for ((index, _), value) in places.zip(&self.places.items[group]) {
            row.insert(index, value.clone());
        }
        row
    }
}
