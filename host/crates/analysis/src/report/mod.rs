//! Where the instructions, latency or traffic went.

mod children;
mod flow;
mod options;
mod records;
mod samples;

use hwtrace_capture::{Error, Result};
use hwtrace_engine::{Input, Query};

use crate::itrace::Itrace;
use crate::summary::Summary;

pub use options::{ReportDetail, ReportOptions};

/// The report of all the traces in a capture. With `itrace`, it counts those samples instead.
pub fn report<'a>(
    input: &'a Input<'a>,
    options: &ReportOptions,
    itrace: Option<&Itrace>,
) -> Result<Query<'a, Summary>> {
    if let Some(itrace) = itrace {
        return samples::report(input, itrace, options);
    }
    if options.children && input.flow_trace().is_none() {
        let (path, pmu) = (input.capture.path.display(), input.traces[0].name());
        return Err(Error::Input(format!(
            "--children needs an instruction trace, and {path} holds {pmu} records"
        )));
    }
    let part = |trace: usize| match input.traces[trace].has_flow() {
        true if options.children => children::report(input, trace, options),
        true if options.table.is_none() => flow::report(input, trace, options),
        _ => records::report(input, trace, options),
    };
    let parts: Query<'_, _> = (0..input.traces.len()).map(part).collect::<Result<_>>()?;
    let limit = options.limit;
    Ok(parts.then(move |parts, _| join(input, parts, limit)))
}

/// Joins the traces' summaries into one.
fn join(input: &Input<'_>, parts: Vec<Summary>, limit: Option<usize>) -> Result<Summary> {
    let mut whole = Summary::default();
    for (Summary { totals, sections, notes }, trace) in parts.into_iter().zip(&input.traces) {
        for (name, value) in totals {
            let is_taken = whole.totals.iter().any(|(taken, _)| *taken == name);
            let name = if is_taken { format!("{}.{name}", trace.name()) } else { name };
            whole.totals.push((name, value));
        }
        whole.sections.extend(sections);
        whole.notes.extend(notes.into_iter().chain(trace.schema.notes.iter().cloned()));
    }
    if whole.sections.iter().all(|section| section.rows.is_empty()) {
        return Err(input.nothing_selected());
    }
    whole.sections.iter_mut().for_each(|section| section.limit = limit.or(section.limit));
    Ok(whole)
}
