//! Attributes a build's counts to source lines, functions and branches.
//!
//! A line's count is that of its most executed instruction, summed over the copies of its function
//! that inlining and templates make.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use hwtrace_engine::Tuning;
use hwtrace_program::code::{CopyId, FunctionScope, Image, SourceMap, conditional_branches};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::counts::{BuildCounts, CountTables, ExecutionCounts};

/// By source file.
pub struct Coverage(pub BTreeMap<OsString, FileCoverage>);

#[derive(Default)]
pub struct FileCoverage {
    pub lines: BTreeMap<u32, u64>,
    /// Each function's number of calls, by its linkage name and its line. Overloads that have no
    /// linkage name differ only in the line.
    pub functions: BTreeMap<(String, u32), u64>,
    /// How often each conditional branch of a line was taken and was not, in order of address.
    pub branches: BTreeMap<u32, Vec<[u64; 2]>>,
}

impl Coverage {
    /// The error says why the build has no coverage.
    pub fn of(build: &BuildCounts, tuning: &Tuning) -> Result<Self, String> {
        if build.sampled {
            return Err("its counts are samples, and coverage needs an instruction trace".into());
        }
        let ((image, info), tables) = (build.debug_image()?, &build.tables);
        let mut conditionals = conditional_branches(image);
        conditionals.extend(tables.untaken.rows().map(|((branch, _), _)| branch));
        let (executed, jumps) = (ExecutionCounts::of(&tables.ranges), jumps_by_target(tables));
        let code = CodeCounts { image, tables, executed, jumps, conditionals };

        let of_unit = |unit| code.by_file(SourceMap::read(image, info, unit));
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        for (path, part) in tuning.map(0..info.unit_count(), of_unit).into_iter().flatten() {
            parts.entry(path).or_default().push(part);
        }
        let files = tuning.map(parts, |(path, parts)| (path, FileCoverage::sum(parts)));
        let files = BTreeMap::from_iter(files.into_iter().filter(|(_, it)| !it.lines.is_empty()));
        if files.is_empty() {
            Err("its DWARF has no lines; build with -g".into())
        } else {
            Ok(Self(files))
        }
    }
}

/// What one compilation unit has of one source file.
#[derive(Default)]
struct FilePart {
    /// Some of a line's code: the line, the copy of a function that the code is in, and its count.
    lines: Vec<(u32, Option<CopyId>, u64)>,
    /// Each copy of a function, with its name and line, and its calls.
    functions: Vec<(CopyId, (String, u32), u64)>,
    /// Each conditional branch's address and line, and its outcomes.
    branches: Vec<((u64, u32), [u64; 2])>,
}

impl FileCoverage {
    /// Several parts may describe the same code, which counts once.
    fn sum(parts: Vec<FilePart>) -> Self {
        let (mut file, mut copies, mut branches) =
            (Self::default(), FxHashMap::default(), BTreeMap::new());
        let mut counted = FxHashSet::default();
        for part in parts {
            for (line, scope, count) in part.lines {
                let highest = copies.entry((line, scope)).or_insert(0);
                *highest = count.max(*highest);
            }
            for (copy, function, calls) in part.functions {
                if counted.insert((copy, function.clone())) {
                    let sum = file.functions.entry(function).or_default();
                    *sum = sum.saturating_add(calls);
                }
            }
            branches.extend(part.branches);
        }
        for ((line, _), count) in copies {
            let sum = file.lines.entry(line).or_default();
            *sum = sum.saturating_add(count);
        }
        for ((_, line), outcomes) in branches {
            file.branches.entry(line).or_default().push(outcomes);
        }
        file
    }
}

/// A build's counts, indexed by address.
struct CodeCounts<'a> {
    image: &'a Image,
    tables: &'a CountTables,
    executed: ExecutionCounts,
    jumps: JumpsByTarget,
    conditionals: BTreeSet<u64>,
}

impl CodeCounts<'_> {
    fn by_file(&self, source: SourceMap) -> Vec<(OsString, FilePart)> {
        let Self { image, tables, executed, jumps, conditionals } = self;
        let mut files = Vec::from_iter(source.files.iter().map(|_| FilePart::default()));
        for &(ref addresses, line, scope) in &source.rows {
            let file = &mut files[line.file];
            file.lines.push((line.number, scope, executed.highest(addresses)));
            for &branch in conditionals.range(addresses.clone()) {
                let taken = [&tables.jumps, &tables.calls, &tables.returns];
                let taken = taken.iter().fold(0, |sum, it| it.sum_from(branch).saturating_add(sum));
                let outcomes = [taken, tables.untaken.sum_from(branch)];
                file.branches.push(((branch, line.number), outcomes));
            }
        }
        for scope in source.scopes {
            let calls = calls_of(&scope, executed, jumps);
            if let Some(line) = scope.called_from {
                files[line.file].lines.push((line.number, scope.parent, calls));
            }
            // GCC gives a lambda no line.
            let from_code = || {
                let symbol = image.symbol(scope.entry).filter(|_| scope.parent.is_none())?;
                let row = source.rows.binary_search_by_key(&scope.entry, |it| it.0.start).ok()?;
                Some((symbol.raw_name.to_owned(), source.rows[row].1))
            };
            if let Some((name, line)) = scope.name.zip(scope.declared).or_else(from_code) {
                files[line.file].functions.push((scope.id, (name, line.number), calls));
            }
        }
        source.files.into_iter().map(OsString::from).zip(files).collect()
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
