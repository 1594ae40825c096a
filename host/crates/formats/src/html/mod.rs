//! The report as one web page. The page's script draws it from embedded JSON, and puts names from
//! the capture only into text nodes.

mod charts;
mod page;
mod tables;

use std::io::{self, Write};

use hwtrace_analysis::Summary;
use hwtrace_analysis::info::{InfoOptions, info};
use hwtrace_analysis::itrace::Itrace;
use hwtrace_analysis::report::{ReportOptions, report};
use hwtrace_capture::Result;
use hwtrace_engine::{Health, Input, OpenTrace, Query, Value};
use serde_json::json;

use crate::destination::Destination;
use crate::summary::problems_json;
use charts::Charts;

pub fn html<'a>(
    input: &'a Input<'a>,
    options: &ReportOptions,
    itrace: Option<&Itrace>,
    mut out: Destination,
) -> Result<Query<'a, ()>> {
    let (report, limit) = (report(input, options, itrace)?, options.limit);
    let table = options.table.as_deref();
    let named = |trace: &OpenTrace<'_>| table.map_or(Ok(0), |name| trace.table(Some(name)));
    let tables: Vec<_> = input.traces.iter().map(named).collect::<Result<_>>()?;
    let charts = tables.iter().enumerate().map(|(trace, &main)| Charts::query(input, trace, main));
    let charts: Query<'_, _> = charts.collect::<Result<_>>()?;
    let all = report.and(info(input, InfoOptions::default(), &tables)).and(charts);
    Ok(all.then(move |((report, info), charts), health| {
        let traces = health.traces.iter().map(|trace| {
            let (open, decoded) = (&input.traces[trace.trace], trace.decoded_percent());
            let size = format!("{:.2}", bytesize::ByteSize(open.bytes()));
            let (decoded, gaps) = (decoded.map(Value::real), trace.gaps());
            json!({ "name": open.name(), "size": size, "decoded": decoded, "gaps": gaps })
        });
        let (flames, charts): (Vec<_>, Vec<_>) = charts.into_iter().unzip();
        let filtered = input.selection.filters_anything().then_some(
            "Filters were applied, so the counts cover only part of the trace.".to_owned(),
        );
        let capture = input.capture;
        let notes = capture.damage.iter().chain(&capture.notes);
        let data = json!({
            "title": capture.path.file_name().unwrap_or(capture.path.as_os_str()).to_string_lossy(),
            "version": env!("CARGO_PKG_VERSION"),
            "totals": tables::totals(&report.totals),
            "traces": Vec::from_iter(traces),
            "problems": problems_json(health),
            "notes": Vec::from_iter(notes.chain(&filtered).chain(&report.notes)),
            "flames": Vec::from_iter(flames.into_iter().flatten()),
            "charts": charts.concat(),
            "tables": Vec::from_iter(report.sections.iter().map(|it| tables::table(it, limit))),
            "facts": tables::facts(&info),
            "sources": tables::sources(&info),
        });
        page::write(data, &mut out)?;
        out.commit()
    }))
}

/// A page with only a summary's totals and tables, and what did not decode.
pub(crate) fn write_summary(
    summary: &Summary,
    health: &Health,
    title: &str,
    out: &mut dyn Write,
) -> io::Result<()> {
    let data = json!({
        "title": title,
        "version": env!("CARGO_PKG_VERSION"),
        "totals": tables::totals(&summary.totals),
        "problems": problems_json(health),
        "notes": summary.notes,
        "tables": Vec::from_iter(summary.sections.iter().map(|it| tables::table(it, it.limit))),
        "traces": [], "flames": [], "charts": [], "facts": [], "sources": [],
    });
    page::write(data, out)
}
