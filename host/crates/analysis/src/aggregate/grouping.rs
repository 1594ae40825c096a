//! Groups the rows of a table by keys, and measures each group.

use hwtrace_capture::Result;
use hwtrace_engine::plugin::{Measure, View};
use hwtrace_engine::{
    Analysis, Batch, Cells, ColumnReader, Input, Needs, Order, Pair, PairNumbering, RowPlaces,
    Stream, Value, Worker,
};

use super::groups::Groups;
use super::measure::MeasureState;
use super::view_plan::ViewPlan;
use crate::summary::Section;

/// The analysis that gives one view of a table.
pub struct Grouping<'a> {
    input: &'a Input<'a>,
    needs: Needs,
    plan: ViewPlan<'a>,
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
        let plan = ViewPlan::new(&input.traces[trace].schema.tables[table], view, measures)?;
        let mut needs = Needs::new(trace, Stream::Table(table), Order::Any);
        needs.contexts = plan.keys.iter().any(|key| key.reads_contexts());
        needs.columns = [plan.columns.clone(), plan.filter.columns()].concat();
        Ok(Self { input, needs, groups: Groups::new(&plan), plan })
    }

    /// Each measure over all the rows that pass the view's filter.
    pub fn totals(&self) -> Vec<(String, Value)> {
        let (measures, mut values) = (&self.plan.measures, Vec::new());
        let mut whole = measures.new_state();
        measures.merge(&mut whole, &self.groups.state, &vec![0; self.groups.count()], 1);
        measures.append_values(&whole, std::slice::from_mut(&mut values));
        self.plan.measure_names.iter().cloned().zip(values).collect()
    }

    /// The groups, ranked by their first measure.
    pub fn into_section(self, title: &str) -> Section {
        self.section(title, 0..self.groups.count(), &self.groups.state)
    }

    /// As [`Grouping::into_section`], but may leave out groups that rank below the first `limit`.
    /// With many groups, making their rows costs more than counting them did.
    pub fn into_leaders(self, title: &str, limit: usize) -> Section {
        let (measures, count) = (&self.plan.measures, self.groups.count());
        let counts = measures.first_counts(&self.groups.state, count);
        let Some(counts) = counts.filter(|_| limit < count) else {
            return self.into_section(title);
        };
        let least = *counts.clone().select_nth_unstable(count - 1 - limit).1;
        let leaders: Vec<_> = (0..count).filter(|&group| counts[group] >= least).collect();
        let mut numbers = vec![leaders.len() as u32; count];
        (0..).zip(&leaders).for_each(|(number, &group)| numbers[group] = number);
        let mut state = measures.new_state();
        measures.merge(&mut state, &self.groups.state, &numbers, leaders.len() + 1);
        Section {
            omitted_rows: count - leaders.len(),
            whole: Some(counts.iter().sum()),
            ..self.section(title, leaders.into_iter(), &state)
        }
    }

    /// `state` are those of `groups`, in order.
    fn section(
        &self,
        title: &str,
        groups: impl Iterator<Item = usize>,
        state: &MeasureState,
    ) -> Section {
        let plan = &self.plan;
        let mut rows: Vec<_> = groups.map(|group| self.groups.keys_of(group, plan)).collect();
        plan.measures.append_values(state, &mut rows);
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
        let (Input { capture, machine, .. }, plan) = (self.input, self.plan.clone());
        let of_place = plan.keys.iter().filter_map(|key| key.of_place()).collect();
        let reader = |key| ColumnReader::new(key, plan.table, capture, machine);
        Grouper {
            places: RowPlaces::new(machine, plan.table, of_place),
            readers: plan.cell_keys().map(reader).collect(),
            groups: Groups::new(&plan),
            plan,
        }
    }

    fn merge(&mut self, mut worker: Grouper<'a>) {
        worker.groups.places = worker.places.values;
        self.groups.merge(worker.groups, &worker.readers, &self.plan);
    }
}

/// One thread's share of a [`Grouping`]. It puts each row in its group.
pub struct Grouper<'a> {
    plan: ViewPlan<'a>,
    places: RowPlaces<'a>,
    /// One for each level of `groups`.
    readers: Vec<ColumnReader<'a>>,
    groups: Groups,
}

impl Worker for Grouper<'_> {
    type Prepared = ();

    fn process(&mut self, batch: &Batch) {
        let ViewPlan { filter, columns, measures, .. } = &self.plan;
        let picked =
            (!filter.passes_all()).then(|| batch.rows.pick(&filter.evaluate(&batch.rows), columns));
        let rows = picked.as_ref().unwrap_or(&batch.rows);
        if rows.len == 0 {
            return;
        }
        let mut groups = self.places.number_rows(rows);
        let mut count = self.places.values.items.len();
        for (level, reader) in self.groups.levels.iter_mut().zip(&mut self.readers) {
            subdivide(level, &reader.cells(rows), &mut groups);
            count = level.pairs().len();
        }
        measures.add(&mut self.groups.state, rows, &groups, count);
    }
}

/// Moves each row from its group to the subgroup for its cell.
#[inline(never)]
fn subdivide(level: &mut PairNumbering, cells: &Cells, groups: &mut [u32]) {
    let cells = cells.values.iter().zip(&cells.present);
    for (group, (&value, &present)) in groups.iter_mut().zip(cells) {
        *group = level.number(Pair::new(*group, value, present));
    }
}
