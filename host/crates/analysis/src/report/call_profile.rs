//! A flame graph's stacks, with every function's counts and those of each caller and callee.
//!
//! The counts are the rows of `--children` and of `--children --sort caller`, taken from the stacks
//! before the lightest are folded. So they are exact, however much the picture leaves out.

use std::sync::Arc;

use hwtrace_capture::Result;
use hwtrace_engine::{Input, Query, Tuning, UNKNOWN};
use hwtrace_program::code::source_name;

use super::inclusive::{FrameLabels, GroupCounts, count_groups};
use crate::stacks::{CallTree, Detail, FrameKey, NamedPaths, stands_for_binary};

pub struct CallProfile {
    pub tree: CallTree,
    pub graph: FunctionGraph,
    /// What the weights count, as words that can follow a number.
    pub unit: String,
}

impl CallProfile {
    pub fn query<'a>(
        input: &'a Input<'a>,
        paths: Query<'a, NamedPaths>,
        detail: Detail,
        identity: Identity,
    ) -> Query<'a, Self> {
        paths.then(move |paths, _| {
            let graph = FunctionGraph::new(&paths, identity, &input.tuning)?;
            Ok(Self { graph, unit: paths.unit.clone(), tree: paths.into_tree(detail)? })
        })
    }
}

/// What makes two frames the same function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    SymbolAndBinary,
    /// The name without a compiler's suffixes, which stays the same in another build. Threads are
    /// left out, since their names change with that of the program.
    SourceName,
}

impl Identity {
    /// The function of a frame that has this name in a profile.
    pub fn function(self, name: &str, dso: Option<&Arc<str>>) -> FunctionName {
        let (symbol, dso) = match self {
            _ if dso.is_some_and(|dso| stands_for_binary(name, dso)) => (UNKNOWN, dso),
            Self::SymbolAndBinary => (name, dso),
            Self::SourceName => (source_name(name), None),
        };
        FunctionName { symbol: symbol.into(), dso: dso.cloned(), is_thread: false }
    }
}

/// A function as a report names it, or the threads of one name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionName {
    pub symbol: Arc<str>,
    pub dso: Option<Arc<str>>,
    pub is_thread: bool,
}

impl FunctionName {
    pub fn of_threads(name: &Arc<str>) -> Self {
        Self { symbol: name.clone(), dso: None, is_thread: true }
    }
}

pub struct FunctionGraph {
    /// In order of name. One that the filters leave nothing below has a total of 0.
    pub functions: Vec<(FunctionName, GroupCounts)>,
    /// The indices of a caller and a callee, with the callee's counts below that caller. Every total
    /// is above 0.
    pub edges: Vec<([u32; 2], GroupCounts)>,
}

impl FunctionGraph {
    fn new(paths: &NamedPaths, identity: Identity, tuning: &Tuning) -> Result<Self> {
        let of_label = Vec::from_iter(paths.names.iter().map(|frame| match frame.key {
            FrameKey::Threads(_) => FunctionName::of_threads(&frame.name),
            _ => identity.function(&frame.name, frame.dso.as_ref()),
        }));
        // Labels depend on the timing of threads, so functions are numbered by name.
        let mut names = Vec::from_iter(&of_label);
        names.sort_unstable();
        names.dedup();
        let index = |name: &FunctionName| names.partition_point(|other| *other < name) as u32;
        let indices = Vec::from_iter(of_label.iter().map(index));

        // A group is a function, with its caller if the count is by caller.
        let group = |by_caller: bool, FrameLabels { threads, caller, label }| {
            let caller = caller.unwrap_or(threads);
            let [from, to] = [caller, label].map(|label| indices[label as usize]);
            // A part that the compiler split from its function is not called by it.
            let is_part = from == to && caller != label;
            ((by_caller && !is_part).then_some(from), to)
        };
        let count = |by_caller| count_groups(paths, by_caller, |it| group(by_caller, it), |_| ());
        let mut counts = tuning.map([false, true], count).into_iter();
        let mut functions =
            Vec::from_iter(names.iter().map(|&it| (it.clone(), GroupCounts::default())));
        for ((_, function), sums) in counts.next().transpose()?.into_iter().flatten() {
            functions[function as usize].1 = GroupCounts { calls: 0, ..sums };
        }
        let mut edges = Vec::new();
        for ((caller, callee), sums) in counts.next().transpose()?.into_iter().flatten() {
            let Some(caller) = caller else { continue };
            functions[callee as usize].1.calls += sums.calls;
            let (FunctionName { is_thread, .. }, of_caller) = &mut functions[caller as usize];
            if *is_thread && identity == Identity::SourceName {
                continue;
            }
            if *is_thread {
                of_caller.total = of_caller.total.saturating_add(sums.total);
            }
            edges.extend((sums.total > 0).then_some(([caller, callee], sums)));
        }
        Ok(Self { functions, edges })
    }
}
