//! Line, function and branch coverage of an uninstrumented binary, from its counts and its DWARF.
//!
//! A line counts as often as its hottest instruction, summed over the copies of its function that
//! inlining and templates make.

mod heat;
mod lcov;

use std::collections::BTreeMap;
use std::ffi::OsString;

use hwtrace_program::code::{FunctionScope, SourceLine, SourceMap, conditional_branches};
use rustc_hash::FxHashMap;

use crate::counts::{BuildCounts, Tables};
use heat::Heat;

/// By source file.
pub struct Coverage(BTreeMap<OsString, FileCoverage>);

#[derive(Default)]
struct FileCoverage {
    lines: BTreeMap<u32, u64>,
    /// The line and the calls, by linkage name.
    functions: BTreeMap<String, (u32, u64)>,
    /// How often each conditional branch of a line was taken and was not, in order of address.
    branches: BTreeMap<u32, Vec<[u64; 2]>>,
}

impl Coverage {
    /// The error says why there is none.
    pub fn of(build: &BuildCounts) -> Result<Self, String> {
        if build.sampled {
            return Err("its counts are samples, and coverage needs an instruction trace".into());
        }
        let (image, tables) = (build.debug_image()?, &build.tables);
        let source = SourceMap::read(image);
        let heat = Heat::of(&tables.ranges);
        let mut conditionals = conditional_branches(image);
        conditionals.extend(tables.untaken.rows().map(|((branch, _), _)| branch));

        let mut files: Vec<_> = source.files.iter().map(|_| FileCoverage::default()).collect();
        let mut copies: FxHashMap<(Option<usize>, SourceLine), u64> = FxHashMap::default();
        let mut count_line = |scope, line, count: u64| {
            let hottest = copies.entry((scope, line)).or_default();
            *hottest = count.max(*hottest);
        };
        for (addresses, line) in &source.rows {
            count_line(source.scope_at(addresses.start), *line, heat.hottest(addresses));
            for &branch in conditionals.range(addresses.clone()) {
                let taken = [&tables.jumps, &tables.calls, &tables.returns];
                let taken = taken.iter().fold(0, |sum, it| it.sum_from(branch).saturating_add(sum));
                let outcomes = [taken, tables.untaken.sum_from(branch)];
                files[line.file].branches.entry(line.number).or_default().push(outcomes);
            }
        }
        let jumps = jumps_by_target(tables);
        for scope in &source.scopes {
            let calls = calls_of(scope, &heat, &jumps);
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

fn jumps_by_target(tables: &Tables) -> JumpsByTarget {
    let mut jumps = JumpsByTarget::default();
    for ((from, to), count) in tables.jumps.rows() {
        jumps.entry(to).or_default().push((from, count));
    }
    jumps
}

/// The runs of a function's entry, less the turns of any loop of its own that starts there.
fn calls_of(scope: &FunctionScope, heat: &Heat, jumps: &JumpsByTarget) -> u64 {
    let is_own = |from| scope.ranges.iter().any(|range| range.contains(from));
    let turns = jumps.get(&scope.entry).into_iter().flatten().filter(|(from, _)| is_own(from));
    let runs = heat.hottest(&(scope.entry..scope.entry.saturating_add(1)));
    let calls = turns.fold(runs, |runs, &(_, count)| runs.saturating_sub(count));
    // A trace may start inside a function, and optimised code may have other ways in.
    calls.max(scope.ranges.iter().any(|range| heat.hottest(range) > 0).into())
}
