//! Which fields each event's lines have.

use hwtrace_analysis::itrace::{SampleEvent, SampleKind, SamplePlan};
use hwtrace_capture::perf::Attr;
use hwtrace_capture::perf::layout::sample;
use hwtrace_capture::text::{printable, unknown_name};
use hwtrace_capture::{Error, Result};
use hwtrace_engine::UNKNOWN;
use hwtrace_engine::plugin::Column;
use hwtrace_plugin_api::Role;

use super::fields::{FieldList, ScriptFields};
use super::options::ScriptOptions;
use crate::encode::CellWriter;

#[derive(Clone)]
pub struct LineLayout<'a> {
    pub fields: ScriptFields,
    /// Padded, so that all events' names end in one column.
    pub name: String,
    /// Whether `addr` is a branch's target, which follows `ip` after an arrow.
    pub is_branch: bool,
    pub shows_call_chain: bool,
    pub listed: Vec<ListedColumn<'a>>,
}

/// A plugin's column that is printed in the `synth` field.
#[derive(Clone)]
pub struct ListedColumn<'a> {
    pub index: usize,
    pub column: &'a Column,
    /// What goes before its value.
    pub label: String,
    pub writer: CellWriter,
}

/// Checks that each name in `-F` is one of perf's fields, or a column of an event's table.
pub fn check_fields(plan: &SamplePlan<'_>, options: &ScriptOptions) -> Result<()> {
    let columns =
        plan.events.iter().filter_map(|event| plan.table(event)).flat_map(|it| &it.columns);
    let columns = columns.filter(|it| it.listed || !it.internal).map(|it| it.name.as_str());
    let mut names = options.fields.iter().flat_map(|list| &list.columns);
    match names.find(|(name, _)| !columns.clone().any(|column| column == name)) {
        Some((name, _)) => Err(Error::Usage(unknown_name(
            "field",
            name,
            FieldList::names().map(|it| -> &str { it }).chain(columns),
        ))),
        None => Ok(()),
    }
}

impl<'a> LineLayout<'a> {
    /// One for each of the plan's events, and then one for each of the capture's own.
    pub fn all(plan: &SamplePlan<'a>, options: &ScriptOptions) -> Vec<Self> {
        let attrs = plan.input.capture.perf().map_or(&[][..], |perf| perf.attrs());
        let synthesised = plan.events.iter().map(|event| Self::of_event(plan, event, options));
        let recorded = attrs.iter().map(|attr| Self::of_attr(plan, attr));
        let mut layouts: Vec<_> = synthesised.chain(recorded).collect();
        let width = layouts.iter().map(|layout| layout.name.chars().count()).max().unwrap_or(0);
        for layout in &mut layouts {
            // perf has no lines without a code address, so there is no column to match.
            let width = if layout.fields.has(ScriptFields::IP) { width } else { 0 };
            layout.name = format!("{:>width$}", printable(&layout.name));
            let fields = options.fields.iter().fold(layout.fields, |it, list| list.apply(it));
            layout.fields = (fields | ScriptFields::DSO.only_if(fields.has(ScriptFields::DSOFF)))
                - ScriptFields::SYNTH.only_if(layout.listed.is_empty());
            layout.shows_call_chain &= fields.has(ScriptFields::IP) && !options.hide_call_graph;
        }
        layouts
    }

    fn usual(name: &str, attr: Option<&Attr>, timed: bool) -> Self {
        use ScriptFields as F;
        let has_cpu = attr.is_none_or(|attr| attr.sample_type() & sample::CPU != 0);
        let fields = F::COMM | F::TID | F::PERIOD | F::EVENT | F::IP | F::SYM | F::SYMOFF | F::DSO;
        Self {
            fields: fields | F::CPU.only_if(has_cpu) | F::TIME.only_if(timed),
            name: name.to_owned(),
            is_branch: false,
            shows_call_chain: false,
            listed: Vec::new(),
        }
    }

    fn of_attr(plan: &SamplePlan<'a>, attr: &Attr) -> Self {
        let has = |field| attr.sample_type() & field != 0;
        let name = if attr.name.is_empty() { UNKNOWN } else { &attr.name };
        let gets_chain = plan.itrace.has('G') && plan.history_trace().is_some();
        Self {
            shows_call_chain: has(sample::CALLCHAIN) || gets_chain,
            ..Self::usual(name, Some(attr), has(sample::TIME))
        }
    }

    fn of_event(plan: &SamplePlan<'a>, event: &SampleEvent<'a>, options: &ScriptOptions) -> Self {
        let mut layout = Self::usual(&event.name, event.attr, event.timed);
        layout.shows_call_chain = event.has_call_chain;
        layout.is_branch = matches!(event.kind, SampleKind::Branches);
        let has_target = layout.is_branch && options.fields.iter().all(|it| it.keeps_target());
        if has_target || matches!(event.kind, SampleKind::Instrumentation) {
            layout.fields = layout.fields | ScriptFields::ADDR;
        }
        let Some(table) = plan.table(event) else { return layout };
        if table.role(Role::CODE_ADDRESS).is_none() {
            let sources = &plan.input.traces[event.trace].schema.sources;
            let has_several_cpus = sources.windows(2).any(|pair| pair[0].cpu != pair[1].cpu);
            layout.fields = ScriptFields::EVENT
                .only_if(plan.events.len() > 1 || !table.samples.is_empty())
                | (ScriptFields::COMM | ScriptFields::TID)
                    .only_if(table.role(Role::THREAD).is_some())
                | ScriptFields::CPU.only_if(has_several_cpus)
                | ScriptFields::TIME.only_if(event.timed);
        }
        // If a table marks no columns as listed, all are shown. With a code address in the line,
        // that takes `-F +synth`.
        let shows_all = !table.columns.iter().any(|it| it.listed);
        layout.fields = layout.fields
            | ScriptFields::SYNTH.only_if(!(shows_all && layout.fields.has(ScriptFields::IP)));
        let listed = |(index, column): (usize, &'a Column)| ListedColumn {
            index,
            column,
            label: format!(" {}=", column.name),
            writer: CellWriter::new(column.kind, |text| printable(text).as_bytes().to_vec()),
        };
        let usual = table.columns.iter().filter(|it| it.listed || shows_all && !it.internal);
        let (mut names, mut fields) =
            (Vec::from_iter(usual.map(|it| it.name.as_str())), layout.fields);
        for list in &options.fields {
            list.apply_to_columns(&mut names, fields.has(ScriptFields::SYNTH), |it| {
                table.column(it).is_ok()
            });
            fields = list.apply(fields);
        }
        let indexes = names.into_iter().filter_map(|name| table.column(name).ok());
        layout.listed = indexes.map(|index| listed((index, &table.columns[index]))).collect();
        layout
    }
}
