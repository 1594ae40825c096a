//! Groups the rows of a table by keys, and measures each group.

use std::collections::BTreeMap;

use hwtrace_capture::Result;
use hwtrace_engine::plugin::{Measure, Table, View};
use hwtrace_engine::{
    Analysis, ColumnReader, Input, Needs, Order, RowPlaces, Stream, Tuning, Value,
};

use super::grouper::Grouper;
use super::groups::{Group, Groups};
use super::tally::Tally;
use super::view_plan::ViewPlan;
use crate::summary::Section;

/// A thread measures this many groups at a time.
const GROUPS_PER_PART: usize = 512;

/// The analysis that gives one view of a table.
pub struct Grouping<'a> {
    tuning: Tuning,
    needs: Needs,
    /// Each thread gets a clone of this one, which sees no rows.
    grouper: Grouper<'a>,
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
        Ok(Self::of_plan(input, Needs::new(trace, Stream::Table(table), Order::Any), plan))
    }

    /// For a table that the host makes from a trace's flow. Its rows must be relayed to it.
    pub(crate) fn of_flow(
        input: &'a Input<'a>,
        trace: usize,
        table: &'a Table,
        view: &View,
    ) -> Result<Self> {
        let plan = ViewPlan::new(table, view, &table.measures)?;
        Ok(Self::of_plan(input, Needs::new(trace, Stream::Flow, Order::Any), plan))
    }

    fn of_plan(input: &'a Input<'a>, mut needs: Needs, plan: ViewPlan<'a>) -> Self {
        needs.contexts = plan.keys.iter().any(|key| key.reads_contexts());
        needs.columns = [plan.columns.clone(), plan.filter.columns()].concat();
        let (Input { capture, machine, tuning, .. }, table) = (input, plan.table);
        let of_place = Vec::from_iter(plan.keys.iter().filter_map(|key| key.of_place()));
        let places = (!of_place.is_empty()).then(|| RowPlaces::new(machine, table, of_place));
        let reader = |key| ColumnReader::new(key, table, capture, machine);
        let readers = plan.cell_keys().map(reader).collect();
        let grouper =
            Grouper::new(Groups::new(plan, tuning.threads), places, readers, tuning.threads);
        Self { tuning: *tuning, needs, grouper }
    }

    /// Each measure over all the rows that pass the view's filter.
    pub fn totals(&self) -> Vec<(String, Value)> {
        let (whole, plan) = (self.grouper.groups.whole(self.tuning), &self.grouper.groups.plan);
        let bins = Vec::from_iter(whole.iter().flat_map(Tally::bins));
        plan.measure_names.iter().cloned().zip(plan.measures.values(&plan.layout, &bins)).collect()
    }

    /// Whether the first measure is a count or a sum, so that rows have shares of it.
    pub fn adds_up(&self) -> bool {
        self.grouper.groups.plan.first_adds_up
    }

    /// The keys and the measures of each group, in no particular order.
    pub fn rows(&self) -> Vec<Vec<Value>> {
        self.grouper.groups.read(self.tuning, |groups, tuning| {
            map_groups(groups, tuning, |bins| self.row(bins)).collect()
        })
    }

    pub fn measure_names(&self) -> &[String] {
        &self.grouper.groups.plan.measure_names
    }

    /// The groups, ranked by their first measure.
    pub fn into_section(self, title: &str) -> Section {
        self.into_leaders(title, usize::MAX)
    }

    /// As [`Grouping::into_section`], but may leave out groups that rank below the first `limit`.
    /// With many groups, making their rows costs more than counting them did.
    pub fn into_leaders(self, title: &str, limit: usize) -> Section {
        let plan = &self.grouper.groups.plan;
        self.grouper.groups.read(self.tuning, |groups, tuning| {
            let first = |bins: Group<'_>| plan.measures.values(&plan.layout, bins).next()?.as_u64();
            let amounts = (plan.first_adds_up && limit < groups.len())
                .then(|| map_groups(groups, tuning, first).collect::<Option<Vec<_>>>())
                .flatten();
            let whole =
                amounts.as_ref().and_then(|it| it.iter().copied().try_fold(0, u64::checked_add));
            let Some(amounts) = amounts.filter(|_| whole.is_some()) else {
                return self.section(title, groups, tuning);
            };
            let least = *amounts.clone().select_nth_unstable(groups.len() - 1 - limit).1;
            let leaders = groups.iter().zip(amounts).filter(|&(_, amount)| amount >= least);
            let leaders = Vec::from_iter(leaders.map(|(&group, _)| group));
            let omitted_rows = groups.len() - leaders.len();
            Section { omitted_rows, whole, ..self.section(title, &leaders, tuning) }
        })
    }

    /// The section for a `view` that has only some of this one's keys and measures. Where groups are
    /// few, one grouping for several views costs far less than one for each.
    pub fn regrouped(&self, view: &View) -> Section {
        let plan = &self.grouper.groups.plan;
        let key_names = Vec::from_iter(plan.keys.iter().map(|key| key.name(plan.table)));
        let keys = Vec::from_iter(
            view.sort.iter().filter_map(|it| key_names.iter().position(|name| name == it)),
        );
        let measures = Vec::from_iter(
            view.measures
                .iter()
                .filter_map(|it| plan.measure_names.iter().position(|name| name == it)),
        );
        let pick = |values: Vec<Value>, places: &[usize]| {
            Vec::from_iter(places.iter().map(|&it| values[it].clone()))
        };
        self.grouper.groups.read(self.tuning, |groups, tuning| {
            let mut merged = BTreeMap::<_, Vec<_>>::new();
            for &bins in groups {
                merged
                    .entry(pick(self.row(&bins[..1]), &keys))
                    .or_default()
                    .extend_from_slice(bins);
            }
            let row = |(keys, bins): (Vec<Value>, Vec<_>)| {
                [keys, pick(plan.measures.values(&plan.layout, &bins).collect(), &measures)]
                    .concat()
            };
            let (keys, measures) =
                (keys.iter().map(|&it| key_names[it]), view.measures.iter().map(String::as_str));
            Section::ranked(
                &view.title,
                keys,
                measures,
                merged.into_iter().map(row).collect(),
                &tuning,
            )
        })
    }

    fn section(&self, title: &str, groups: &[Group<'_>], tuning: Tuning) -> Section {
        let plan = &self.grouper.groups.plan;
        let rows = map_groups(groups, tuning, |bins| self.row(bins)).collect();
        let keys = plan.keys.iter().map(|key| key.name(plan.table));
        let measures = plan.measure_names.iter().map(String::as_str);
        Section {
            lacks_shares: !plan.first_adds_up,
            ..Section::ranked(title, keys, measures, rows, &tuning)
        }
    }

    /// The keys and the measures of a group.
    fn row(&self, bins: Group<'_>) -> Vec<Value> {
        let Grouper { groups, places, readers, .. } = &self.grouper;
        let ViewPlan { keys, measures, layout, measure_names, .. } = &groups.plan;
        let place = places.as_ref().zip(layout.place(bins[0]));
        let mut places =
            place.into_iter().flat_map(|(places, place)| places.values(place)).cloned();
        let mut cells = readers.iter().enumerate().map(|(index, reader)| {
            layout.cell(bins[0], index).map_or(Value::Absent, |cell| reader.value(cell))
        });
        let mut row = Vec::with_capacity(keys.len() + measure_names.len());
        row.extend(keys.iter().filter_map(|key| match key.of_place() {
            Some(_) => places.next(),
            None => cells.next(),
        }));
        row.extend(measures.values(layout, bins));
        row
    }
}

/// What `work` makes of each group, in their order.
fn map_groups<T: Send>(
    groups: &[Group<'_>],
    tuning: Tuning,
    work: impl Fn(Group<'_>) -> T + Sync,
) -> impl Iterator<Item = T> {
    let part = |part: &[Group<'_>]| Vec::from_iter(part.iter().map(|bins| work(bins)));
    tuning.map(groups.chunks(GROUPS_PER_PART), part).into_iter().flatten()
}

impl<'a> Analysis<'a> for Grouping<'a> {
    type Worker = Grouper<'a>;

    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn worker(&self) -> Grouper<'a> {
        self.grouper.clone()
    }

    fn merge_all(&mut self, workers: Vec<Grouper<'a>>) {
        let tallies = workers.into_iter().map(|worker| worker.tally).collect();
        self.grouper.groups.take_all(tallies, self.tuning);
    }
}
