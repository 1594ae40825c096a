//! Which fields each event's lines have.

use hwtrace_analysis::itrace::{Event, EventKind, Plan};
use hwtrace_capture::perf::Attr;
use hwtrace_capture::perf::layout::sample;
use hwtrace_capture::text::printable;
use hwtrace_engine::UNKNOWN;
use hwtrace_engine::plugin::Column;
use hwtrace_plugin_api::Role;

use super::fields::Fields;
use super::options::ScriptOptions;
use crate::encode::CellWriter;

#[derive(Clone)]
pub struct Layout<'a> {
    pub fields: Fields,
    /// Padded, so that all events' names end in one column.
    pub name: String,
    /// Whether `addr` is a branch's target, which follows `ip` after an arrow.
    pub is_branch: bool,
    pub shows_call_chain: bool,
    pub listed: Vec<Listed<'a>>,
}

/// A column that its plugin wants in the line.
#[derive(Clone)]
pub struct Listed<'a> {
    pub index: usize,
    pub column: &'a Column,
    /// What goes before its value.
    pub label: String,
    pub writer: CellWriter,
}

impl<'a> Layout<'a> {
    /// One for each of the plan's events, and then one for each of the capture's own.
    pub fn all(plan: &Plan<'a>, options: &ScriptOptions) -> Vec<Self> {
        let attrs = plan.input.capture.perf().map_or(&[][..], |perf| perf.attrs());
        let synthesised = plan.events.iter().map(|event| Self::of_event(plan, event, options));
        let recorded = attrs.iter().map(|attr| Self::of_attr(plan, attr));
        let mut layouts: Vec<_> = synthesised.chain(recorded).collect();
        let width = layouts.iter().map(|layout| layout.name.chars().count()).max().unwrap_or(0);
        for layout in &mut layouts {
            // Lines with no code address are not perf's, and have nothing to line up with.
            let width = if layout.fields.has(Fields::IP) { width } else { 0 };
            layout.name = format!("{:>width$}", printable(&layout.name));
            let fields = options.fields.iter().fold(layout.fields, |it, choice| choice.apply(it));
            layout.fields = (fields | Fields::DSO.only_if(fields.has(Fields::DSOFF)))
                - Fields::SYNTH.only_if(layout.listed.is_empty());
            layout.shows_call_chain &= fields.has(Fields::IP) && !options.hide_call_graph;
        }
        layouts
    }

    fn usual(name: &str, attr: Option<&Attr>, timed: bool) -> Self {
        use Fields as F;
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

    fn of_attr(plan: &Plan<'a>, attr: &Attr) -> Self {
        let has = |field| attr.sample_type() & field != 0;
        let name = if attr.name.is_empty() { UNKNOWN } else { &attr.name };
        let gets_chain = plan.itrace.has('G') && plan.history_trace().is_some();
        Self {
            shows_call_chain: has(sample::CALLCHAIN) || gets_chain,
            ..Self::usual(name, Some(attr), has(sample::TIME))
        }
    }

    fn of_event(plan: &Plan<'a>, event: &Event<'a>, options: &ScriptOptions) -> Self {
        let mut layout = Self::usual(&event.name, event.attr, event.timed);
        layout.shows_call_chain = event.has_call_chain;
        layout.is_branch = matches!(event.kind, EventKind::Branches);
        if layout.is_branch && options.fields.iter().all(|choice| choice.keeps_target()) {
            layout.fields = layout.fields | Fields::ADDR;
        }
        let Some(table) = plan.table(event) else { return layout };
        if table.role(Role::CODE_ADDRESS).is_none() {
            let sources = &plan.input.traces[event.trace].schema.sources;
            let has_several_cpus = sources.windows(2).any(|pair| pair[0].cpu != pair[1].cpu);
            layout.fields = Fields::EVENT
                .only_if(plan.events.len() > 1 || !table.samples.is_empty())
                | (Fields::COMM | Fields::TID).only_if(table.role(Role::THREAD).is_some())
                | Fields::CPU.only_if(has_several_cpus)
                | Fields::TIME.only_if(event.timed);
        }
        // A table that lists no columns shows all that it has; beside code, only if `-F` asks.
        let shows_all = !table.columns.iter().any(|it| it.listed);
        layout.fields =
            layout.fields | Fields::SYNTH.only_if(!(shows_all && layout.fields.has(Fields::IP)));
        let listed = |(index, column): (usize, &'a Column)| Listed {
            index,
            column,
            label: format!(" {}=", column.name),
            writer: CellWriter::new(column.kind, |text| printable(text).as_bytes().to_vec()),
        };
        layout.listed = table
            .columns
            .iter()
            .enumerate()
            .filter(|(_, it)| it.listed || shows_all && !it.internal)
            .map(listed)
            .collect();
        layout
    }
}
