//! `report --children`: the flow report, with what ran under each row and how often it was called.

use hwtrace_capture::{Error, Result};
use hwtrace_engine::{Input, Query, Value};
use hwtrace_plugin_api::ContextId;
use rustc_hash::FxHashMap;

use super::flow;
use super::options::ReportOptions;
use crate::aggregate::{CodeSites, SiteId};
use crate::stacks::{Accumulator, FunctionId, Functions, StackSums};
use crate::summary::{Section, Summary};

pub fn report<'a>(
    input: &'a Input<'a>,
    trace: usize,
    options: &ReportOptions,
) -> Result<Query<'a, Summary>> {
    let (own, keys) = (flow::report(input, trace, options)?, options.place_keys()?);
    if let Some(key) = keys.iter().find(|key| key.is_finer_than_symbol()) {
        let name = key.name();
        return Err(Error::Usage(format!("--children counts by function, not by {name}")));
    }
    let (groups, group_of, sums) = Default::default();
    let totals = Totals { sites: CodeSites::new(input, &keys), groups, group_of, sums };
    let totals = Query::of(StackSums::new(input, trace, &keys, totals));
    Ok(own.and(totals).map(|(own, totals)| with_totals(input, own, totals)))
}

fn with_totals<'a>(
    input: &Input<'_>,
    mut summary: Summary,
    totals: StackSums<'a, Totals<'a>>,
) -> Summary {
    let Section { keys, measures, rows, .. } = summary.sections.remove(0);
    let split = |mut row: Vec<Value>| {
        let measures = row.split_off(keys.len());
        (row, measures)
    };
    let mut own: FxHashMap<_, _> = rows.into_iter().map(split).collect();
    let (totals, _) = totals.finish();
    let (mut rows, mut whole) = (Vec::new(), 0);
    for (&(class, group), sum) in &totals.sums {
        whole += sum.own;
        let Some(group) = group.filter(|_| sum.total > 0) else { continue };
        let mut row = totals.sites.row(class, group);
        let own = own.remove(&row).unwrap_or_else(|| vec![Value::Unsigned(0); measures.len()]);
        row.extend([sum.total.into()].into_iter().chain(own).chain([sum.calls.into()]));
        rows.push(row);
    }
    // Totals include what the code filters leave out, so the header must say what shares are of.
    if input.selection.filters_code() {
        summary.totals.insert(0, ("total_instructions".to_owned(), whole.into()));
    }
    let measures = measures.iter().map(String::as_str);
    let measures = ["total_instructions"].into_iter().chain(measures).chain(["calls"]);
    let shown = ["total_instructions", "instructions", "calls"].map(String::from).into();
    let section = Section::ranked("", keys.iter().map(String::as_str), measures, rows);
    summary.sections.push(Section { primary: true, shown, whole: Some(whole), ..section });
    summary
}

/// The functions that share a row, known by the site of the first. `None` is for those that the
/// filters leave out.
type Group = Option<SiteId>;

#[derive(Clone, Copy, Default)]
struct Sum {
    total: u64,
    own: u64,
    calls: u64,
}

/// Counts the instructions during which a group has any frame, so recursion counts once.
struct Totals<'a> {
    sites: CodeSites<'a>,
    groups: FxHashMap<Vec<Value>, SiteId>,
    /// By function.
    group_of: Vec<Group>,
    sums: FxHashMap<(ContextId, Group), Sum>,
}

#[derive(Default)]
struct Page {
    class: ContextId,
    instructions: u64,
    accounts: Vec<Account>,
    places: FxHashMap<Group, usize>,
    /// The account of each frame.
    path: Vec<usize>,
}

impl Page {
    #[inline]
    fn leave(&mut self) {
        let Some(place) = self.path.pop() else { return };
        let account = &mut self.accounts[place];
        account.frames -= 1;
        if account.frames == 0 {
            account.sum.total += self.instructions - account.since;
        }
    }

    fn leave_all(&mut self) {
        while !self.path.is_empty() {
            self.leave();
        }
    }
}

#[derive(Default)]
struct Account {
    sum: Sum,
    frames: u32,
    /// The page's instructions when the outermost of the frames came.
    since: u64,
}

impl Totals<'_> {
    #[cold]
    fn group_new_functions(&mut self, all: &Functions<'_>) {
        for function in all.iter().skip(self.group_of.len()) {
            let site = self.sites.add_if_selected(function.mapping, function.address);
            let first_alike =
                |site| *self.groups.entry(self.sites.values(site).into()).or_insert(site);
            self.group_of.push(site.map(first_alike));
        }
    }
}

impl Accumulator for Totals<'_> {
    type Page = Page;

    fn open(&mut self, class: ContextId) -> Page {
        Page { class, ..Page::default() }
    }

    #[inline]
    fn enter(&mut self, page: &mut Page, callee: FunctionId, all: &Functions<'_>, calls: u64) {
        if callee.0 as usize >= self.group_of.len() {
            self.group_new_functions(all);
        }
        let place = *page.places.entry(self.group_of[callee.0 as usize]).or_insert_with(|| {
            page.accounts.push(Account::default());
            page.accounts.len() - 1
        });
        let account = &mut page.accounts[place];
        if account.frames == 0 {
            account.since = page.instructions;
        }
        account.frames += 1;
        account.sum.calls += calls;
        page.path.push(place);
    }

    #[inline]
    fn leave(&mut self, page: &mut Page) {
        page.leave();
    }

    #[inline]
    fn ran(&mut self, page: &mut Page, instructions: u64) {
        page.instructions += instructions;
        page.accounts[page.path[page.path.len() - 1]].sum.own += instructions;
    }

    fn adopt(&mut self, page: &mut Page, caller: FunctionId, all: &Functions<'_>) {
        page.leave_all();
        self.enter(page, caller, all, 0);
        let account = &mut page.accounts[page.path[0]];
        (account.sum.total, account.since) = (0, 0);
    }

    fn close(&mut self, mut page: Page) {
        page.leave_all();
        for (group, place) in page.places {
            let Sum { total, own, calls } = page.accounts[place].sum;
            let sum = self.sums.entry((page.class, group)).or_default();
            *sum = Sum { total: sum.total + total, own: sum.own + own, calls: sum.calls + calls };
        }
    }
}
