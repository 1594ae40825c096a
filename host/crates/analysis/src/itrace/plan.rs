//! Turns the letters of `--itrace` into the events to synthesise from a capture's traces.

use hwtrace_capture::perf::Attr;
use hwtrace_capture::perf::layout::exclude;
use hwtrace_capture::{Error, Result};
use hwtrace_engine::plugin::Table;
use hwtrace_engine::select::{Filter, SymbolPattern};
use hwtrace_engine::{Input, OpenTrace};
use hwtrace_plugin_api::{NO_ID, NO_TIME, OFFERS_TIME, Role};

use super::{Itrace, Period};
use crate::flow::BranchFlags;

/// perf's period for instruction samples from flow.
const FLOW_PERIOD: u64 = 100_000;
/// Letters that only say how to decode. With no others, the default events apply.
const MODIFIERS: &str = "sqZT";

#[derive(Debug)]
pub enum SampleKind {
    Instructions,
    Branches,
    /// One for each value that the program wrote into its flow.
    Instrumentation,
    /// One for each row that passes the filter. `letter` is `None` if the table declares no samples.
    Row {
        table: usize,
        filter: Filter,
        letter: Option<char>,
    },
}

/// An event whose samples are synthesised, as perf would add it to the capture's events.
#[derive(Debug)]
pub struct SampleEvent<'a> {
    pub name: String,
    pub kind: SampleKind,
    /// An index into [`Input::traces`].
    pub trace: usize,
    /// The event that recorded the trace.
    pub attr: Option<&'a Attr>,
    pub period: u64,
    /// Whether samples have times of their own, and come in the order of those.
    pub timed: bool,
    pub has_branch_stack: bool,
    pub has_call_chain: bool,
}

pub struct SamplePlan<'a> {
    pub input: &'a Input<'a>,
    /// The user's options, with the default letters for instruction flow filled in.
    pub itrace: Itrace,
    pub events: Vec<SampleEvent<'a>>,
    /// Whether the user named no event.
    pub(super) by_default: bool,
    /// Whether branch samples need their [`depth`](super::TraceSample::depth).
    pub wants_depth: bool,
    /// Whether to leave out the ends of the trace, and the starts that enter no function.
    pub only_calls: bool,
    /// If there are any, flow is sampled only in their calls.
    pub graph_functions: Vec<SymbolPattern>,
    /// Whether the sink reads more of a row's sample than its thread, time and `ip`.
    pub wants_details: bool,
    /// By event, the columns that the sink reads from [rows](super::TraceSample::row) itself.
    pub wanted_columns: Vec<Vec<usize>>,
}

impl<'a> SamplePlan<'a> {
    /// A plan that decodes nothing, and so gives only the capture's own records.
    pub fn without_events(input: &'a Input<'a>) -> Self {
        Self {
            input,
            itrace: Itrace::default(),
            events: Vec::new(),
            by_default: false,
            wants_depth: false,
            only_calls: false,
            graph_functions: Vec::new(),
            wants_details: false,
            wanted_columns: Vec::new(),
        }
    }

    /// If `itrace` names no event, instruction flow gets the letters `flow_default`, and a table of
    /// records gets all the events that it declares.
    pub fn new(
        input: &'a Input<'a>,
        itrace: Option<&Itrace>,
        flow_default: &str,
        table: Option<&str>,
    ) -> Result<Self> {
        let itrace = itrace.cloned().unwrap_or_default();
        let asked = itrace.letters.clone();
        let by_default = asked.chars().all(|letter| MODIFIERS.contains(letter));
        let mut plan = Self { itrace, by_default, ..Self::without_events(input) };
        let mut served = String::from(MODIFIERS);
        if by_default && table.is_none() && input.flow_trace().is_some() {
            plan.itrace.letters += flow_default;
        }
        for index in input.traces_with(table) {
            let trace = &input.traces[index];
            let of_flow = trace.has_flow() && table.is_none();
            if of_flow {
                served += &plan.add_flow(index);
            }
            if !of_flow || (by_default && !trace.schema.tables.is_empty()) {
                served += &plan.add_rows(index, trace.table(table)?)?;
            }
        }
        plan.check(&asked, &served)?;
        Ok(plan)
    }

    /// Drops the events whose tables have no code address. `wanted_by` names the command, for
    /// messages.
    pub fn keep_events_with_code(&mut self, wanted_by: &str) -> Result<()> {
        let events = std::mem::take(&mut self.events);
        let has_code = |event: &SampleEvent<'_>| {
            self.table(event).is_none_or(|table| table.role(Role::CODE_ADDRESS).is_some())
        };
        let (kept, dropped): (_, Vec<_>) = events.into_iter().partition(has_code);
        self.events = kept;
        let fault = dropped.last().map(|event| {
            let name = self.input.traces[event.trace].name();
            format!("{wanted_by} needs samples of code, and the {name} trace has none; try `hwtrace export`")
        });
        if self.events.is_empty() && self.history_trace().is_none() {
            let no_letters = || format!("{wanted_by} needs samples; add i or b to --itrace");
            return Err(Error::Input(fault.unwrap_or_else(no_letters)));
        }
        fault.into_iter().for_each(|fault| self.input.remarks.note(fault));
        Ok(())
    }

    /// The trace whose history `L` and `G` add to the capture's own samples.
    pub fn history_trace(&self) -> Option<usize> {
        let serves = |trace: &OpenTrace<'_>| trace.has_flow() && self.has_timestamps(trace);
        self.input.traces.iter().position(serves).filter(|_| self.itrace.has_any("LG"))
    }

    fn has_timestamps(&self, flow: &OpenTrace<'_>) -> bool {
        flow.schema.offers(OFFERS_TIME) && !self.itrace.has('Z')
    }

    /// Whether samples can be ordered by time. As in perf, the times of each CPU's chunks are used
    /// if the trace has no timestamps on perf's clock.
    pub(super) fn is_timed(&self, flow: &OpenTrace<'_>) -> bool {
        let dates_cpus =
            flow.chunks.iter().any(|chunk| chunk.cpu != NO_ID && chunk.time != NO_TIME);
        self.has_timestamps(flow) || dates_cpus && !self.itrace.has('Z')
    }

    /// With `c` or `r`, a branch is sampled only if it has one of these flags.
    pub(super) fn wanted_branches(&self) -> Option<BranchFlags> {
        let flag = |letter, flag| if self.itrace.has(letter) { flag } else { BranchFlags::NONE };
        let wanted = flag('c', BranchFlags::CALL) | flag('r', BranchFlags::RETURN);
        self.itrace
            .has_any("cr")
            .then_some(wanted | BranchFlags::TRACE_BEGIN | BranchFlags::TRACE_END)
    }

    pub fn table(&self, event: &SampleEvent<'_>) -> Option<&'a Table> {
        let SampleKind::Row { table, .. } = event.kind else { return None };
        Some(&self.input.traces[event.trace].schema.tables[table])
    }

    fn attr(&self, trace: usize) -> Option<&'a Attr> {
        let (capture, name) = (self.input.capture, self.input.traces[trace].name());
        let named = |pmu: &str| capture.traces.iter().find(|trace| trace.pmu == pmu);
        capture.perf()?.attrs().get(named(name).or_else(|| named(""))?.attr_index?)
    }

    /// Adds the events of an instruction trace, and returns the letters that it supports.
    fn add_flow(&mut self, trace: usize) -> String {
        let (attr, timed) = (self.attr(trace), self.is_timed(&self.input.traces[trace]));
        let event = |name: &str, kind| SampleEvent {
            name: format!("{name}{}", attr.map(modifiers).unwrap_or_default()),
            kind,
            trace,
            attr,
            period: 1,
            timed,
            has_branch_stack: false,
            has_call_chain: false,
        };
        let itrace = &self.itrace;
        if itrace.has_any("bcr") {
            self.events.push(event("branches", SampleKind::Branches));
        }
        if itrace.has('w') {
            self.events.push(event("instrumentation", SampleKind::Instrumentation));
        }
        let mut served = String::from("ibcrew");
        if itrace.has('i') {
            self.input.require_instruction_addresses("--itrace=i");
            let period = itrace.period.map_or(FLOW_PERIOD, Period::count);
            if period > 1
                && matches!(itrace.period, Some(Period::Ticks(_) | Period::Nanoseconds(_)))
            {
                self.input
                    .remarks
                    .note(format!("--itrace samples every {period} instructions: as in perf, each tick or nanosecond of the period counts as one"));
            }
            self.events.push(SampleEvent {
                period,
                has_branch_stack: itrace.has('l'),
                has_call_chain: itrace.has('g'),
                ..event("instructions", SampleKind::Instructions)
            });
            served += "lg";
        }
        served + if self.has_timestamps(&self.input.traces[trace]) { "LG" } else { "" }
    }

    fn add_rows(&mut self, trace: usize, index: usize) -> Result<String> {
        let table = &self.input.traces[trace].schema.tables[index];
        let period = self.itrace.period.map_or(1, Period::count);
        if period > 1 && !matches!(self.itrace.period, Some(Period::Instructions(_))) {
            let name = self.input.traces[trace].name();
            return Err(Error::lacking(format!(
                "a period of the {name} trace counts its records; write it as i{period}i"
            )));
        }
        let (attr, has_branches) = (self.attr(trace), table.role(Role::BRANCH_TARGET).is_some());
        let event = |name: &str, letter: Option<char>, filter| SampleEvent {
            name: name.to_owned(),
            kind: SampleKind::Row { table: index, filter, letter },
            trace,
            attr,
            period,
            timed: table.role(Role::TIME).is_some() && !self.itrace.has('Z'),
            has_branch_stack: has_branches
                && self.itrace.has('l')
                && matches!(letter, Some('i' | 'b')),
            has_call_chain: false,
        };
        if table.samples.is_empty() && self.by_default {
            self.events.push(event(&table.name, None, Filter::parse("", table)?));
        }
        let mut served = String::new();
        for sample in &table.samples {
            let letters =
                if sample.letter == 'b' { "bcr".into() } else { sample.letter.to_string() };
            if self.by_default || self.itrace.has_any(&letters) {
                let filter = Filter::parse(&sample.filter, table)?;
                let event = event(&sample.name, Some(sample.letter), filter);
                served += if event.has_branch_stack { "l" } else { "" };
                self.events.push(event);
            }
            served += &letters;
        }
        Ok(served)
    }

    /// Notes each letter that has no effect, and fails if nothing is left to do.
    fn check(&self, asked: &str, served: &str) -> Result<()> {
        let names: Vec<_> = self.input.traces.iter().map(OpenTrace::name).collect();
        let has_flow = self.input.flow_trace().is_some();
        let why = |letter| match letter {
            'l' | 'g' if has_flow => {
                format!("--itrace={letter} adds to instruction samples; add i")
            }
            'L' | 'G' if has_flow => {
                format!(
                    "--itrace={letter} needs timestamps on perf's clock; record with timestamps, or add T if the trace's are already on that clock"
                )
            }
            'l' if served.contains('b') => {
                "--itrace=l adds a branch stack to other samples; add i or b".into()
            }
            _ => format!("--itrace={letter} gives nothing from the {} trace", names.join(" or ")),
        };
        let unserved: Vec<_> = asked.chars().filter(|&it| !served.contains(it)).map(why).collect();
        let serves = |letter| self.itrace.has(letter) && served.contains(letter);
        if self.events.is_empty() && !"eLG".chars().any(serves) {
            return Err(Error::Input(unserved.join("; ")));
        }
        unserved.into_iter().for_each(|note| self.input.remarks.note(note));
        Ok(())
    }
}

/// The modifiers that follow an event's name, such as `:u`.
fn modifiers(attr: &Attr) -> String {
    let levels = [(exclude::KERNEL, 'k'), (exclude::USER, 'u'), (exclude::HYPERVISOR, 'h')];
    let machines = [(exclude::HOST, 'H'), (exclude::GUEST, 'G')];
    let counts = |(bit, _): &&(u64, char)| attr.fields.flags.get() & bit == 0;
    let narrowed =
        [&levels[..], &machines].into_iter().filter(|all| !all.iter().all(|it| counts(&it)));
    let letters: String = narrowed.flatten().filter(counts).map(|(_, letter)| letter).collect();
    if letters.is_empty() { letters } else { format!(":{letters}") }
}
