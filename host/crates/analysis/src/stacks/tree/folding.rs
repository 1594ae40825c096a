//! Folds deep recursion and light stacks into their callers, so that viewers can open a profile.

use std::iter::successors;
use std::mem;

use hwtrace_capture::Result;

use super::list::{ListWriter, PathList};
use super::pages::PageStore;
use crate::stacks::trie::{PathNode, ROOT, Trie};

/// No limit on size folds a stack that has at least one part in this many of the total weight.
pub const HEAVY_PARTS: u64 = 10_000;

/// Past this depth, a recursive call goes back to the frame that its function already has. A file
/// spells out every stack, so it would otherwise grow with the square of the depth.
const MAX_RECURSION_DEPTH: u32 = 1 << 10;
/// How many frames back to look for that frame.
const MAX_CYCLE_LEN: usize = 256;

/// Which stacks a [`CallTree`](super::CallTree) has nodes for. The others are counted in their
/// callers.
#[derive(Clone, Copy)]
pub enum Detail {
    /// Those that have at least one part in this many of the weight.
    OnePartIn(u64),
    /// The heaviest, until a file that spells out each stack would pass `limit`. `size` gives the
    /// space that a frame with this name takes in each stack that includes it.
    Within { limit: usize, size: fn(&str) -> usize },
}

impl Detail {
    /// The stacks that are wide enough to be drawn in a flame graph.
    pub const HEAVY: Self = Self::OnePartIn(HEAVY_PARTS);
}

/// The paths that `detail` keeps, none of which weighs 0, and the weight below which any was
/// folded.
pub(super) fn fold<'n>(
    list: PathList,
    store: &PageStore,
    detail: Detail,
    name: impl Fn(u32) -> &'n str,
) -> Result<(Trie, u64)> {
    let list =
        if list.max_depth > MAX_RECURSION_DEPTH { fold_recursion(list, store)? } else { list };
    let least = match detail {
        Detail::OnePartIn(parts) => list.weight / parts,
        Detail::Within { limit, size } => least_within(&list, store, limit, |it| size(name(it)))?,
    };
    let mut pruner = Pruner { least, trie: Trie::default(), has_folded: false };
    walk(&list, store, &mut pruner)?;
    Ok((pruner.trie, if pruner.has_folded { least } else { 0 }))
}

/// Sees each node of a list before its descendants, and again after them with their total weight.
trait TreeVisitor {
    type State;

    fn enter(&mut self, node: PathNode, parent: Option<&Self::State>) -> Self::State;
    fn leave(&mut self, state: Self::State, total: u64, parent: Option<&mut Self::State>);
}

fn walk<V: TreeVisitor>(list: &PathList, store: &PageStore, visitor: &mut V) -> Result<()> {
    let leave_to = |depth: u32, path: &mut Vec<(V::State, u64)>, visitor: &mut V| {
        while path.len() > depth as usize
            && let Some((state, total)) = path.pop()
        {
            let parent = path.last_mut().map(|(state, sum)| {
                *sum = sum.saturating_add(total);
                state
            });
            visitor.leave(state, total, parent);
        }
    };
    let mut path = Vec::new();
    list.for_each(store, |node| {
        leave_to(node.depth, &mut path, visitor);
        path.push((visitor.enter(node, path.last().map(|(state, _)| state)), node.own));
    })?;
    leave_to(0, &mut path, visitor);
    Ok(())
}

/// Adds each node as it comes, and takes it back at its end if it weighs less than `least`.
struct Pruner {
    least: u64,
    trie: Trie,
    has_folded: bool,
}

impl TreeVisitor for Pruner {
    type State = u32;

    #[inline]
    fn enter(&mut self, node: PathNode, parent: Option<&u32>) -> u32 {
        self.trie.push(parent.copied().unwrap_or(ROOT), node)
    }

    #[inline]
    fn leave(&mut self, index: u32, total: u64, parent: Option<&mut u32>) {
        if total == 0 || total < self.least && parent.is_some() {
            self.trie.nodes.truncate(index as usize);
            self.has_folded |= total > 0;
            if let Some(&mut parent) = parent {
                let own = &mut self.trie.nodes[parent as usize].0.own;
                *own = own.saturating_add(total);
            }
        }
    }
}

/// The weight below which stacks must be folded for their file to fit in `limit`.
fn least_within(
    list: &PathList,
    store: &PageStore,
    limit: usize,
    size: impl Fn(u32) -> usize,
) -> Result<u64> {
    let heavy = list.weight / HEAVY_PARTS;
    let thresholds = successors(Some(1), |least| Some(least + least / 8 + 1));
    let thresholds = Vec::from_iter(thresholds.take_while(|&least| least < heavy));
    let mut sizer = FileSizer { size, growth: vec![0; thresholds.len() + 1], thresholds };
    walk(list, store, &mut sizer)?;
    let sizes = sizer.growth.iter().scan(0, |size, growth| {
        *size += growth;
        Some(*size)
    });
    let choices = Vec::from_iter(sizer.thresholds.into_iter().zip(sizes));
    let first_fit = choices.partition_point(|&(_, size)| size > limit as i64);
    Ok(choices.get(first_fit).map_or(heavy, |&(least, _)| least))
}

/// Finds the size of the file for each of some thresholds on weight. A node has a line in the file
/// if it is kept, and has weight of its own or from a folded child.
struct FileSizer<F> {
    size: F,
    thresholds: Vec<u64>,
    /// How much larger the file is with each threshold than with the one before.
    growth: Vec<i64>,
}

struct FoldedLine {
    size: i64,
    /// The index of the lowest threshold with which the node has weight.
    from: usize,
}

impl<F: Fn(u32) -> usize> TreeVisitor for FileSizer<F> {
    type State = FoldedLine;

    #[inline]
    fn enter(&mut self, node: PathNode, parent: Option<&FoldedLine>) -> FoldedLine {
        let size = parent.map_or(0, |it| it.size) + (self.size)(node.label) as i64;
        FoldedLine { size, from: if node.own > 0 { 0 } else { usize::MAX } }
    }

    #[inline]
    fn leave(&mut self, line: FoldedLine, total: u64, parent: Option<&mut FoldedLine>) {
        let until = self.thresholds.partition_point(|&least| least <= total);
        self.growth[line.from.min(until)] += line.size;
        self.growth[until] -= line.size;
        if let Some(parent) = parent.filter(|_| total > 0) {
            parent.from = parent.from.min(until);
        }
    }
}

fn fold_recursion(list: PathList, store: &PageStore) -> Result<PathList> {
    // `deep` holds one subtree that starts at the limit, and `path` the index in it for each depth.
    let (mut writer, mut deep, mut path) = (ListWriter::new(store), Trie::default(), Vec::new());
    for page in list.into_pages(store) {
        for node in page? {
            if node.depth <= MAX_RECURSION_DEPTH && !deep.nodes.is_empty() {
                writer.extend(&mem::take(&mut deep).sorted())?;
            }
            let Some(excess) = node.depth.checked_sub(MAX_RECURSION_DEPTH) else {
                writer.push(node)?;
                continue;
            };
            path.truncate(excess as usize);
            let parent = path.last().copied().unwrap_or(ROOT);
            let at = |index: u32| deep.nodes.get(index as usize);
            let mut callers = successors(at(parent), |&&(_, above)| at(above)).take(MAX_CYCLE_LEN);
            let parent = callers.find(|(it, _)| it.label == node.label).map_or(parent, |it| it.1);
            let depth = at(parent).map_or(MAX_RECURSION_DEPTH, |(it, _)| it.depth + 1);
            path.push(deep.add(parent, PathNode { depth, ..node }));
        }
    }
    writer.extend(&deep.sorted())?;
    writer.finish()
}
