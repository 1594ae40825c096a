//! What the calls of one function cost, and what the costliest did that a usual one does not.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hwtrace_capture::text::grouped;
use hwtrace_capture::{Error, Result};
use hwtrace_engine::select::SymbolPattern;
use hwtrace_engine::{DerivedColumn, Input, Place, Query, UNKNOWN, Value};
use hwtrace_plugin_api::OFFERS_TIME;
use rustc_hash::FxHashMap;

use super::call::{Call, CallSink, CallTime};
use super::table::{CallNames, CallPicker, EndedCall};
use super::tracker::Calls;
use crate::missing_symbols::never_called;
use crate::stacks::{FunctionId, Functions};
use crate::summary::{Section, Summary};

/// The keys of the histogram: the lowest and the highest cost of a row, and its bar in text.
pub const HISTOGRAM_KEYS: [&str; 3] = ["from", "to", "bar"];
/// The characters of the histogram's longest bar.
const BAR_WIDTH: u64 = 40;
/// How many of the functions in which the costliest call differs are shown in text.
const SHOWN_DIFFERENCES: usize = 10;

#[derive(Clone, Debug)]
pub struct CallsOptions {
    /// The function, as `--symbols` takes it. With `None`, the answer is a row for each function.
    pub symbol: Option<String>,
    pub cost: CallCost,
    /// How many calls are listed.
    pub limit: usize,
}

impl Default for CallsOptions {
    fn default() -> Self {
        Self { symbol: None, cost: CallCost::Instructions, limit: 10 }
    }
}

/// What makes a call costly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallCost {
    /// Its own, and those of all that it called.
    Instructions,
    Duration,
}

pub fn distribution<'a>(
    input: &'a Input<'a>,
    symbol: &str,
    &CallsOptions { cost, limit, .. }: &CallsOptions,
) -> Result<Query<'a, Summary>> {
    let (trace, pattern) = (input.flow_trace_for("calls")?, SymbolPattern::new(symbol));
    if cost == CallCost::Duration && !input.traces[trace].schema.offers(OFFERS_TIME) {
        let trace = input.trace_name();
        return Err(Error::Input(format!("{trace} has no timestamps, so calls have no durations")));
    }
    let picker = CallPicker::new(input, Some(pattern.clone()))?;
    let (instructions, durations, classes, costliest, worst) = Default::default();
    let sink = Distribution {
        picker,
        cost,
        limit,
        instructions,
        durations,
        incomplete: 0,
        classes,
        costliest,
        worst,
    };
    Ok(Query::of(Calls::new(input, trace, sink)).then(move |calls, _| {
        let (note, (sink, stacks)) = (calls.note(), calls.finish());
        if sink.worst.is_none() {
            return Err(never_called(input, &pattern));
        }
        Ok(sink.summarise(input, stacks.functions(), note))
    }))
}

/// For each function, its own instructions and its calls.
type Breakdown = FxHashMap<FunctionId, [u64; 2]>;

fn add(sum: &mut Breakdown, more: &Breakdown) {
    for (&function, &[instructions, calls]) in more {
        let sum = sum.entry(function).or_default();
        *sum = [sum[0] + instructions, sum[1] + calls];
    }
}

struct CallDetail {
    names: CallNames,
    /// What it has done since it last began to run, and what it did before that.
    recent: Breakdown,
    earlier: Breakdown,
}

/// How many calls had each value.
#[derive(Default)]
struct ValueCounts(FxHashMap<u64, u64>);

impl ValueCounts {
    fn calls(&self) -> u64 {
        self.0.values().sum()
    }

    /// The lowest values that 50%, 99% and all of the calls do not exceed.
    fn percentiles(&self) -> [Option<u64>; 3] {
        let (sorted, calls) = (BTreeMap::from_iter(&self.0), self.calls());
        [50, 99, 100].map(|percent| {
            let mut left = (calls * percent).div_ceil(100);
            let mut values = sorted.iter();
            let reached = values.find(|(_, count)| {
                left = left.saturating_sub(***count);
                left == 0
            });
            reached.map(|(value, _)| **value)
        })
    }
}

/// Costs that agree in their four leading bits are in one class, known by its lowest cost.
fn class_of(cost: u64) -> u64 {
    let shift = cost.checked_ilog2().unwrap_or(0).saturating_sub(3);
    cost >> shift << shift
}

/// A cost, and an id. Of two calls that cost the same, the earlier ranks higher.
type Rank = (Reverse<u64>, u64);

struct Distribution<'a> {
    picker: CallPicker<'a>,
    cost: CallCost,
    limit: usize,
    instructions: ValueCounts,
    durations: ValueCounts,
    incomplete: u64,
    /// The number of calls in each class of costs, and what they did together. The median is not
    /// known until the end, and its class then gives the usual call.
    classes: FxHashMap<u64, (u64, Breakdown)>,
    costliest: BTreeMap<Rank, EndedCall>,
    /// The first of those, with what it did.
    worst: Option<(Rank, Breakdown)>,
}

impl CallSink for Distribution<'_> {
    type State = CallDetail;

    #[inline]
    fn begin(
        &mut self,
        call: &Call,
        functions: &Functions<'_>,
        within: Option<&mut CallDetail>,
    ) -> Option<CallDetail> {
        if let Some(within) = within {
            within.recent.entry(call.function).or_default()[1] += 1;
        }
        let (names, (recent, earlier)) = (self.picker.pick(call, functions)?, Default::default());
        Some(CallDetail { names, recent, earlier })
    }

    #[inline]
    fn ran(&mut self, function: FunctionId, instructions: u64, within: Option<&mut CallDetail>) {
        if let Some(within) = within {
            within.recent.entry(function).or_default()[0] += instructions;
        }
    }

    fn leave(&mut self, call: &mut CallDetail, within: Option<&mut CallDetail>) {
        within.into_iter().for_each(|outer| add(&mut outer.recent, &call.recent));
        if call.earlier.len() < call.recent.len() {
            std::mem::swap(&mut call.earlier, &mut call.recent);
        }
        add(&mut call.earlier, &std::mem::take(&mut call.recent));
    }

    fn take(&mut self, call: &Call, time: Option<CallTime>, detail: CallDetail) {
        if !self.picker.passes(call, time, detail.names) {
            return;
        }
        *self.instructions.0.entry(call.total_instructions).or_default() += 1;
        time.into_iter().for_each(|time| *self.durations.0.entry(time.duration).or_default() += 1);
        self.incomplete += u64::from(!call.is_complete);
        let cost = match self.cost {
            CallCost::Instructions => call.total_instructions,
            CallCost::Duration => time.map_or(0, |time| time.duration),
        };
        let (calls, together) = self.classes.entry(class_of(cost)).or_default();
        *calls += 1;
        add(together, &detail.earlier);

        let rank = (Reverse(cost), call.id);
        let beats_last = || self.costliest.last_key_value().is_some_and(|(last, _)| rank < *last);
        if self.costliest.len() < self.limit || beats_last() {
            self.costliest.insert(rank, (*call, time, detail.names));
            if self.costliest.len() > self.limit {
                self.costliest.pop_last();
            }
        }
        if self.worst.as_ref().is_none_or(|(worst, _)| rank < *worst) {
            self.worst = Some((rank, detail.earlier));
        }
    }
}

fn number(value: Option<u64>) -> Value {
    value.map_or(Value::Absent, Value::from)
}

impl Distribution<'_> {
    fn summarise(self, input: &Input<'_>, functions: &Functions<'_>, note: String) -> Summary {
        let mut totals = vec![
            ("calls".to_owned(), self.instructions.calls().into()),
            ("incomplete".to_owned(), self.incomplete.into()),
        ];
        for (name, values) in [("instructions", &self.instructions), ("duration", &self.durations)]
        {
            let percentiles = ["p50", "p99", "max"].into_iter().zip(values.percentiles());
            totals.extend(percentiles.map(|(which, it)| (format!("{which}_{name}"), number(it))));
        }
        let incomplete = (self.incomplete > 0).then(|| {
            "the trace lacks the start, the end or a part of an incomplete call, which cost at \
             least what is shown"
                .to_owned()
        });
        let (title, costs) = match self.cost {
            CallCost::Instructions => ("Calls by total instructions", &self.instructions),
            CallCost::Duration => ("Calls by duration", &self.durations),
        };
        let median = costs.percentiles()[0].unwrap_or(0);
        let sections =
            vec![histogram(title, costs), self.list(input), self.comparison(median, functions)];
        Summary { totals, sections, notes: [note].into_iter().chain(incomplete).collect() }
    }

    fn list(&self, input: &Input<'_>) -> Section {
        let rows = self.costliest.values().map(|&(call, time, names)| {
            let [symbol, caller] = self.picker.values(names);
            vec![
                call.id.into(),
                symbol,
                caller,
                u64::from(call.depth).into(),
                DerivedColumn::TID.value(Place::new(&input.machine, call.moment.context, None)),
                number(time.map(|time| time.start)),
                Value::Bool(call.is_complete),
                call.total_instructions.into(),
                call.instructions.into(),
                number(time.map(|time| time.duration)),
            ]
        });
        let keys = ["call", "symbol", "caller", "depth", "tid", "time", "complete"];
        let measures = ["total_instructions", "instructions", "duration"];
        Section {
            primary: true,
            lacks_shares: true,
            ..Section::new("The costliest calls", &keys, &measures, rows)
        }
    }

    /// The functions in which the costliest call differs from the mean of those near the `median`.
    fn comparison(&self, median: u64, functions: &Functions<'_>) -> Section {
        let ((_, id), worst) = self.worst.as_ref().expect("there is a call");
        let (calls, together) = &self.classes[&class_of(median)];
        let mut by_name = BTreeMap::<_, [[u64; 2]; 2]>::new();
        for (side, breakdown) in [worst, together].into_iter().enumerate() {
            for (&function, counts) in breakdown {
                let name = functions[function].symbol_name().unwrap_or(UNKNOWN);
                let sums = &mut by_name.entry(name).or_default()[side];
                *sums = [sums[0] + counts[0], sums[1] + counts[1]];
            }
        }
        let mean = |sum: u64| (sum + calls / 2) / calls;
        let extra = |[own, usual]: [[u64; 2]; 2]| own[0] as i64 - mean(usual[0]) as i64;
        let mut differing = Vec::from_iter(by_name.into_iter().filter(|it| extra(it.1) != 0));
        differing.sort_by_key(|&(_, sums)| Reverse(extra(sums).unsigned_abs()));
        let rows = differing.into_iter().map(|(name, sums @ [own, usual])| {
            let counts = [own[0], mean(usual[0]), own[1], mean(usual[1])].map(Value::from);
            [name.into(), Value::Delta(extra(sums))].into_iter().chain(counts).collect()
        });
        let title = format!(
            "What call {id} did that a usual one does not (the mean of {} near the median)",
            grouped(*calls)
        );
        let measures = ["extra", "instructions", "usual_instructions", "calls", "usual_calls"];
        Section {
            limit: Some(SHOWN_DIFFERENCES),
            lacks_shares: true,
            ..Section::new(&title, &["symbol"], &measures, rows)
        }
    }
}

/// A row for each power of two, from the cheapest call to the costliest.
fn histogram(title: &str, costs: &ValueCounts) -> Section {
    let mut bins = [0u64; u64::BITS as usize + 1];
    for (cost, calls) in &costs.0 {
        bins[(u64::BITS - cost.leading_zeros()) as usize] += calls;
    }
    let is_used = |calls: &u64| *calls > 0;
    let used =
        bins.iter().position(is_used).unwrap_or(0)..=bins.iter().rposition(is_used).unwrap_or(0);
    let most = bins.into_iter().fold(1, u64::max);
    let rows = used.map(|bits| {
        let last = u64::MAX.checked_shr(u64::BITS - bits as u32).unwrap_or(0);
        let bar = "#".repeat((bins[bits] * BAR_WIDTH).div_ceil(most) as usize);
        vec![last.div_ceil(2).into(), last.into(), bar.as_str().into(), bins[bits].into()]
    });
    Section::new(title, &HISTOGRAM_KEYS, &["calls"], rows)
}
