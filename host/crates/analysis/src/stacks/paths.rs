//! The instructions that ran with each distinct stack, in bounded memory.
//!
//! All subtrees share one trie, in which each has a root of its own. When the trie is full, equal
//! paths are merged and the lightest are folded into their callers. As in lossy counting, each new
//! node records the most weight that its path can have lost that way, so a path that keeps coming
//! back is not folded again and again.

use std::cmp::Reverse;
use std::iter;

use hwtrace_engine::{DerivedColumn, Input, Place};
use hwtrace_plugin_api::ContextId;

use super::tree::{Detail, FrameNames, Weight};
use super::trie::{Node, ROOT, Trie};
use super::{Accumulator, CallTree, FunctionId, Functions, StackSums};

/// The trie is full at `MAX_NODES`, and folding shrinks it to about `KEPT_NODES`.
const MAX_NODES: usize = 7 << 17;
const KEPT_NODES: usize = 1 << 18;

/// How many of the largest subtrees are left out of a merge, so that they can still gain callers.
const UNMERGED_SUBTREES: usize = 16;

/// Past this depth, a recursive call goes back to the frame that its function already has. A file
/// spells out every stack, so it would otherwise grow with the square of the depth.
const MAX_RECURSION_DEPTH: u32 = 1 << 10;
/// How many frames back to look for that frame.
const MAX_CYCLE_LEN: usize = 256;

/// The analysis that gives the [`CallTree`] of an instruction trace.
pub type CallPaths<'a> = StackSums<'a, PathTrie<'a>>;

impl<'a> CallPaths<'a> {
    pub fn of(input: &'a Input<'a>, trace: usize) -> Self {
        let (trie, labels, functions) = Default::default();
        let paths = PathTrie { input, trie, labels, functions, full_at: MAX_NODES, max_error: 0 };
        Self::new(input, trace, &[DerivedColumn::COMM], paths)
    }

    /// Keeps the instructions that pass the code filters, each with all of its callers.
    pub fn into_tree(self, detail: Detail) -> CallTree {
        let (mut paths, _) = self.finish();
        paths.merge(&mut [], 0);
        let tree = CallTree::new(&paths.trie, &paths.labels, Weight::Instructions, detail);
        CallTree { folded_below: tree.folded_below.max(paths.max_error), ..tree }
    }
}

pub struct PathTrie<'a> {
    input: &'a Input<'a>,
    /// A root's label is the name of a thread. A node comes after its parent, unless it was a root
    /// and has been adopted.
    trie: Trie,
    labels: FrameNames,
    /// By function, its label and whether it passes the code filters.
    functions: Vec<(u32, bool)>,
    full_at: usize,
    /// Every path that has been folded weighed less than this.
    max_error: u64,
}

/// The current position in one subtree of the trie.
pub struct PathCursor {
    /// The root and then each frame, with whether its instructions count.
    path: Vec<(u32, bool)>,
    /// Whether other subtrees have been merged into its root.
    is_shared: bool,
    /// How many nodes it has added.
    size: usize,
    /// The node that was last entered or left, and 1 if it was left.
    last: (u32, usize),
}

impl PathCursor {
    /// Updates its indices after the trie's nodes have moved.
    fn move_to(&mut self, new_indices: &[u32]) {
        self.path.iter_mut().for_each(|(node, _)| *node = new_indices[*node as usize]);
        self.last = (0, 0);
    }
}

impl PathTrie<'_> {
    #[inline]
    fn label(&mut self, function: FunctionId, functions: &Functions<'_>) -> (u32, bool) {
        if function.0 as usize >= self.functions.len() {
            self.label_new_functions(functions);
        }
        self.functions[function.0 as usize]
    }

    #[cold]
    fn label_new_functions(&mut self, functions: &Functions<'_>) {
        for new in functions.iter().skip(self.functions.len()) {
            let is_admitted = self.input.selection.admits_code(new.mapping, new.address);
            self.functions.push((self.labels.function(new), is_admitted));
        }
    }

    fn new_node(&self, parent: u32, label: u32) -> Node {
        Node { max_error: self.max_error, ..Node::new(parent, label, 0) }
    }

    #[inline(never)]
    fn find_or_add(&mut self, subtree: &mut PathCursor, parent: u32, label: u32) -> u32 {
        let before = self.trie.nodes.len();
        let node = self.trie.add(self.new_node(parent, label));
        subtree.size += self.trie.nodes.len() - before;
        node
    }

    /// Merges the nodes that have equal paths, except in the first `apart` subtrees. Afterwards
    /// every node comes after its parent, and the trie's index is incomplete.
    fn merge(&mut self, subtrees: &mut [&mut PathCursor], apart: usize) {
        let own_roots =
            Vec::from_iter(subtrees.iter().take(apart).map(|subtree| subtree.path[0].0));
        let mut new_indices = vec![ROOT; self.trie.nodes.len()];
        // By new index, a node's depth and whether its subtree is left out of the merge.
        let mut levels = Vec::<(u32, bool)>::with_capacity(new_indices.len());
        // Nodes only move towards the front, so they overwrite none that is still to be read.
        for (index, old_index) in self.trie.put_parents_first().into_iter().enumerate() {
            let (old, new) = (self.trie.nodes[index], levels.len() as u32);
            let parent = new_indices.get(old.parent as usize).copied().unwrap_or(ROOT);
            let node = Node { parent, successors: [0; 2], ..old };
            let (depth, is_apart) = match levels.get(parent as usize) {
                Some(&(depth, is_apart)) => (depth + 1, is_apart),
                None => (0, own_roots.contains(&old_index)),
            };
            let target = match depth.checked_sub(MAX_RECURSION_DEPTH) {
                Some(excess) => self.absorb_or_index_deep(&node, new, excess as usize),
                None if is_apart => new,
                None => self.trie.absorb_or_index(&node, new),
            };
            if target == new {
                self.trie.nodes[new as usize] = node;
                levels.push((depth, is_apart));
            }
            new_indices[old_index as usize] = target;
        }
        self.trie.nodes.truncate(levels.len());
        for (rank, subtree) in subtrees.iter_mut().enumerate() {
            subtree.move_to(&new_indices);
            subtree.is_shared |= rank >= apart;
        }
    }

    /// As [`Trie::absorb_or_index`], for a node that is `excess` frames past the limit on recursion.
    fn absorb_or_index_deep(&mut self, node: &Node, new: u32, excess: usize) -> u32 {
        let nodes = &mut self.trie.nodes;
        let callers = iter::successors(Some(node.parent), |&it| Some(nodes[it as usize].parent));
        let mut callers = callers.take(excess.min(MAX_CYCLE_LEN));
        let Some(frame) = callers.find(|&it| nodes[it as usize].label == node.label) else {
            return self.trie.absorb_or_index(node, new);
        };
        nodes[frame as usize].absorb(node);
        frame
    }

    /// Folds all but the heaviest paths, and those that are running, into their callers.
    fn fold(&mut self, subtrees: &mut [&mut PathCursor]) {
        let mut ranks = self.trie.totals();
        let old = &self.trie.nodes;
        ranks.iter_mut().zip(old).for_each(|(rank, node)| *rank += node.max_error);
        let running = subtrees.iter().flat_map(|subtree| &subtree.path);
        running.for_each(|&(node, _)| ranks[node as usize] = u64::MAX);
        for (target, node) in old.iter().enumerate().rev() {
            match node.parent {
                ROOT => ranks[target] = u64::MAX,
                parent => ranks[parent as usize] = ranks[parent as usize].max(ranks[target]),
            }
        }
        let mut foldable = Vec::from_iter(ranks.iter().copied().filter(|&rank| rank < u64::MAX));
        let least = match foldable.len().checked_sub(KEPT_NODES) {
            Some(excess) => *foldable.select_nth_unstable(excess).1 + 1,
            None => 0,
        };
        let (mut new_indices, mut kept) = (Vec::with_capacity(old.len()), 0);
        self.trie.clear_index();
        for (index, rank) in ranks.into_iter().enumerate() {
            let node = self.trie.nodes[index];
            let parent = new_indices.get(node.parent as usize).copied().unwrap_or(ROOT);
            if rank < least {
                self.trie.nodes[parent as usize].own += node.own;
                new_indices.push(parent);
                continue;
            }
            self.trie.nodes[kept as usize] = node;
            if parent != ROOT {
                self.trie.link(kept, parent, node.label);
            }
            new_indices.push(kept);
            kept += 1;
        }
        self.trie.nodes.truncate(kept as usize);
        subtrees.iter_mut().for_each(|subtree| subtree.move_to(&new_indices));
        // Nodes that weigh nothing lose nothing.
        self.max_error = self.max_error.max(if least > 1 { least } else { 0 });
    }
}

impl Accumulator for PathTrie<'_> {
    type Subtree = PathCursor;

    fn open(&mut self, class: ContextId) -> PathCursor {
        let comm = self.labels.plain(&Place::new(&self.input.machine, class, None).context.comm);
        let root = self.trie.push(self.new_node(ROOT, comm));
        PathCursor { path: vec![(root, false)], is_shared: false, size: 0, last: (root, 0) }
    }

    /// Its nodes stay in the trie, and the next merge joins them to the others.
    fn close(&mut self, _: PathCursor) {}

    #[inline]
    fn enter(
        &mut self,
        subtree: &mut PathCursor,
        callee: FunctionId,
        functions: &Functions<'_>,
        calls: u64,
    ) {
        let (label, is_admitted) = self.label(callee, functions);
        // Programs repeat themselves, so trying last time's successor first saves most lookups.
        let ((parent, _), (last, how)) = (subtree.path[subtree.path.len() - 1], subtree.last);
        let mut node = self.trie.nodes[last as usize].successors[how];
        let predicted = &self.trie.nodes[node as usize];
        if (predicted.parent, predicted.label) != (parent, label) {
            node = self.find_or_add(subtree, parent, label);
            self.trie.nodes[last as usize].successors[how] = node;
        }
        self.trie.nodes[node as usize].calls += calls;
        subtree.path.push((node, is_admitted));
        subtree.last = (node, 0);
    }

    #[inline]
    fn leave(&mut self, subtree: &mut PathCursor) {
        subtree.last = (subtree.path.pop().unwrap_or_default().0, 1);
    }

    #[inline]
    fn ran(&mut self, subtree: &mut PathCursor, instructions: u64) {
        if let Some(&(node, true)) = subtree.path.last() {
            self.trie.nodes[node as usize].own += instructions;
        }
    }

    fn adopt(&mut self, subtree: &mut PathCursor, caller: FunctionId, functions: &Functions<'_>) {
        let ((label, is_admitted), (mut old, _)) = (self.label(caller, functions), subtree.path[0]);
        let root = self.new_node(ROOT, self.trie.nodes[old as usize].label);
        // Paths that were merged with those of other subtrees must keep their root.
        if std::mem::take(&mut subtree.is_shared) {
            old = self.trie.push(root);
        }
        let new = self.trie.push(root);
        self.trie.link(old, new, label);
        subtree.path.clear();
        subtree.path.extend([(new, false), (old, is_admitted)]);
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.trie.nodes.len() >= self.full_at
    }

    fn make_room(&mut self, mut subtrees: Vec<&mut PathCursor>) {
        subtrees.sort_by_key(|subtree| (subtree.is_shared, Reverse(subtree.size)));
        let apart =
            subtrees.iter().take(UNMERGED_SUBTREES).filter(|subtree| !subtree.is_shared).count();
        self.merge(&mut subtrees, apart);
        self.fold(&mut subtrees);
        self.full_at = MAX_NODES.max(2 * self.trie.nodes.len());
    }
}
