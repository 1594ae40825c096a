//! The report of a plugin's records, from the measures and views that it declares.

use hwtrace_plugin_api::{ColumnType, Role};

use super::{Extent, Settings};
use crate::Result;
use crate::commands::summary::Summarise;
use crate::engine::{AnyAnalysis, Health, Input};
use crate::plugin::{Table, View};
use crate::query::{Grouping, Sort};
use crate::table::{Section, Summary};

pub struct RecordsReport<'a> {
    /// The first gives the totals and the main rows.
    views: Vec<(View, Grouping<'a>)>,
    extent: Extent,
}

impl<'a> RecordsReport<'a> {
    pub fn new(input: &'a Input<'a>, trace: usize, settings: &Settings) -> Result<Self> {
        let tables = &input.traces[trace].schema.tables;
        let main = input.traces[trace].table(settings.table.as_deref())?;
        let mut first = main_view(&tables[main]);
        let Sort { keys: sort, ranks, measures } =
            Sort::new(&settings.sort, &tables[main], &tables[main].measures);
        let mut others = Vec::new();
        if !sort.is_empty() {
            first = View { sort, measures: first.measures, ..View::default() };
        } else if settings.extent != Extent::MainTable {
            let joins = |table| settings.table.is_none() && input.selection.suits(table);
            for (index, table) in
                tables.iter().enumerate().filter(|&(index, table)| index == main || joins(table))
            {
                let views =
                    table.views.iter().skip(usize::from(index == main && has_main_view(table)));
                others.extend(views.map(|view| (index, view.clone())));
            }
        }
        let with_all_measures = View { measures, ..first.clone() };
        if !first.measures.is_empty() {
            first.measures.extend(ranks);
        }
        let mut views = vec![(first, Grouping::new(input, trace, main, &with_all_measures)?)];
        for (table, view) in others {
            let grouping = Grouping::new(input, trace, table, &view)?;
            views.push((view, grouping));
        }
        views.iter_mut().for_each(|(view, _)| view.limit = settings.limit.or(view.limit));
        Ok(Self { views, extent: settings.extent })
    }
}

/// The main view covers every row, since the totals come from it.
fn has_main_view(table: &Table) -> bool {
    table.views.first().is_some_and(|view| view.filter.is_empty())
}

fn main_view(table: &Table) -> View {
    if has_main_view(table) {
        return table.views[0].clone();
    }
    let first_enum =
        table.columns.iter().find(|column| column.kind == ColumnType::ENUM && !column.internal);
    let sort = match table.role(Role::CODE_ADDRESS) {
        Some(_) => ["comm", "dso", "symbol"].map(String::from).into(),
        None => vec![first_enum.map_or("cpu", |column| &column.name).to_owned()],
    };
    View { sort, ..View::default() }
}

impl<'a> Summarise<'a> for RecordsReport<'a> {
    fn analyses(&mut self) -> Vec<&mut dyn AnyAnalysis<'a>> {
        self.views.iter_mut().map(|(_, grouping)| grouping as _).collect()
    }

    fn summarise(self: Box<Self>, _: &Health) -> Result<Summary> {
        let totals = self.views[0].1.totals();
        let section = |(place, (view, grouping)): (usize, (View, Grouping<'_>))| Section {
            primary: place == 0,
            shown: view.measures,
            limit: view.limit,
            ..match view.limit.filter(|_| self.extent == Extent::RowsWithinLimits) {
                Some(limit) => grouping.into_leaders(&view.title, limit),
                None => grouping.into_section(&view.title),
            }
        };
        let sections = self.views.into_iter().enumerate().map(section).collect();
        Ok(Summary { totals, sections, notes: Vec::new() })
    }
}
