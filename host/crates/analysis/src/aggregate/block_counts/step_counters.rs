//! One thread's counts of steps, in memory that has a bound.
//!
//! A counter is paid for in advance. When it is empty, its step is credited with 65,536 runs, and
//! it counts those down; what is left at the end is taken off again. So a run costs one decrement,
//! and only the counters that were used need a look afterwards.

use hwtrace_plugin_api::Step;

const CREDIT: u64 = 1 << u16::BITS;
/// With this many, the rest of a step's 31 bits fit in a tag.
const MIN_COUNTERS: usize = 1 << 15;

pub struct StepCounters {
    max_len: usize,
    /// What is left of each credit, by the low bits of a step. The length is a power of two.
    left: Vec<u16>,
    /// The high bits of each counter's step. It is empty while each step has a counter of its own.
    tags: Vec<u16>,
    credited: Vec<Step>,
    /// What was left of a step's credit when another step took its counter.
    evicted: Vec<(Step, u16)>,
}

impl StepCounters {
    /// Has at most about `max_len` counters.
    pub fn new(max_len: usize) -> Self {
        let (left, tags, credited, evicted) = Default::default();
        Self { max_len: 1 << max_len.max(MIN_COUNTERS).ilog2(), left, tags, credited, evicted }
    }

    /// Prepares for the steps below `steps`, which never falls.
    pub fn make_room(&mut self, steps: usize) {
        self.left.resize(steps.next_power_of_two().min(self.max_len), 0);
        if steps > self.max_len {
            self.tags.resize(self.max_len, 0);
        }
    }

    /// Whether it is time to [`drain`](Self::drain), to bound memory.
    pub fn is_full(&self) -> bool {
        self.credited.len() + 2 * self.evicted.len() > self.max_len / 2
    }

    #[inline]
    pub fn count(&mut self, steps: &[Step]) {
        if !self.tags.is_empty() {
            return self.count_sharing(steps);
        }
        let (left, credited) = (self.left.as_mut_slice(), &mut self.credited);
        let mut count = |step: Step| count_down(&mut left[step.0 as usize], step, credited);
        // The compiler does not unroll this loop, whose own cost would be a third of the whole.
        let (fours, rest) = steps.as_chunks();
        for &[first, second, third, fourth] in fours {
            count(first);
            count(second);
            count(third);
            count(fourth);
        }
        rest.iter().copied().for_each(count);
    }

    fn count_sharing(&mut self, steps: &[Step]) {
        let bits = self.max_len.ilog2();
        for &step in steps {
            let (index, tag) = (step.0 as usize & (self.max_len - 1), (step.0 >> bits) as u16);
            if self.tags[index] != tag {
                let old = u32::from(std::mem::replace(&mut self.tags[index], tag)) << bits;
                let left = std::mem::take(&mut self.left[index]);
                self.evicted.extend((left != 0).then_some((Step(old | index as u32), left)));
            }
            count_down(&mut self.left[index], step, &mut self.credited);
        }
    }

    /// Empties the counters. A step's count is the wrapping sum of what `add` gets for it.
    pub fn drain(&mut self, mut add: impl FnMut(Step, u64)) {
        // The totals are shared with other cores, so they are much quicker to visit in order.
        self.credited.sort_unstable_by_key(|step| step.0);
        for step in self.credited.drain(..) {
            let (index, tag) = (step.0 as usize % self.max_len, step.0 >> self.max_len.ilog2());
            let is_its_own = self.tags.get(index).is_none_or(|&own| u32::from(own) == tag);
            let left = if is_its_own { std::mem::take(&mut self.left[index]) } else { 0 };
            add(step, CREDIT - u64::from(left));
        }
        for (step, left) in self.evicted.drain(..) {
            add(step, u64::from(left).wrapping_neg());
        }
    }
}

#[inline(always)]
fn count_down(left: &mut u16, step: Step, credited: &mut Vec<Step>) {
    let was_empty;
    (*left, was_empty) = left.overflowing_sub(1);
    if was_empty {
        credit(credited, step);
    }
}

#[cold]
#[inline(never)]
fn credit(credited: &mut Vec<Step>, step: Step) {
    credited.push(step);
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn counts_survive_growth_eviction_and_spent_credits() {
        let (mut counters, mut counted) = (StepCounters::new(0), BTreeMap::new());
        let mut expected = BTreeMap::new();
        let mut drain = |counters: &mut StepCounters| {
            counters.drain(|step, runs| {
                let total: &mut u64 = counted.entry(step.0).or_default();
                *total = total.wrapping_add(runs);
            });
        };
        for (limit, is_drained) in [(3, false), (1000, true), (60_000, false), (900_000, true)] {
            let scattered = (0..50_001u32).map(|index| index.wrapping_mul(0x9e37_79b9) % limit);
            let steps = Vec::from_iter(scattered.chain(std::iter::repeat_n(1, 1 << 16)).map(Step));
            steps.iter().for_each(|step| *expected.entry(step.0).or_default() += 1);
            counters.make_room(limit as usize);
            counters.count(&steps);
            if is_drained {
                drain(&mut counters);
            }
        }
        assert_eq!(counters.left.len(), MIN_COUNTERS);
        assert_eq!(counted, expected);
    }
}
