//! The instructions that ran with each distinct stack, in bounded memory.
//!
//! All pages share one trie, in which each starts at a root of its own. When the trie is full, equal
//! paths are merged and the lightest are folded into their callers. As in lossy counting, a new
//! node is credited with what its path may have lost that way, so a path that keeps coming back is
//! not folded again and again.

use std::cmp::Reverse;
use std::iter;

use hwtrace_engine::{Input, Place, PlaceKey};
use hwtrace_plugin_api::ContextId;

use super::tree::{Detail, Labels, Weight};
use super::trie::{Node, ROOT, Trie};
use super::{Accumulator, CallTree, FunctionId, Functions, StackSums};

/// The trie is full at the first number of nodes, and folding leaves it the second.
const MAX_NODES: usize = 7 << 17;
const KEPT_NODES: usize = 1 << 18;

/// How many of the largest pages stay apart in a merge, so that they can still gain callers.
const PAGES_KEPT_APART: usize = 16;

/// Past this depth, a recursive call goes back to the frame that its function already has. A file
/// spells out every stack, so it would otherwise grow with the square of the depth.
const MAX_RECURSION_DEPTH: u32 = 1 << 10;
/// How many frames back to look for that frame.
const MAX_CYCLE_LEN: usize = 256;

/// The analysis that gives the [`CallTree`] of an instruction trace.
pub type CallPaths<'a> = StackSums<'a, Paths<'a>>;

impl<'a> CallPaths<'a> {
    pub fn of(input: &'a Input<'a>, trace: usize) -> Self {
        let (trie, labels, functions) = Default::default();
        let paths = Paths { input, trie, labels, functions, full_at: MAX_NODES, missed: 0 };
        Self::new(input, trace, &[PlaceKey::Comm], paths)
    }

    /// Keeps the instructions that pass the code filters, each with all of its callers.
    pub fn into_tree(self, detail: Detail) -> CallTree {
        let (mut paths, _) = self.finish();
        paths.merge(&mut [], 0);
        let tree = CallTree::new(&paths.trie, &paths.labels, Weight::Instructions, detail);
        CallTree { folded_below: tree.folded_below.max(paths.missed), ..tree }
    }
}

pub struct Paths<'a> {
    input: &'a Input<'a>,
    /// A root's label is the name of a thread. A node comes after its parent, unless it was a root
    /// and has been adopted.
    trie: Trie,
    labels: Labels,
    /// By function, its label and whether it passes the code filters.
    functions: Vec<(u32, bool)>,
    full_at: usize,
    /// Every path that has been folded weighed less than this.
    missed: u64,
}

pub struct Page {
    /// The root and then each frame, with whether its instructions count.
    path: Vec<(u32, bool)>,
    /// Whether other pages have been merged into its root.
    is_shared: bool,
    /// How many nodes it has added.
    size: usize,
    /// The node that was last entered or left, and 1 if it was left.
    last: (u32, usize),
}

impl Page {
    /// Follows its nodes to their new places.
    fn move_to(&mut self, places: &[u32]) {
        self.path.iter_mut().for_each(|(node, _)| *node = places[*node as usize]);
        self.last = (0, 0);
    }
}

impl Paths<'_> {
    #[inline]
    fn label(&mut self, function: FunctionId, all: &Functions<'_>) -> (u32, bool) {
        if function.0 as usize >= self.functions.len() {
            self.label_new_functions(all);
        }
        self.functions[function.0 as usize]
    }

    #[cold]
    fn label_new_functions(&mut self, all: &Functions<'_>) {
        for new in all.iter().skip(self.functions.len()) {
            let is_admitted = self.input.selection.admits_code(new.mapping, new.address);
            self.functions.push((self.labels.function(new), is_admitted));
        }
    }

    fn new_node(&self, parent: u32, label: u32) -> Node {
        Node { missed: self.missed, ..Node::new(parent, label, 0) }
    }

    #[inline(never)]
    fn find_or_add(&mut self, page: &mut Page, parent: u32, label: u32) -> u32 {
        let before = self.trie.nodes.len();
        let node = self.trie.add(self.new_node(parent, label));
        page.size += self.trie.nodes.len() - before;
        node
    }

    /// Makes one node of each path, but for the paths of the first `apart` pages. Afterwards every
    /// node comes after its parent, and the trie's index is incomplete.
    fn merge(&mut self, pages: &mut [&mut Page], apart: usize) {
        let own_roots = Vec::from_iter(pages.iter().take(apart).map(|page| page.path[0].0));
        let mut places = vec![ROOT; self.trie.nodes.len()];
        // By new place, the depth and whether it is on a page that stays apart.
        let mut levels = Vec::<(u32, bool)>::with_capacity(places.len());
        // Nodes only move towards the front, so they overwrite none that is still to be read.
        for (index, old_place) in self.trie.put_parents_first().into_iter().enumerate() {
            let (old, new) = (self.trie.nodes[index], levels.len() as u32);
            let parent = places.get(old.parent as usize).copied().unwrap_or(ROOT);
            let node = Node { parent, followers: [0; 2], ..old };
            let (depth, is_apart) = match levels.get(parent as usize) {
                Some(&(depth, is_apart)) => (depth + 1, is_apart),
                None => (0, own_roots.contains(&old_place)),
            };
            let place = match depth.checked_sub(MAX_RECURSION_DEPTH) {
                Some(excess) => self.absorb_or_index_deep(&node, new, excess as usize),
                None if is_apart => new,
                None => self.trie.absorb_or_index(&node, new),
            };
            if place == new {
                self.trie.nodes[new as usize] = node;
                levels.push((depth, is_apart));
            }
            places[old_place as usize] = place;
        }
        self.trie.nodes.truncate(levels.len());
        for (rank, page) in pages.iter_mut().enumerate() {
            page.move_to(&places);
            page.is_shared |= rank >= apart;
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
    fn fold(&mut self, pages: &mut [&mut Page]) {
        let mut ranks = self.trie.totals();
        let old = &self.trie.nodes;
        ranks.iter_mut().zip(old).for_each(|(rank, node)| *rank += node.missed);
        let running = pages.iter().flat_map(|page| &page.path);
        running.for_each(|&(node, _)| ranks[node as usize] = u64::MAX);
        for (place, node) in old.iter().enumerate().rev() {
            match node.parent {
                ROOT => ranks[place] = u64::MAX,
                parent => ranks[parent as usize] = ranks[parent as usize].max(ranks[place]),
            }
        }
        let mut foldable = Vec::from_iter(ranks.iter().copied().filter(|&rank| rank < u64::MAX));
        let least = match foldable.len().checked_sub(KEPT_NODES) {
            Some(excess) => *foldable.select_nth_unstable(excess).1 + 1,
            None => 0,
        };
        let (mut places, mut kept) = (Vec::with_capacity(old.len()), 0);
        self.trie.clear_index();
        for (index, rank) in ranks.into_iter().enumerate() {
            let node = self.trie.nodes[index];
            let parent = places.get(node.parent as usize).copied().unwrap_or(ROOT);
            if rank < least {
                self.trie.nodes[parent as usize].own += node.own;
                places.push(parent);
                continue;
            }
            self.trie.nodes[kept as usize] = node;
            if parent != ROOT {
                self.trie.link(kept, parent, node.label);
            }
            places.push(kept);
            kept += 1;
        }
        self.trie.nodes.truncate(kept as usize);
        pages.iter_mut().for_each(|page| page.move_to(&places));
        // Nodes that weigh nothing lose nothing.
        self.missed = self.missed.max(if least > 1 { least } else { 0 });
    }
}

impl Accumulator for Paths<'_> {
    type Page = Page;

    fn open(&mut self, class: ContextId) -> Page {
        let comm = self.labels.plain(&Place::new(&self.input.machine, class, None).context.comm);
        let root = self.trie.push(self.new_node(ROOT, comm));
        Page { path: vec![(root, false)], is_shared: false, size: 0, last: (root, 0) }
    }

    /// Its nodes stay in the trie, and the next merge joins them to the others.
    fn close(&mut self, _: Page) {}

    #[inline]
    fn enter(&mut self, page: &mut Page, callee: FunctionId, all: &Functions<'_>, calls: u64) {
        let (label, is_admitted) = self.label(callee, all);
        // Programs repeat themselves, so what followed last time mostly saves the lookup.
        let ((parent, _), (last, how)) = (page.path[page.path.len() - 1], page.last);
        let mut node = self.trie.nodes[last as usize].followers[how];
        let guess = &self.trie.nodes[node as usize];
        if (guess.parent, guess.label) != (parent, label) {
            node = self.find_or_add(page, parent, label);
            self.trie.nodes[last as usize].followers[how] = node;
        }
        self.trie.nodes[node as usize].calls += calls;
        page.path.push((node, is_admitted));
        page.last = (node, 0);
    }

    #[inline]
    fn leave(&mut self, page: &mut Page) {
        page.last = (page.path.pop().unwrap_or_default().0, 1);
    }

    #[inline]
    fn ran(&mut self, page: &mut Page, instructions: u64) {
        if let Some(&(node, true)) = page.path.last() {
            self.trie.nodes[node as usize].own += instructions;
        }
    }

    fn adopt(&mut self, page: &mut Page, caller: FunctionId, all: &Functions<'_>) {
        let ((label, is_admitted), (mut old, _)) = (self.label(caller, all), page.path[0]);
        let root = self.new_node(ROOT, self.trie.nodes[old as usize].label);
        // What has been merged with other pages' paths must stay where it is.
        if std::mem::take(&mut page.is_shared) {
            old = self.trie.push(root);
        }
        let new = self.trie.push(root);
        self.trie.link(old, new, label);
        page.path.clear();
        page.path.extend([(new, false), (old, is_admitted)]);
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.trie.nodes.len() >= self.full_at
    }

    fn make_room(&mut self, mut pages: Vec<&mut Page>) {
        pages.sort_by_key(|page| (page.is_shared, Reverse(page.size)));
        let apart = pages.iter().take(PAGES_KEPT_APART).filter(|page| !page.is_shared).count();
        self.merge(&mut pages, apart);
        self.fold(&mut pages);
        self.full_at = MAX_NODES.max(2 * self.trie.nodes.len());
    }
}
