//! Counts by calling context, which is the chain of calls that led to a function.

use std::collections::BTreeMap;

use super::tables::{CountTables, PairCounts, PairRow};

/// What ran in one function, under one chain of calls.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ContextCounts {
    pub ranges: PairCounts,
    /// The calls and tail calls that it made within its binary, and those that led to it.
    pub calls: PairCounts,
    pub entries: PairCounts,
}

/// A build's hot contexts, each by the link addresses of its calls, the outermost first. All else
/// that ran has no context, so counts that were made without contexts add to these as they are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HotContexts(pub(crate) BTreeMap<Vec<u64>, ContextCounts>);

impl HotContexts {
    pub(super) fn add(&mut self, other: Self) {
        for (chain, counts) in other.0 {
            let sum = self.0.entry(chain).or_default();
            sum.ranges.extend(counts.ranges.rows());
            sum.calls.extend(counts.calls.rows());
            sum.entries.extend(counts.entries.rows());
        }
    }

    /// The part of a build's `tables` that is in none of these contexts.
    pub(crate) fn rest_of(&self, tables: &CountTables) -> ContextCounts {
        let rest = |all: &mut dyn Iterator<Item = PairRow>,
                    part: fn(&ContextCounts) -> &PairCounts| {
            let hot = PairCounts::from_iter(self.0.values().flat_map(|it| part(it).rows()));
            all.map(|(pair, count)| (pair, count.saturating_sub(hot.get(pair)))).collect()
        };
        let taken = PairCounts::from_iter(tables.taken());
        ContextCounts {
            ranges: rest(&mut tables.ranges.rows(), |it| &it.ranges),
            calls: rest(&mut taken.rows(), |it| &it.calls),
            entries: rest(&mut taken.rows(), |it| &it.entries),
        }
    }
}
