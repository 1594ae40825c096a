//! The events of the output file.

use std::collections::BTreeSet;

use hwtrace_analysis::itrace::{SampleEvent, SampleKind, SamplePlan};
use hwtrace_capture::perf::layout::{ATTR_SAMPLE_ID_ALL, EventAttr, exclude, record, sample};
use hwtrace_capture::perf::{Attr, PerfFile};
use zerocopy::{FromZeros, IntoBytes};

/// `PERF_ATTR_SIZE_VER7`, the largest that perf 6.1 knows.
pub const ATTR_SIZE: usize = 128;
/// `PERF_COUNT_HW_*`.
const INSTRUCTIONS: u64 = 1;
const BRANCH_INSTRUCTIONS: u64 = 4;
/// `PERF_SAMPLE_BRANCH_ANY`.
const ANY_BRANCH: u64 = 1 << 3;

/// Every event has `PERF_SAMPLE_IDENTIFIER`, so that readers can tell whose each record is.
pub struct OutputEvent {
    pub fields: EventAttr,
    pub name: String,
    /// Never empty.
    pub ids: Vec<u64>,
    /// The index of the capture's event that it copies, or `None` if it is synthesised.
    pub original: Option<usize>,
}

impl OutputEvent {
    /// One for each of the plan's events, and then the capture's own that have samples.
    pub fn all(plan: &SamplePlan<'_>, keeps_samples: bool) -> Vec<Self> {
        let perf = plan.input.capture.perf();
        let attrs = perf.map_or(&[][..], |perf| perf.attrs());
        let sampled = perf.filter(|_| keeps_samples).map(sampled_events).unwrap_or_default();
        let kept = sampled
            .into_iter()
            .filter_map(|index| Some(Self::kept(plan, index, attrs.get(index)?)));
        let mut events: Vec<_> = plan.events.iter().map(Self::synthesised).chain(kept).collect();
        let taken: BTreeSet<_> = attrs.iter().flat_map(|attr| &attr.ids).collect();
        let free = (1..).filter(|id| !taken.contains(id));
        for (event, id) in events.iter_mut().zip(free) {
            event.ids.insert(0, id);
            event.fields.size.set(ATTR_SIZE as u32);
            event.fields.flags |= ATTR_SAMPLE_ID_ALL;
            event.fields.sample_type |= sample::IDENTIFIER;
        }
        events
    }

    fn synthesised(event: &SampleEvent<'_>) -> Self {
        use sample::{ADDR, CPU, DATA_SRC, IP, PERIOD, PHYS_ADDR, RAW, TID, TIME, WEIGHT};
        let (config, more) = match event.kind {
            SampleKind::Instructions => (INSTRUCTIONS, 0),
            SampleKind::Branches => (BRANCH_INSTRUCTIONS, ADDR | RAW),
            SampleKind::Instrumentation => (0, ADDR),
            SampleKind::Row { letter, .. } => (
                if letter == Some('i') { INSTRUCTIONS } else { 0 },
                ADDR | WEIGHT | DATA_SRC | PHYS_ADDR | if letter == Some('b') { RAW } else { 0 },
            ),
        };
        let mut fields = EventAttr::new_zeroed();
        fields.config.set(config);
        fields.sample_period.set(event.period);
        fields.sample_type.set(IP | TID | TIME | CPU | PERIOD | more);
        fields.flags.set(event.attr.map_or(0, |attr| attr.fields.flags.get() & exclude::ALL));
        Self { fields, name: event.name.clone(), ids: Vec::new(), original: None }
            .with_history(event.has_branch_stack, event.has_call_chain)
    }

    fn kept(plan: &SamplePlan<'_>, index: usize, attr: &Attr) -> Self {
        let mut fields = attr.fields;
        fields.sample_type &= !sample::AUX;
        fields.aux_sample_size.set(0);
        let adds = |letter| plan.history_trace().is_some() && plan.itrace.has(letter);
        Self { fields, name: attr.name.clone(), ids: attr.ids.clone(), original: Some(index) }
            .with_history(adds('L'), adds('G'))
    }

    fn with_history(mut self, branch_stack: bool, call_chain: bool) -> Self {
        if branch_stack && !self.has(sample::BRANCH_STACK) {
            self.fields.sample_type |= sample::BRANCH_STACK;
            self.fields.branch_sample_type.set(ANY_BRANCH);
        }
        if call_chain {
            self.fields.sample_type |= sample::CALLCHAIN;
        }
        self
    }

    #[inline]
    pub fn has(&self, field: u64) -> bool {
        self.fields.sample_type.get() & field != 0
    }

    pub fn attr_bytes(&self) -> Vec<u8> {
        let mut bytes = self.fields.as_bytes().to_vec();
        bytes.resize(ATTR_SIZE, 0);
        bytes
    }
}

fn sampled_events(perf: &PerfFile) -> BTreeSet<usize> {
    let (mut sampled, mut records) = (BTreeSet::new(), perf.records());
    while let Some(record) = records.next_record() {
        let sample = record.ok().filter(|record| record.kind == record::SAMPLE);
        sampled.extend(sample.map(|sample| perf.attrs().index_of(&sample)));
    }
    sampled
}
