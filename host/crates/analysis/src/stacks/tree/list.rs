//! A tree of call paths as a sorted list, which merges with another in one pass over both.

use std::mem;

use hwtrace_capture::Result;

use super::pages::{PAGE_LEN, PageStore, PathPage};
use crate::stacks::trie::PathNode;

/// Each node comes just before its descendants, and siblings are in order of label.
#[derive(Default)]
pub struct PathList {
    pages: Vec<PathPage>,
    pub(super) len: usize,
    pub(super) max_depth: u32,
    /// The sum of the nodes' own weights.
    pub(super) weight: u64,
}

impl PathList {
    pub(super) fn new(nodes: &[PathNode], store: &PageStore) -> Result<Self> {
        let mut writer = ListWriter::new(store);
        writer.extend(nodes)?;
        writer.finish()
    }

    pub(super) fn for_each(
        &self,
        store: &PageStore,
        mut visit: impl FnMut(PathNode),
    ) -> Result<()> {
        for page in &self.pages {
            let nodes = match *page {
                PathPage::Resident(ref nodes) => nodes,
                PathPage::Spilled { slot, len } => &store.read(slot, len)?,
            };
            nodes.iter().copied().for_each(&mut visit);
        }
        Ok(())
    }

    /// Gives up the pages one at a time, so that they make room for whatever is made of them.
    pub(super) fn into_pages(
        self,
        store: &PageStore,
    ) -> impl Iterator<Item = Result<Vec<PathNode>>> {
        self.pages.into_iter().map(|page| store.take(page))
    }

    /// Puts these labels, outermost first, between the only root and its children.
    pub(super) fn under(self, callers: &[u32], store: &PageStore) -> Result<Self> {
        let (mut writer, shift) = (ListWriter::new(store), callers.len() as u32);
        let mut callers = (1..).zip(callers).map(|(depth, &label)| PathNode::new(label, depth));
        for page in self.into_pages(store) {
            let mut nodes = page?;
            nodes.iter_mut().filter(|node| node.depth > 0).for_each(|node| node.depth += shift);
            nodes.splice(1..1, &mut callers);
            writer.extend(&nodes)?;
        }
        writer.finish()
    }

    /// The parents of both lists' next nodes are on the path of the last node written. So the
    /// deeper of the two comes first, and at the same depth they are siblings.
    pub(super) fn merge(self, other: Self, store: &PageStore) -> Result<Self> {
        let key = |node: &PathNode| u64::from(!node.depth) << 32 | u64::from(node.label);
        let mut writer = ListWriter::new(store);
        let mut lists = [self, other].map(|list| list.into_pages(store));
        let ([mut ones, mut others], mut one, mut other) = ([Vec::new(), Vec::new()], 0, 0);
        loop {
            if one == ones.len() {
                (ones, one) = (lists[0].next().transpose()?.unwrap_or_default(), 0);
            }
            if other == others.len() {
                (others, other) = (lists[1].next().transpose()?.unwrap_or_default(), 0);
            }
            if ones.is_empty() || others.is_empty() {
                break;
            }
            while let (Some(a), Some(b)) = (ones.get(one), others.get(other)) {
                let (takes_a, takes_b) = (key(a) <= key(b), key(b) <= key(a));
                let mut node = if takes_a { *a } else { *b };
                if takes_a && takes_b {
                    node.absorb(*b);
                }
                writer.push(node)?;
                (one, other) = (one + usize::from(takes_a), other + usize::from(takes_b));
            }
        }
        writer.extend(&ones[one..])?;
        writer.extend(&others[other..])?;
        lists.into_iter().flatten().try_for_each(|page| writer.extend(&page?))?;
        writer.finish()
    }
}

/// Makes a list from its nodes in order.
pub(super) struct ListWriter<'s> {
    store: &'s PageStore,
    list: PathList,
    page: Vec<PathNode>,
}

impl<'s> ListWriter<'s> {
    pub fn new(store: &'s PageStore) -> Self {
        Self { store, list: PathList::default(), page: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, node: PathNode) -> Result<()> {
        self.page.push(node);
        if self.page.len() == PAGE_LEN { self.end_page(PAGE_LEN) } else { Ok(()) }
    }

    pub fn extend(&mut self, mut nodes: &[PathNode]) -> Result<()> {
        while let Some(first) = nodes.split_off(..PAGE_LEN - self.page.len()) {
            self.page.extend_from_slice(first);
            self.end_page(PAGE_LEN)?;
        }
        self.page.extend_from_slice(nodes);
        Ok(())
    }

    pub fn finish(mut self) -> Result<PathList> {
        if !self.page.is_empty() {
            self.end_page(0)?;
        }
        Ok(self.list)
    }

    #[cold]
    fn end_page(&mut self, next_capacity: usize) -> Result<()> {
        let (list, nodes) =
            (&mut self.list, mem::replace(&mut self.page, Vec::with_capacity(next_capacity)));
        list.max_depth = nodes.iter().fold(list.max_depth, |max, node| max.max(node.depth));
        list.weight = nodes.iter().fold(list.weight, |sum, node| sum.saturating_add(node.own));
        list.len += nodes.len();
        list.pages.push(self.store.put(nodes, list.len)?);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::stacks::trie::{ROOT, Trie};

    fn sorted(paths: &[Vec<u32>]) -> Vec<PathNode> {
        let mut trie = Trie::default();
        for path in paths {
            (0..).zip(path).fold(ROOT, |parent, (depth, &label)| {
                trie.add(parent, PathNode { label, depth, own: 3, calls: 1 })
            });
        }
        trie.sorted()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 8, ..Default::default() })]

        #[test]
        fn a_merge_equals_one_trie_whatever_goes_to_the_file(
            paths in vec(vec(0..3u32, 1..16), 0..2000),
            parts in 1..5usize,
            room in 0..2 * PAGE_LEN,
        ) {
            let store = PageStore::new(room);
            let mut list = PathList::default();
            for part in paths.chunks(paths.len() / parts + 1) {
                list = list.merge(PathList::new(&sorted(part), &store)?, &store)?;
            }
            let mut nodes = Vec::new();
            list.for_each(&store, |node| nodes.push(node))?;
            prop_assert_eq!(list.weight, 3 * paths.concat().len() as u64);
            prop_assert_eq!(nodes, sorted(&paths));
        }
    }
}
