//! Attributes a build's counts to source lines, functions and branches.
//!
//! A line's count is that of its most executed instruction, summed over the copies of its function
//! that inlining and templates make.

use std::collections::BTreeMap;
use std::ffi::OsString;

use hwtrace_program::code::{FunctionScope, SourceLine, SourceMap, conditional_branches};
use rustc_hash::FxHashMap;

use super::execution_counts::ExecutionCounts;
use crate::counts::{BuildCounts, CountTables};

/// By source file.
pub struct Coverage(pub BTreeMap<OsString, FileCoverage>);

#[derive(Default)]
pub struct FileCoverage {
    pub lines: BTreeMap<u32, u64>,
    /// Each function's line and number of calls, by linkage name.
    pub functions: BTreeMap<String, (u32, u64)>,
    /// How often each conditional branch of a line was taken and was not, in order of address.
    pub branches: BTreeMap<u32, Vec<[u64; 2]>>,
}

impl Coverage {
    /// The error says why the build has no coverage.
    pub fn of(build: &BuildCounts) -> Result<Self, String> {
        if build.sampled {
            return Err("its counts are samples, and coverage needs an instruction trace".into());
        }
        let (image, tables) = (build.debug_image()?, &build.tables);
        let source = SourceMap::read(image);
        let executed = ExecutionCounts::of(&tables.ranges);
        let mut conditionals = conditional_branches(image);
        conditionals.extend(tables.untaken.rows().map(|((branch, _), _)| branch));

        let mut files: Vec<_> = source.files.iter().map(|_| FileCoverage::default()).collect();
        let mut copies: FxHashMap<(Option<usize>, SourceLine), u64> = FxHashMap::default();
        let mut count_line = |scope, line, count: u64| {
            let highest = copies.entry((scope, line)).or_default();
            *highest = count.max(*highest);
        };
        for (addresses, line) in &source.rows {
            count_line(source.scope_at(addresses.start), *line, executed.highest(addresses));
            for &branch in conditionals.range(addresses.clone()) {
                let taken = [&tables.jumps, &tables.calls, &tables.returns];
                let taken = taken.iter().fold(0, |sum, it| it.sum_from(branch).saturating_add(sum));
                let outcomes = [taken, tables.untaken.sum_from(branch)];
                files[line.file].branches.entry(line.number).or_default().push(outcomes);
            }
        }
        let jumps = jumps_by_target(tables);
        for scope in &source.scopes {
            let calls = calls_of(scope, &executed, &jumps);
            if let Some(line) = scope.called_from {
                count_line(scope.parent, line, calls);
            }
            if let Some((name, line)) = scope.name.as_ref().zip(scope.declared) {
                let function = files[line.file].functions.entry(name.clone());
                let (_, sum) = function.or_insert((line.number, 0));
                *sum = sum.saturating_add(calls);
            }
        }
        for ((_, line), count) in copies {
            let sum = files[line.file].lines.entry(line.number).or_default();
            *sum = sum.saturating_add(count);
        }
        let files = source
            .files
            .into_iter()
            .map(OsString::from)
            .zip(files)
            .filter(|(_, file)| !file.lines.is_empty());
        let files: BTreeMap<_, _> = files.collect();
        if files.is_empty() {
            Err("its DWARF has no lines; build with -g".into())
        } else {
            Ok(Self(files))
        }
    }
}

/// The source and the count of the jumps to each address.
type JumpsByTarget = FxHashMap<u64, Vec<(u64, u64)>>;

fn jumps_by_target(tables: &CountTables) -> JumpsByTarget {
    let mut jumps = JumpsByTarget::default();
    for ((from, to), count) in tables.jumps.rows() {
        jumps.entry(to).or_default().push((from, count));
    }
    jumps
}

/// How often a function's entry ran, minus the iterations of any loop of its own that starts there.
fn calls_of(scope: &FunctionScope, executed: &ExecutionCounts, jumps: &JumpsByTarget) -> u64 {
    let is_own = |from| scope.ranges.iter().any(|range| range.contains(from));
    let iterations = jumps.get(&scope.entry).into_iter().flatten().filter(|(from, _)| is_own(from));
    let runs = executed.highest(&(scope.entry..scope.entry.saturating_add(1)));
    let calls = iterations.fold(runs, |runs, &(_, count)| runs.saturating_sub(count));
    // A trace may start inside a function, and optimised code may have other ways in.
    calls.max(scope.ranges.iter().any(|range| executed.highest(range) > 0).into())
}
