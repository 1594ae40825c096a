//! The report as one web page. Its script draws it from JSON, and only ever makes text of a name.

mod charts;
mod page;
mod tables;

use serde_json::json;

use super::{Report, Settings};
use crate::Result;
use crate::commands::info::Info;
use crate::commands::summary::{Summarise, SummaryCommand};
use crate::engine::{AnyAnalysis, Health, Input, OpenTrace};
use crate::job::{Destination, Formatter, Output, Start, Stated};
use crate::table::{Value, problems_json};
use charts::Charts;

inventory::submit!(Formatter::new(
    Report::NAME,
    "html",
    "One page that works offline, with tables, charts and a flame graph",
    start
));

struct Html<'a> {
    input: &'a Input<'a>,
    limit: Option<usize>,
    report: Box<dyn Summarise<'a> + 'a>,
    info: Box<Info<'a>>,
    charts: Vec<Charts<'a>>,
    out: Destination,
}

fn start<'a>(start: Start<'a, '_>) -> Result<Box<dyn Output<'a> + 'a>> {
    let (input, Settings { table, limit, .. }) = (start.input, start.settings()?);
    let report = Report::start(start)?;
    let named = |trace: &OpenTrace<'_>| table.as_deref().map_or(Ok(0), |it| trace.table(Some(it)));
    let tables: Vec<_> = input.traces.iter().map(named).collect::<Result<_>>()?;
    let charts = tables.iter().enumerate().map(|(trace, &main)| Charts::new(input, trace, main));
    let charts = charts.collect::<Result<_>>()?;
    let info = Box::new(Info::new(input, Default::default()).counting(&tables));
    Ok(Box::new(Html { input, limit, report, info, charts, out: start.destination()? }))
}

impl<'a> Output<'a> for Html<'a> {
    fn analyses(&mut self) -> Vec<&mut dyn AnyAnalysis<'a>> {
        let charts = self.charts.iter_mut().flat_map(Charts::analyses);
        self.report.analyses().into_iter().chain(self.info.analyses()).chain(charts).collect()
    }

    fn states(&self) -> Stated {
        Stated::Notes
    }

    fn finish(self: Box<Self>, health: &Health) -> Result<()> {
        let Self { input, limit, report, info, charts, mut out } = *self;
        let (report, info) = (report.summarise(health)?, info.summarise(health)?);
        let traces = health.traces.iter().map(|trace| {
            let (open, decoded) = (&input.traces[trace.trace], trace.decoded_percent());
            let size = indicatif::HumanBytes(open.bytes()).to_string();
            let (decoded, gaps) = (decoded.map(Value::real), trace.gaps());
            json!({ "name": open.name(), "size": size, "decoded": decoded, "gaps": gaps })
        });
        let (flames, charts): (Vec<_>, Vec<_>) = charts.into_iter().map(Charts::finish).unzip();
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
    }
}
