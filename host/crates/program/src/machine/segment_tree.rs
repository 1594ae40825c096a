//! A search in two dimensions, such as by version and by address.

use std::iter::successors;
use std::ops::Range;

use crate::sorted::partition_point;

/// Items that each cover a range of points and have a key. An item is in the few nodes that
/// together make up its range, so the items at a point are those on the path from its leaf to the
/// root. The root is node 1, and the leaves are the second half of the nodes.
pub(super) struct SegmentTree(Vec<Vec<(u64, u32)>>);

impl SegmentTree {
    /// `items` are the range, the key and the id of each, in order of key.
    pub fn new(points: usize, items: impl Iterator<Item = (Range<usize>, u64, u32)>) -> Self {
        let mut nodes = vec![Vec::new(); 2 * points];
        for (range, key, id) in items {
            let (mut low, mut high) = (points + range.start, points + range.end.min(points));
            while low < high {
                if low % 2 == 1 {
                    nodes[low].push((key, id));
                }
                if high % 2 == 1 {
                    nodes[high - 1].push((key, id));
                }
                (low, high) = (low.div_ceil(2), high / 2);
            }
        }
        Self(nodes)
    }

    /// Of the items that cover `point`: the last whose key is at most `key`, and the next.
    pub fn around(&self, point: usize, key: u64) -> [Option<u32>; 2] {
        let (mut below, mut above) = (None, None);
        let path =
            successors(Some(self.0.len() / 2 + point), |&node| (node > 1).then_some(node / 2));
        for items in path.filter_map(|node| self.0.get(node)) {
            let (lower, higher) = items.split_at(partition_point(items, |item| item.0 <= key));
            below = below.max(lower.last());
            above = above.into_iter().chain(higher.first()).min();
        }
        [below, above].map(|item| Some(item?.1))
    }
}
