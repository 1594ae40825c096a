//! The instructions that ran with each distinct stack.

use hwtrace_plugin_api::ContextId;

use super::tree::{Labels, Weight};
use super::trie::{Node, ROOT, Trie};
use super::{CallTree, FunctionId, Functions, Ledger, StackSums};
use crate::engine::Input;
use crate::query::{Place, PlaceKey};

/// Past either limit, a function goes under a frame that stands for the callers left out.
const MAX_PATH_LEN: usize = 1 << 10;
const MAX_PATHS: usize = 1 << 19;

const TRUNCATED: u32 = u32::MAX;
/// The label of a page's base, the caller that is not known yet.
const BASE: u32 = u32::MAX - 1;

/// The analysis that gives the [`CallTree`] of an instruction trace.
pub type CallPaths<'a> = StackSums<'a, Paths>;

impl<'a> CallPaths<'a> {
    pub fn of(input: &'a Input<'a>, trace: usize) -> Self {
        Self::new(input, trace, &[PlaceKey::Comm], Paths::default())
    }

    /// Keeps the instructions that pass the code filters, each with all of its callers.
    pub fn into_tree(self, input: &'a Input<'a>) -> CallTree {
        let (paths, functions) = self.finish();
        if paths.truncated {
            input.note(format!(
                "[truncated] stands for callers past {MAX_PATH_LEN} frames or {MAX_PATHS} distinct \
                 stacks; `hwtrace report --children` has no such limit"
            ));
        }
        let mut labels = Labels::default();
        let truncated = labels.plain("[truncated]");
        let admits = |it: &super::Function<'_>| input.selection.admits_code(it.mapping, it.address);
        let named: Vec<_> = functions.iter().map(|it| (labels.function(it), admits(it))).collect();
        let (mut trie, mut places) = (Trie::default(), Vec::<u32>::new());
        for node in paths.closed.nodes {
            let (label, is_admitted) = match node {
                Node { parent: ROOT, label, .. } => {
                    let place = Place::new(&input.machine, ContextId(label), None);
                    (labels.plain(&place.context.comm), false)
                }
                Node { label: TRUNCATED, .. } => (truncated, false),
                Node { label, .. } => named[label as usize],
            };
            let parent = places.get(node.parent as usize).copied().unwrap_or(ROOT);
            let own = if is_admitted { node.own } else { 0 };
            places.push(trie.add(Node { parent, label, own, ..node }));
        }
        CallTree::new(&trie, &labels, Weight::Instructions)
    }
}

#[derive(Default)]
pub struct Paths {
    /// The first label of a path is a class of contexts, and the others are functions.
    closed: Trie,
    open_nodes: usize,
    truncated: bool,
}

pub struct Page {
    trie: Trie,
    /// The current base, and then the node of each frame.
    path: Vec<u32>,
    /// The earlier bases, the innermost first. Only these come before their parents.
    callers: Vec<u32>,
    /// The node that was last entered or left, and 1 if it was left.
    last: (u32, usize),
}

impl Default for Page {
    fn default() -> Self {
        let mut trie = Trie::default();
        Self { path: vec![trie.child(ROOT, BASE)], trie, callers: Vec::new(), last: (0, 0) }
    }
}

impl Paths {
    #[cold]
    fn add_path(&mut self, Page { trie, path, .. }: &mut Page, callee: u32) -> u32 {
        let before = trie.nodes.len();
        let is_full = self.closed.nodes.len() + self.open_nodes >= MAX_PATHS;
        let mut parent = path[path.len() - 1];
        if is_full || path.len() > MAX_PATH_LEN {
            self.truncated = true;
            parent = trie.child(path[if is_full { 0 } else { MAX_PATH_LEN }], TRUNCATED);
        }
        let node = trie.child(parent, callee);
        self.open_nodes += trie.nodes.len() - before;
        node
    }
}

impl Ledger for Paths {
    type Page = Page;

    #[inline]
    fn enter(&mut self, page: &mut Page, callee: FunctionId, _: &Functions<'_>, calls: u64) {
        // Programs repeat themselves, so what followed last time mostly saves the lookup.
        let (parent, (last, how)) = (page.path[page.path.len() - 1], page.last);
        let mut node = page.trie.nodes[last as usize].followers[how];
        let guess = &page.trie.nodes[node as usize];
        if (guess.parent, guess.label) != (parent, callee.0) {
            let known = page.trie.find(parent, callee.0);
            node = known.unwrap_or_else(|| self.add_path(page, callee.0));
            page.trie.nodes[last as usize].followers[how] = node;
        }
        page.trie.nodes[node as usize].calls += calls;
        page.path.push(node);
        page.last = (node, 0);
    }

    #[inline]
    fn leave(&mut self, page: &mut Page) {
        page.last = (page.path.pop().unwrap_or_default(), 1);
    }

    #[inline]
    fn ran(&mut self, page: &mut Page, instructions: u64) {
        page.trie.nodes[page.path[page.path.len() - 1] as usize].own += instructions;
    }

    fn adopt(&mut self, page: &mut Page, caller: FunctionId, all: &Functions<'_>) {
        if page.callers.len() == MAX_PATH_LEN {
            return self.enter(page, caller, all, 0);
        }
        let (old, new) = (page.path[0], page.trie.nodes.len() as u32);
        page.trie.relink(old, new, caller.0);
        page.path = vec![page.trie.child(ROOT, BASE), old];
        page.callers.push(old);
        self.open_nodes += 1;
    }

    fn close(&mut self, Page { trie, path, callers, .. }: Page, class: ContextId) {
        self.open_nodes -= trie.nodes.len() - 1;
        let mut places = vec![ROOT; trie.nodes.len()];
        places[path[0] as usize] = self.closed.child(ROOT, class.0);
        for index in callers.iter().rev().map(|&node| node as usize).chain(0..places.len()) {
            let node = trie.nodes[index];
            if places[index] == ROOT {
                places[index] =
                    self.closed.add(Node { parent: places[node.parent as usize], ..node });
            }
        }
    }
}
