//! Web pages that stand alone, and flame graphs in SVG, which turn into such a page in a browser.
//!
//! A page's script draws it from embedded JSON, and puts names from the capture only into text
//! nodes. The script is in `script`, and the style in `style`.

mod charts;
mod file;
mod flame;
mod page;
mod picture;
mod tables;

use std::io::{self, Write};

use hwtrace_analysis::calls::{CallCost, CallsOptions, HISTOGRAM_KEYS};
use hwtrace_analysis::diff::ChangedStack;
use hwtrace_analysis::info::{InfoOptions, info};
use hwtrace_analysis::itrace::Itrace;
use hwtrace_analysis::report::{CallProfile, Identity, ReportOptions, calls, report};
use hwtrace_analysis::stacks::{Detail, paths_of_report};
use hwtrace_analysis::{Glossary, Summary, Term};
use hwtrace_capture::Result;
use hwtrace_engine::{Health, Input, OpenTrace, Query};

use crate::destination::Destination;
use charts::Chart;
use flame::Flame;
use page::Page;
use picture::Picture;

const FLAME_TITLE: &str = "Flame graph";

/// The page of `report`, with each trace's flame graph and charts.
pub fn html<'a>(
    input: &'a Input<'a>,
    options: &ReportOptions,
    itrace: Option<&Itrace>,
    mut out: Destination,
) -> Result<Query<'a, ()>> {
    let options = ReportOptions { omits_legend: true, ..options.clone() };
    let table = options.table.as_deref();
    let report = report(input, &options, itrace)?;
    // A flow's table of calls is not one of its plugin's, and has the pictures of the flow.
    let named = |trace: &OpenTrace<'_>| table.and_then(|name| trace.table(Some(name)).ok());
    let tables = Vec::from_iter(input.traces.iter().map(|trace| named(trace).unwrap_or(0)));
    let pictures = tables.iter().enumerate().map(|(trace, &main)| {
        let paths = paths_of_report(input, trace, options.children).filter(|_| main == 0);
        let profile = Query::from_iter(paths.map(|paths| {
            CallProfile::query(input, paths, Detail::HEAVY, Identity::SymbolAndBinary)
        }));
        Ok(profile.and(charts::charts(input, trace, main)?))
    });
    let pictures: Query<'_, _> = pictures.collect::<Result<_>>()?;
    let all = report.and(info(input, InfoOptions::default(), &tables)).and(pictures);
    Ok(all.then(move |((report, info), pictures), health| {
        let mut page = page_of_capture("report", input, health);
        page.add_summary(&report, &Glossary::new(&report, &input.traces), options.limit);
        for ((profiles, charts), trace) in pictures.into_iter().zip(&input.traces) {
            let titled = |title: &str| match input.traces.len() {
                1 => title.to_owned(),
                _ => format!("{title} ({})", trace.name()),
            };
            let drawn = profiles.iter().filter(|profile| !profile.tree.nodes.is_empty());
            page.profiles.extend(drawn.map(|it| Flame::new(it).into_json(&titled(FLAME_TITLE))));
            for mut chart in charts {
                chart.title = titled(&chart.title);
                page.charts.push(chart);
            }
        }
        page.facts = tables::facts(&info);
        page.sources = tables::sources(&info, &Glossary::new(&info, &input.traces));
        file::write_html(page, &mut out)?;
        out.commit()
    }))
}

/// The page of `calls`.
pub fn calls_html<'a>(
    input: &'a Input<'a>,
    options: CallsOptions,
    mut out: Destination,
) -> Result<Query<'a, ()>> {
    Ok(calls(input, &options)?.then(move |mut summary, health| {
        let command = options.symbol.as_ref().map_or("calls".into(), |it| format!("calls {it}"));
        let mut page = page_of_capture(&command, input, health);
        let cost = Term::of_host(match options.cost {
            CallCost::Instructions => "total_instructions",
            CallCost::Duration => "duration",
        });
        let histograms = summary.sections.extract_if(.., |section| section.keys == HISTOGRAM_KEYS);
        let count = Term::of_host("calls");
        page.charts.extend(histograms.map(|it| Chart::histogram(&it.title, &it, &cost, &count)));
        page.add_summary(&summary, &Glossary::new(&summary, &[]), None);
        file::write_html(page, &mut out)?;
        out.commit()
    }))
}

fn page_of_capture(command: &str, input: &Input<'_>, health: &Health) -> Page {
    let capture = input.capture;
    let mut page = Page::new(command, &file_name(input));
    health.traces.iter().for_each(|trace| page.add_trace(trace, None));
    page.damage.clone_from(&capture.damage);
    page.notes.clone_from(&capture.notes);
    if input.selection.filters_anything() {
        page.notes.push("Filters were applied, so the counts cover only part of the trace.".into());
    }
    page
}

fn file_name(input: &Input<'_>) -> String {
    let path = &input.capture.path;
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

/// The stacks of the two runs of a diff, and what changed between them.
pub(crate) struct ChangedProfile<'p> {
    pub old: &'p CallProfile,
    pub new: &'p CallProfile,
    pub stacks: Vec<ChangedStack<'p>>,
}

impl ChangedProfile<'_> {
    fn flame(&self) -> Flame<'_> {
        Flame::of_diff(self.old, self.new, &self.stacks)
    }
}

/// The page of `diff`. `health` has the old run's trace and then the new run's, unless they were
/// only counted.
pub(crate) fn write_diff(
    summary: &Summary,
    glossary: &Glossary,
    profile: Option<&ChangedProfile<'_>>,
    health: &Health,
    title: &str,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut page = page_of_diff(title, health);
    page.add_summary(summary, glossary, summary.sections[0].limit);
    page.profiles.extend(profile.map(|profile| profile.flame().into_json(FLAME_TITLE)));
    file::write_html(page, out)
}

fn page_of_diff(title: &str, health: &Health) -> Page {
    let mut page = Page::new("diff", title);
    for (trace, run) in health.traces.iter().zip(["old run", "new run"]) {
        page.add_trace(trace, Some(run));
    }
    page
}

/// A flame graph in SVG. The profile must not be empty.
pub(crate) fn write_flame_graph(
    input: &Input<'_>,
    profile: &CallProfile,
    health: &Health,
    out: &mut dyn Write,
) -> io::Result<()> {
    write_picture(page_of_capture("profile", input, health), Flame::new(profile), out)
}

/// The same for two runs.
pub(crate) fn write_diff_flame_graph(
    profile: &ChangedProfile<'_>,
    health: &Health,
    title: &str,
    out: &mut dyn Write,
) -> io::Result<()> {
    write_picture(page_of_diff(title, health), profile.flame(), out)
}

fn write_picture(mut page: Page, flame: Flame<'_>, out: &mut dyn Write) -> io::Result<()> {
    let picture = Picture::new(&flame, &page.title);
    page.profiles.push(flame.into_json(FLAME_TITLE));
    file::write_svg(page, &picture, out)
}
