//! The instructions that ran with each distinct stack.

use std::sync::{Mutex, MutexGuard};

use hwtrace_capture::Result;
use hwtrace_engine::{DerivedColumn, Input, Place};
use hwtrace_plugin_api::{BlockMap, ContextId};

use super::call_tree::{CallTree, FrameNames, Weight};
use super::folding::Detail;
use super::list::PathList;
use super::pages::PageStore;
use crate::stacks::functions::UNPOISONED;
use crate::stacks::trie::{PathNode, ROOT, Trie};
use crate::stacks::{Accumulator, FunctionId, Functions, StackSums};

/// The analysis that gives the [`CallTree`] of an instruction trace.
pub type CallPaths<'a> = StackSums<'a, PathSums<'a>>;

impl<'a> CallPaths<'a> {
    pub fn of(input: &'a Input<'a>, trace: usize) -> Self {
        let (names, labels, store) = Default::default();
        Self::new(input, trace, &[DerivedColumn::COMM], PathSums { input, names, labels, store })
    }

    /// Keeps the instructions that pass the code filters, each with all of its callers.
    pub fn into_tree(self, detail: Detail) -> Result<CallTree> {
        let (list, paths) = self.finish()?;
        CallTree::new(list, &paths.store, &paths.names(), Weight::Instructions, detail)
    }
}

pub struct PathSums<'a> {
    input: &'a Input<'a>,
    names: Mutex<FrameNames>,
    /// By function, its label and whether it passes the code filters.
    labels: BlockMap<(u32, bool)>,
    store: PageStore,
}

impl PathSums<'_> {
    fn names(&self) -> MutexGuard<'_, FrameNames> {
        self.names.lock().expect(UNPOISONED)
    }

    #[inline]
    fn label(&self, id: FunctionId, functions: &Functions<'_>) -> (u32, bool) {
        *self.labels.get_or_init(id.0, || {
            let function = &functions[id];
            let label = self.names().function(function);
            (label, self.input.selection.admits_code(function.mapping, function.address))
        })
    }
}

impl<'a> Accumulator<'a> for PathSums<'a> {
    type Sums = PathList;

    fn sum(&self, paths: Trie, functions: &Functions<'a>) -> Result<PathList> {
        let (mut trie, mut places) = (Trie::with_capacity(paths.nodes.len()), Vec::new());
        for (node, parent) in paths.nodes {
            let (label, is_admitted) = if parent == ROOT {
                let place = Place::new(&self.input.machine, ContextId(node.label), None);
                (self.names().plain(&place.context.comm), false)
            } else {
                self.label(FunctionId(node.label), functions)
            };
            let node = PathNode { label, own: if is_admitted { node.own } else { 0 }, ..node };
            places.push(trie.add(places.get(parent as usize).copied().unwrap_or(ROOT), node));
        }
        PathList::new(&trie.sorted(), &self.store)
    }

    fn adopt(
        &self,
        list: PathList,
        callers: &[FunctionId],
        functions: &Functions<'a>,
    ) -> Result<PathList> {
        let labels = callers.iter().rev().map(|&caller| self.label(caller, functions).0);
        list.under(&Vec::from_iter(labels), &self.store)
    }

    fn merge(&self, one: PathList, other: PathList) -> Result<PathList> {
        one.merge(other, &self.store)
    }

    fn size(list: &PathList) -> usize {
        list.len
    }
}
