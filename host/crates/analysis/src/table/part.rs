//! Cuts a table into parts that separate processes can decode.

use std::num::NonZero;
use std::ops::Range;

use hwtrace_capture::Result;
use hwtrace_engine::{Analysis, Batch, Input, Needs, Stream, UnitList};
use hwtrace_plugin_api::Unit;

use crate::flow::{BlockPlacer, Tracker, Transfer};

/// A part gets at least this many units, so that the parts come out at about one size.
const UNITS_PER_PART: u64 = 8;
/// The largest unit of flow, and of records. A byte of flow gives far more rows.
const FLOW_UNIT_BYTES: u64 = 32 << 10;
const RECORD_UNIT_BYTES: u64 = 512 << 10;

/// One of the parts of a table. Laid end to end, they have exactly the rows of the whole.
///
/// Each part holds about as much trace as the others, and may have no rows. A table that needs call
/// stacks cannot be cut, so all of it is in the first part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    index: u32,
    count: NonZero<u32>,
}

impl Part {
    pub const ONLY: Self = Self { index: 0, count: NonZero::<u32>::MIN };

    /// `None` unless `index` is less than `count`.
    pub fn new(index: u32, count: u32) -> Option<Self> {
        Some(Self { index, count: NonZero::new(count).filter(|_| index < count)? })
    }

    pub fn is_first(self) -> bool {
        self.index == 0
    }

    /// Its units in a decode with these `needs`. They do not depend on the number of threads, which
    /// may differ from part to part.
    pub(super) fn units<'a>(self, input: &'a Input<'a>, needs: &Needs) -> Result<PartUnits> {
        let (trace, count) = (&input.traces[needs.trace], u64::from(self.count.get()));
        let most = if needs.stream == Stream::Flow { FLOW_UNIT_BYTES } else { RECORD_UNIT_BYTES };
        let unit_bytes = (trace.bytes() / (count * UNITS_PER_PART)).clamp(1, most);
        let all = hwtrace_engine::plan(input, needs, unit_bytes)?;
        let size = |unit: &Unit| -> u128 {
            unit.pieces(trace.chunks).map(|(_, bytes)| bytes.len() as u128).sum()
        };
        // A unit belongs to the part that its first byte is in.
        let total = all.units.iter().map(size).sum::<u128>() + 1;
        let owners = Vec::from_iter(all.units.iter().scan(0, |before, unit| {
            Some(std::mem::replace(before, *before + size(unit)) * u128::from(count) / total)
        }));
        let first_of = |index: u32| owners.partition_point(|&owner| owner < index.into());
        Ok(PartUnits { own: first_of(self.index)..first_of(self.index + 1), all })
    }
}

/// A part's place among the units of the whole, which are sorted by source.
pub(super) struct PartUnits {
    all: UnitList,
    own: Range<usize>,
}

impl PartUnits {
    fn list(&self, range: Range<usize>) -> UnitList {
        UnitList { unit_bytes: self.all.unit_bytes, units: self.all.units[range].to_vec() }
    }

    pub fn own(&self) -> UnitList {
        self.list(self.own.clone())
    }

    /// The source that the next part starts in, if there is a next.
    pub fn next_source(&self) -> Option<usize> {
        self.all.units.get(self.own.end).map(|unit| unit.source as usize)
    }

    /// The source that it starts in, with a tracker as a decode of the whole would have it there.
    ///
    /// A tracker remembers nothing from before its last step, so this goes back only until it finds
    /// one. That is nearly always in the unit just before.
    pub fn tracker_at_start<'a>(
        &self,
        input: &'a Input<'a>,
        needs: &Needs,
    ) -> Result<(usize, Tracker)> {
        let Some(&Unit { source, .. }) = self.all.units[self.own.clone()].first() else {
            return Ok(Default::default());
        };
        let source_start = self.all.units.partition_point(|unit| unit.source < source);
        let (mut from, mut tracker, mut has_steps) = (self.own.start, Tracker::default(), false);
        while from > source_start && !has_steps {
            from = from.saturating_sub(1 + self.own.start - from).max(source_start);
            let mut lead_in = LeadIn {
                needs: Needs { only: Some(self.list(from..self.own.start)), ..needs.clone() },
                placer: BlockPlacer::new(input),
                tracker: Tracker::default(),
                has_steps: false,
            };
            hwtrace_engine::run(input, vec![&mut lead_in])?;
            (tracker, has_steps) = (lead_in.tracker, lead_in.has_steps);
        }
        Ok((source as usize, tracker))
    }
}

/// Follows the flow before a part. Its transfers and its losses are those of an earlier part.
struct LeadIn<'a> {
    needs: Needs,
    placer: BlockPlacer<'a>,
    tracker: Tracker,
    has_steps: bool,
}

impl Analysis<'_> for LeadIn<'_> {
    type Worker = ();

    fn needs(&self) -> Needs {
        self.needs.clone()
    }

    fn worker(&self) {}

    fn in_order(&mut self, Batch { flow, .. }: &Batch, items: Range<usize>, (): &()) -> Result<()> {
        if items.start == 0 {
            self.has_steps |= !flow.steps().is_empty();
            self.tracker.across(&mut self.placer, flow, &mut |_: &Transfer| {});
        }
        Ok(())
    }
}
