//! The instructions that ran with each distinct stack.

use std::sync::Mutex;

use hwtrace_capture::Result;
use hwtrace_engine::{DerivedColumn, Input, Numbering, Place};
use hwtrace_plugin_api::{BlockMap, ContextId};
use hwtrace_program::lock;

use super::call_tree::{CallTree, FrameKey, FrameName, Weight};
use super::folding::Detail;
use super::list::PathList;
use super::pages::PageStore;
use crate::aggregate::CodeSites;
use crate::stacks::trie::{PathNode, ROOT, Trie};
use crate::stacks::{Accumulator, FunctionId, Functions, StackSums};

/// The analysis that gives every distinct stack of an instruction trace.
pub type CallPaths<'a> = StackSums<'a, PathSums<'a>>;

impl<'a> CallPaths<'a> {
    /// For a [`CallTree`]. It keeps the instructions that pass the code filters, each with all of its
    /// callers. If it `keeps_all`, those filters leave out none.
    pub fn of(input: &'a Input<'a>, trace: usize, keeps_all: bool) -> Self {
        let (names, labels, store) = Default::default();
        let sums = PathSums { input, sites: None, keeps_all, names, labels, store };
        Self::new(input, trace, &[DerivedColumn::COMM], sums)
    }

    /// For a report by `keys`. It keeps all instructions, and leaves the code filters to [`FrameKey`].
    pub(crate) fn by(
        input: &'a Input<'a>,
        trace: usize,
        sites: CodeSites<'a>,
        keys: &[DerivedColumn],
    ) -> Self {
        let (names, labels, store) = Default::default();
        let sums = PathSums { input, sites: Some(sites), keeps_all: true, names, labels, store };
        Self::new(input, trace, keys, sums)
    }

    pub fn into_paths(self) -> Result<NamedPaths> {
        let (list, PathSums { input, keeps_all, names, store, .. }) = self.finish()?;
        let names = std::mem::take(&mut lock(&names).items);
        let weight = Weight::Instructions;
        // A function's weight then lacks those of its callees that the filters leave out.
        let which = if input.selection.filters_code() && !keeps_all { "selected " } else { "" };
        Ok(NamedPaths { list, store, names, weight, unit: format!("{which}{}", weight.name()) })
    }
}

/// Every distinct stack.
pub struct NamedPaths {
    pub(super) list: PathList,
    pub(super) store: PageStore,
    /// By label.
    pub(crate) names: Vec<FrameName>,
    pub(super) weight: Weight,
    /// What the weights count, as words that can follow a number.
    pub(crate) unit: String,
}

impl NamedPaths {
    /// Visits each node just before its descendants.
    pub(crate) fn for_each(&self, visit: impl FnMut(PathNode)) -> Result<()> {
        self.list.for_each(&self.store, visit)
    }

    pub fn into_tree(self, detail: Detail) -> Result<CallTree> {
        CallTree::new(self.list, &self.store, &self.names, self.weight, detail)
    }
}

pub struct PathSums<'a> {
    input: &'a Input<'a>,
    /// Those of the report, if the paths are for one.
    sites: Option<CodeSites<'a>>,
    keeps_all: bool,
    names: Mutex<Numbering<FrameName>>,
    /// By function, its label and whether its instructions are kept.
    labels: BlockMap<(u32, bool)>,
    store: PageStore,
}

impl PathSums<'_> {
    #[inline]
    fn label(&self, id: FunctionId, functions: &Functions<'_>) -> (u32, bool) {
        *self.labels.get_or_init(id.0, || {
            let function = &functions[id];
            let passes = function.passes(&self.input.selection);
            let site = self.sites.as_ref().filter(|_| passes).map(|sites| {
                sites.add_function(function.mapping, function.address, function.symbol_name())
            });
            let name =
                FrameName::of_function(function, site.map_or(FrameKey::None, FrameKey::Site));
            (lock(&self.names).number(name), passes || self.keeps_all)
        })
    }
}

impl<'a> Accumulator<'a> for PathSums<'a> {
    type Sums = PathList;

    fn sum(&self, paths: Trie, functions: &Functions<'a>) -> Result<PathList> {
        let (mut trie, mut places) = (Trie::with_capacity(paths.nodes.len()), Vec::new());
        for (node, parent) in paths.nodes {
            let (label, is_admitted) = if parent == ROOT {
                let class = ContextId(node.label);
                let comm = &Place::new(&self.input.machine, class, None).context.comm;
                let name = FrameName::of_threads(comm, FrameKey::Threads(class));
                (lock(&self.names).number(name), false)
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
