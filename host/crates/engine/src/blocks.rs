//! The table of blocks that steps refer to.

use std::hash::BuildHasher;
use std::ops::{Index, Range};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use hwtrace_plugin_api::{Block, BlockMap, Step};
use hwtrace_program::lock;
use hwtrace_program::machine::IdIndex;
use rustc_hash::FxBuildHasher;

/// Neighbouring blocks share a shard, so that shard stays cached while a thread walks a function.
const SHARD_STRIDE: u64 = 4096;
const SHARDS: usize = 256;
/// A shard takes this many ids at a time. Threads explore many functions at once, and this keeps
/// the ids of each together. Every table by id then needs far fewer cache lines for a function.
const IDS_PER_RUN: u32 = 16;

/// Every block met so far. Ids depend on thread timing, so no output may depend on them.
pub struct Blocks {
    blocks: BlockMap<Block>,
    count: AtomicU32,
    ids: IdIndex,
    shards: Box<[Mutex<ShardIds>]>,
}

/// The runs of ids that a shard has taken, and those of the last run that it has not yet used.
#[derive(Default)]
struct ShardIds {
    runs: Vec<Range<u32>>,
    unused: Range<u32>,
}

impl Default for Blocks {
    fn default() -> Self {
        let (blocks, count, ids) = Default::default();
        Self { blocks, count, ids, shards: (0..SHARDS).map(|_| Mutex::default()).collect() }
    }
}

impl Blocks {
    /// The id of `block`. Only a plugin that `allows_gaps` gets its ids in runs.
    pub(crate) fn define(&self, block: &Block, allows_gaps: bool) -> u32 {
        let shard = block.start / SHARD_STRIDE + u64::from(block.region);
        let has_key = |id, &key: &_| self.blocks.get(id) == Some(key);
        self.ids.find_or_add((shard, local_hash(block)), block, has_key, |block| {
            let id = self.new_id(shard, if allows_gaps { IDS_PER_RUN } else { 1 });
            self.blocks.get_or_init(id, || *block);
            id
        })
    }

    fn new_id(&self, shard: u64, run: u32) -> u32 {
        let ShardIds { runs, unused } = &mut *lock(&self.shards[shard as usize % SHARDS]);
        unused.next().unwrap_or_else(|| {
            let first = self.count.fetch_add(run, Ordering::Relaxed);
            runs.push(first..first + run);
            *unused = first + 1..first + run;
            first
        })
    }

    /// Only a faulty plugin has a step of an id that is counted but unused. Checking each step for
    /// that would slow every decode, so such a step counts for the first block.
    #[cold]
    fn stand_in(&self) -> &Block {
        assert!(self.count() > 0, "steps are checked against the count");
        self.blocks.entry(0).wait()
    }

    /// A number that all ids are below. A few of the numbers below it are not ids.
    pub fn count(&self) -> usize {
        self.count.load(Ordering::Relaxed) as usize
    }

    /// The blocks of one of so many `parts`, with their ids, by region and address. The blocks of a
    /// page of code are all in one part, so one lookup of a name can serve a whole function.
    pub fn part(&self, part: usize, parts: usize) -> Vec<(u32, &Block)> {
        let shards = self.shards.iter().skip(part).step_by(parts);
        let ids = shards.flat_map(|shard| lock(shard).runs.clone()).flatten();
        let mut blocks = Vec::from_iter(ids.filter_map(|id| Some((id, self.blocks.get(id)?))));
        blocks.sort_by_cached_key(|(_, block)| (block.region, block.start));
        blocks
    }

    pub fn iter(&self) -> impl Iterator<Item = &Block> {
        (0..self.count() as u32).filter_map(|id| self.blocks.get(id))
    }
}

/// A hash that puts neighbouring blocks side by side in the index. Other cores write to the index
/// too, so each cache line of it costs as much to fetch as a block does to decode.
fn local_hash(block: &Block) -> u32 {
    const PLACE: u32 = u32::MAX >> 8;
    let middle = block.start.midpoint(block.end);
    let place =
        FxBuildHasher.hash_one((block.region, middle / 256)).wrapping_add(middle % 256 / 16);
    place as u32 & PLACE | FxBuildHasher.hash_one(block) as u32 & !PLACE
}

impl Index<Step> for Blocks {
    type Output = Block;

    #[inline]
    fn index(&self, step: Step) -> &Block {
        self.blocks.get(step.block()).unwrap_or_else(|| self.stand_in())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_agree_on_ids_that_are_below_the_count() {
        let blocks = Blocks::default();
        let define = |start: u64| {
            let block = Block { start: start * 1000, ..Block::default() };
            let id = blocks.define(&block, true);
            assert!((id as usize) < blocks.count());
            assert_eq!(blocks[Step::new(id, false)], block);
            id
        };
        let (rising, mut falling): (Vec<_>, Vec<_>) = std::thread::scope(|scope| {
            let rising = scope.spawn(|| (0..50_000).map(define).collect());
            let falling = (0..50_000).rev().map(define).collect();
            (rising.join().unwrap(), falling)
        });
        falling.reverse();
        assert_eq!((rising, blocks.iter().count()), (falling, 50_000));
        assert!(blocks.count() < 50_000 + SHARDS * IDS_PER_RUN as usize);
        let parts = [0, 1, 2].map(|part| blocks.part(part, 3));
        assert!(parts.iter().all(|part| part.is_sorted_by_key(|(_, block)| block.start)));
        assert_eq!(parts.concat().len(), 50_000);
    }

    #[test]
    fn ids_follow_the_code_only_where_gaps_are_allowed() {
        let ids = |allows_gaps| {
            let blocks = Blocks::default();
            [0x1000, 0x9000, 0x1010, 0x9010]
                .map(|start| blocks.define(&Block { start, ..Block::default() }, allows_gaps))
        };
        assert_eq!((ids(false), ids(true)), ([0, 1, 2, 3], [0, 16, 1, 17]));
    }
}
