//! Groups of rows, numbered by their keys, and the measures of each.

use hwtrace_engine::{ColumnReader, Key, Numbering, Pair, PairNumbering, Value};

use super::measure::MeasureState;
use super::view_plan::ViewPlan;

/// A row finds its group in steps. The keys that describe its thread and code give a first number,
/// and each other key then maps that number and its own cell to the next. So a row costs one small
/// lookup for each key, and cells are turned into names only once, at the end.
pub(super) struct Groups {
    pub places: Numbering<Vec<Value>>,
    /// One step for each of the plan's cell keys.
    pub levels: Vec<PairNumbering>,
    /// Each thread has its own codes for a derived column. A merge replaces them with indexes here.
    derived: Numbering<Value>,
    pub state: MeasureState,
}

impl Groups {
    pub fn new(plan: &ViewPlan<'_>) -> Self {
        Self {
            places: Numbering::default(),
            levels: plan.cell_keys().map(|_| PairNumbering::default()).collect(),
            derived: Numbering::default(),
            state: plan.measures.new_state(),
        }
    }

    pub fn count(&self) -> usize {
        self.levels.last().map_or(self.places.items.len(), |level| level.pairs().len())
    }

    /// Whether a merge would leave every cell as it is.
    fn is_canonical(&self, plan: &ViewPlan<'_>) -> bool {
        plan.cell_keys().zip(&self.levels).all(|(key, level)| {
            let Key::Stored(column) = key else { return false };
            let mut cells = level.pairs().iter().filter_map(|pair| pair.cell());
            cells.all(|cell| plan.table.columns[column].canonical(cell) == cell)
        })
    }

    /// Adds one thread's groups, whose cells came from `readers`. Cells with the same value merge.
    pub fn merge(&mut self, other: Self, readers: &[ColumnReader<'_>], plan: &ViewPlan<'_>) {
        if self.count() == 0 && other.is_canonical(plan) {
            return *self = other;
        }
        let places = other.places.items.into_iter();
        let mut numbers: Vec<_> = places.map(|place| self.places.number(place)).collect();
        for (index, key) in plan.cell_keys().enumerate() {
            let mut canonical = |cell: u64| match key {
                Key::Stored(column) => plan.table.columns[column].canonical(cell),
                Key::Derived(_) => self.derived.number(readers[index].value(cell)).into(),
            };
            let renumber = |pair: &Pair| {
                let (outer, cell) =
                    (numbers[pair.outer() as usize], pair.cell().map(&mut canonical));
                self.levels[index].number(Pair::new(outer, cell.unwrap_or(0), cell.is_some()))
            };
            numbers = other.levels[index].pairs().iter().map(renumber).collect();
        }
        let count = self.count();
        plan.measures.merge(&mut self.state, &other.state, &numbers, count);
    }

    /// A merged group's keys, with room for its measures.
    pub fn keys_of(&self, mut group: usize, plan: &ViewPlan<'_>) -> Vec<Value> {
        let mut row = Vec::with_capacity(plan.keys.len() + plan.measure_names.len());
        for (key, level) in plan.cell_keys().rev().zip(self.levels.iter().rev()) {
            let pair = level.pairs()[group];
            row.push(pair.cell().map_or(Value::Absent, |cell| match key {
                Key::Stored(column) => plan.table.columns[column].value(cell),
                Key::Derived(_) => self.derived.items[cell as usize].clone(),
            }));
            group = pair.outer() as usize;
        }
        row.reverse();
        let places = plan.keys.iter().enumerate().filter(|(_, key)| key.of_place().is_some());
        for ((index, _), value) in places.zip(&self.places.items[group]) {
            row.insert(index, value.clone());
        }
        row
    }
}
