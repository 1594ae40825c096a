//! Where the instructions, latency or traffic went.

mod call_graph;
mod call_profile;
mod callers;
mod children;
mod findings;
mod flow;
mod inclusive;
mod options;
mod records;
mod samples;

use hwtrace_capture::{Error, Result};
use hwtrace_engine::{Input, Query};

use crate::calls::{CALLS, CallsOptions, distribution};
use crate::itrace::Itrace;
use crate::summary::{Section, Summary};

pub use call_profile::{CallProfile, FunctionGraph, FunctionName, Identity};
pub(crate) use children::under_selected;
pub use inclusive::GroupCounts;
pub use options::{CallGraphOptions, ReportDetail, ReportOptions};

/// The report of all the traces in a capture. With `itrace`, it counts those samples instead.
pub fn report<'a>(
    input: &'a Input<'a>,
    options: &ReportOptions,
    itrace: Option<&Itrace>,
) -> Result<Query<'a, Summary>> {
    let options = &options.resolved();
    let needs_stacks = options.call_graph.is_some() || options.sorts_by_caller();
    if let Some(itrace) = itrace {
        if options.call_graph.is_some() || options.sort.iter().any(|key| key.contains("time:")) {
            let fault = "-g and --sort time count the whole trace; leave out --itrace";
            return Err(Error::Usage(fault.to_owned()));
        }
        return samples::report(input, itrace, options);
    }
    if options.children || options.call_graph.is_some() {
        input.flow_trace_for(if options.call_graph.is_some() { "-g" } else { "--children" })?;
    }
    let part = |trace: usize| match (input.traces[trace].has_flow(), options.table.as_deref()) {
        (true, None) if needs_stacks => callers::report(input, trace, options),
        (true, None) if options.children => children::report(input, trace, options),
        (true, None) => flow_and_records(input, trace, options),
        (true, Some(CALLS)) => records::report_calls(input, trace, options),
        _ => records::report(input, trace, options),
    };
    let traces = match (options.table.as_deref(), input.flow_trace()) {
        (Some(CALLS), Some(trace)) => vec![trace],
        (table, _) => input.traces_with(table),
    };
    let parts: Query<'_, _> = traces.iter().copied().map(part).collect::<Result<_>>()?;
    let options = options.clone();
    Ok(parts.then(move |parts, _| join(input, traces.into_iter().zip(parts), &options)))
}

/// What the calls of one function cost, or else how often each function was called.
pub fn calls<'a>(input: &'a Input<'a>, options: &CallsOptions) -> Result<Query<'a, Summary>> {
    let Some(symbol) = &options.symbol else {
        let by_function = ReportOptions { limit: Some(options.limit), ..ReportOptions::default() };
        return records::report_calls(input, input.flow_trace_for("calls")?, &by_function);
    };
    distribution(input, symbol, options)
}

/// The report of a trace's flow, followed by that of any records which the trace also has.
fn flow_and_records<'a>(
    input: &'a Input<'a>,
    trace: usize,
    options: &ReportOptions,
) -> Result<Query<'a, Summary>> {
    let flow = flow::report(input, trace, options)?;
    let wants_only_flow = !options.sort.is_empty() || options.detail == ReportDetail::MainTable;
    if wants_only_flow || input.traces[trace].schema.tables.is_empty() {
        return Ok(flow);
    }
    Ok(flow.and(records::report(input, trace, options)?).map(|(mut whole, records)| {
        whole.totals.extend(records.totals);
        let sections = records.sections.into_iter();
        whole.sections.extend(sections.map(|section| Section { primary: false, ..section }));
        whole
    }))
}

/// Joins the traces' summaries into one.
fn join(
    input: &Input<'_>,
    parts: impl Iterator<Item = (usize, Summary)>,
    options: &ReportOptions,
) -> Result<Summary> {
    let mut whole = Summary::default();
    for (trace, Summary { totals, sections, notes }) in parts {
        let trace = &input.traces[trace];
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
    for section in &mut whole.sections {
        section.limit = options.limit.or(section.limit);
        let is_whole = section.omitted_rows == 0 && section.graphs.is_empty();
        if is_whole && section.keys.first().is_some_and(|key| key == "time") {
            section.rows.sort_by(|one, other| one[0].cmp(&other[0]));
        }
        if let Some(percent) = options.percent_limit {
            if section.primary
                && section.lacks_shares
                && let Some(measure) = section.measures.first()
            {
                return Err(Error::Usage(format!(
                    "--percent-limit needs rows with shares, and `{measure}` has none; rank them by \
                     a count or a sum, or use --limit"
                )));
            }
            section.omit_rows_below(percent);
        }
    }
    Ok(whole)
}
