//! Turns counts of addresses into counts of lines.
//!
//! A line's count is that of its most executed instruction. Pseudo-probes mark one instruction in
//! each copy of a block, so their counts add up.

use hwtrace_engine::Tuning;
use hwtrace_program::code::{FunctionRow, SourceOffset};
use hwtrace_program::isa::a64::INSTRUCTION_SIZE;
use rustc_hash::FxHashMap;

use super::Dialect;
use super::symbolizer::Symbolizer;
use super::tree::{ROOT, SourceProfile};
use crate::counts::{
    BuildCounts, ContextCounts, ExecutionCounts, HotContexts, OUTSIDE, PairCounts,
};

/// A node, and the place in it that makes a call.
type CallSite = (usize, SourceOffset);
const NO_CALLER: CallSite = (ROOT, SourceOffset { line: 0, discriminator: 0 });

impl SourceProfile {
    /// Each function that ran, with the calls that are inlined into it. The error says why the
    /// build has no profile.
    pub fn for_llvm(build: &BuildCounts, tuning: &Tuning) -> Result<Self, String> {
        Ok(without_contexts(build, &Symbolizer::for_llvm(build, false, tuning)?))
    }

    /// As [`for_llvm`](Self::for_llvm), for GCC of this `version` or else the one that built it.
    pub fn for_gcc(
        build: &BuildCounts,
        version: Option<u32>,
        tuning: &Tuning,
    ) -> Result<Self, String> {
        Ok(without_contexts(build, &Symbolizer::for_gcc(build, version, tuning)?))
    }

    /// As [`for_llvm`](Self::for_llvm), but a call in one of the `hot` contexts is below its caller
    /// too, and a node's counts leave out those of its callees.
    pub fn with_contexts(
        build: &BuildCounts,
        hot: &HotContexts,
        tuning: &Tuning,
    ) -> Result<Self, String> {
        let symbolizer = Symbolizer::for_llvm(build, true, tuning)?;
        let mut builder = SourceProfileBuilder::new(build, &symbolizer, true);
        builder.add(&hot.rest_of(&build.tables));
        for (chain, counts) in &hot.0 {
            builder.enter(chain);
            builder.add(counts);
        }
        let mut profile = builder.finish();
        // An inlined call has no instruction to count, so it is taken to run as its first line does.
        for index in (0..profile.nodes.len()).rev() {
            let node = &mut profile.nodes[index];
            let Some(first) = node.lines.values().find(|it| node.is_inlined && it.count > 0) else {
                continue;
            };
            let (count, caller, site, name) =
                (first.count, node.caller, node.site, node.name.clone());
            grow(&mut node.head, count);
            let line = profile.nodes[caller].lines.entry(site).or_default();
            grow(&mut line.count, count);
            grow(line.targets.entry(name).or_default(), count);
            grow(&mut profile.nodes[caller].total, count);
        }
        Ok(profile)
    }
}

fn without_contexts(build: &BuildCounts, symbolizer: &Symbolizer) -> SourceProfile {
    let mut builder = SourceProfileBuilder::new(build, symbolizer, false);
    let with_code = symbolizer.bodies.iter().enumerate().filter(|(_, it)| !it.offsets.is_empty());
    with_code.for_each(|(body, _)| builder.add_cold_lines(body));
    builder.add(&HotContexts::default().rest_of(&build.tables));
    let mut profile = builder.finish();
    for index in (1..profile.nodes.len()).rev() {
        let (caller, total) = (profile.nodes[index].caller, profile.nodes[index].total);
        grow(&mut profile.nodes[caller].total, total);
    }
    profile
}

fn grow(sum: &mut u64, count: u64) {
    *sum = sum.saturating_add(count);
}

struct SourceProfileBuilder<'s> {
    symbolizer: &'s Symbolizer,
    /// The build's call instructions, with their targets.
    calls: &'s PairCounts,
    has_contexts: bool,
    profile: SourceProfile,
    /// The last call of the present context, and the node of each body that has been met under it.
    caller: CallSite,
    nodes: FxHashMap<usize, usize>,
}

impl<'s> SourceProfileBuilder<'s> {
    fn new(build: &'s BuildCounts, symbolizer: &'s Symbolizer, has_contexts: bool) -> Self {
        let (calls, profile) = (&build.tables.calls, SourceProfile::new(symbolizer.dialect));
        Self {
            symbolizer,
            calls,
            has_contexts,
            profile,
            caller: NO_CALLER,
            nodes: FxHashMap::default(),
        }
    }

    /// Makes `chain` the present context. It starts anew after a call that has no place in the source.
    fn enter(&mut self, chain: &[u64]) {
        self.caller = NO_CALLER;
        for &call in chain {
            self.nodes.clear();
            self.caller = self.symbolizer.call_at(call).map_or(NO_CALLER, |row| self.site(row));
        }
        self.nodes.clear();
    }

    fn node(&mut self, body: usize) -> usize {
        let bodies = &self.symbolizer.bodies;
        let outwards = std::iter::successors(Some(body), |&body| Some(bodies[body].caller?.0));
        let unmet = Vec::from_iter(outwards.take_while(|body| !self.nodes.contains_key(body)));
        for index in unmet.into_iter().rev() {
            let body = &bodies[index];
            let site =
                body.caller.map_or(self.caller, |(caller, site)| (self.nodes[&caller], site));
            let node = self.profile.callee(site, &body.name);
            self.profile.nodes[node].checksum = body.checksum.or(self.profile.nodes[node].checksum);
            self.profile.nodes[node].is_inlined |= body.caller.is_some();
            self.nodes.insert(index, node);
        }
        self.nodes[&body]
    }

    fn site(&mut self, row: &FunctionRow) -> CallSite {
        (self.node(row.body), self.symbolizer.dialect.decode(row.offset).0)
    }

    /// Adds what ran in the present context.
    fn add(&mut self, counts: &ContextCounts) {
        let symbolizer = self.symbolizer;
        self.add_ranges(&counts.ranges);
        for (pair, count) in counts.calls.rows() {
            let Some(callee) = symbolizer.callee(pair, self.calls) else { continue };
            let row = symbolizer.call_at(pair.0).filter(|_| pair.0 != OUTSIDE);
            let (node, offset) = row.map_or(NO_CALLER, |row| self.site(row));
            let node = &mut self.profile.nodes[node];
            node.calls.extend(self.has_contexts.then_some((pair, count)));
            if row.is_some() {
                let targets = &mut node.lines.entry(offset).or_default().targets;
                grow(targets.entry(symbolizer.bodies[callee].name.clone()).or_default(), count);
            }
        }
        for (pair, count) in counts.entries.rows() {
            if let Some(callee) = symbolizer.callee(pair, self.calls) {
                let node = self.node(callee);
                grow(&mut self.profile.nodes[node].head, count);
            }
        }
    }

    fn add_ranges(&mut self, ranges: &PairCounts) {
        let (symbolizer, dialect) = (self.symbolizer, self.symbolizer.dialect);
        let mut lines = FxHashMap::<(CallSite, usize), u64>::default();
        for (addresses, count) in ExecutionCounts::of(ranges).runs() {
            for row in symbolizer.rows_in(addresses.clone()) {
                let (site, turns) = (self.site(row), dialect.decode(row.offset).1);
                let start = row.addresses.start.max(addresses.start);
                let end = row.addresses.end.min(addresses.end);
                let instructions =
                    end.div_ceil(INSTRUCTION_SIZE).saturating_sub(start.div_ceil(INSTRUCTION_SIZE));
                let node = &mut self.profile.nodes[site.0];
                // LLVM's thresholds are tuned to these units, which are llvm-profgen's.
                let weight = match dialect {
                    Dialect::LlvmProbes => 1,
                    _ if self.has_contexts => instructions,
                    _ => instructions * INSTRUCTION_SIZE,
                };
                grow(&mut node.total, count.saturating_mul(weight));
                if self.has_contexts && start < end {
                    match node.ranges.last_mut() {
                        Some(((_, last), runs)) if *last + 1 == start && *runs == count => {
                            *last = end - 1
                        }
                        _ => node.ranges.push(((start, end - 1), count)),
                    }
                }
                // GCC clones a function for some of its callers, so there the copies add up.
                let is_gcc = matches!(dialect, Dialect::Gcc(_));
                let copy = if is_gcc { symbolizer.bodies[row.body].outermost } else { 0 };
                let line = lines.entry((site, copy)).or_default();
                *line = match dialect {
                    Dialect::LlvmProbes => line.saturating_add(count),
                    _ => count.saturating_mul(turns).max(*line),
                };
            }
        }
        if self.has_contexts {
            Vec::from_iter(self.nodes.keys().copied())
                .into_iter()
                .for_each(|body| self.add_cold_lines(body));
        }
        for (((node, offset), _), count) in lines {
            grow(&mut self.profile.nodes[node].lines.entry(offset).or_default().count, count);
        }
    }

    /// A line with a count of 0 is cold to the compiler, while it has to guess at one with none.
    fn add_cold_lines(&mut self, body: usize) {
        let (node, body) = (self.node(body), &self.symbolizer.bodies[body]);
        // An inlined call that did not run in a context has no node there to show it.
        for &offset in body.offsets.iter().chain(body.sites.iter().filter(|_| self.has_contexts)) {
            self.profile.nodes[node].lines.entry(offset).or_default();
        }
    }

    fn finish(mut self) -> SourceProfile {
        // LLVM takes a call's targets as shares of its line's count, so they should not exceed it.
        // llvm-profgen sees to that everywhere but in the inlined calls of a profile without contexts.
        let (has_contexts, is_gcc) =
            (self.has_contexts, matches!(self.profile.dialect, Dialect::Gcc(_)));
        let nodes =
            self.profile.nodes.iter_mut().filter(|it| !is_gcc && (has_contexts || !it.is_inlined));
        for line in nodes.flat_map(|node| node.lines.values_mut()) {
            line.count =
                line.targets.values().fold(0, |sum, &it| it.saturating_add(sum)).max(line.count);
        }
        self.profile
    }
}
