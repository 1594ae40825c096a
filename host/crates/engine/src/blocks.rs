//! The table of blocks that steps refer to.

use std::hash::BuildHasher;
use std::ops::Index;
use std::sync::atomic::{AtomicU32, Ordering};

use hwtrace_plugin_api::{Block, BlockMap, Step};
use hwtrace_program::machine::IdIndex;
use rustc_hash::FxBuildHasher;

/// Neighbouring blocks share a shard, so that shard stays cached while a thread walks a function.
const SHARD_STRIDE: u64 = 4096;

/// Every block met so far. Ids depend on thread timing, so no output may depend on them.
#[derive(Default)]
pub struct Blocks {
    blocks: BlockMap<Block>,
    count: AtomicU32,
    ids: IdIndex,
}

impl Blocks {
    pub(crate) fn define(&self, block: &Block) -> u32 {
        let shard = block.start / SHARD_STRIDE + u64::from(block.region);
        let (hash, has_key) =
            (FxBuildHasher.hash_one(block), |id, &key: &_| self.blocks.get(id) == Some(key));
        self.ids.find_or_add((shard, hash as u32), block, has_key, |block| self.add(block))
    }

    fn add(&self, block: &Block) -> u32 {
        let id = self.count.fetch_add(1, Ordering::Relaxed);
        self.blocks.get_or_init(id, || *block);
        id
    }

    /// An id is counted a moment before its block is stored.
    #[cold]
    fn wait_for(&self, step: Step) -> &Block {
        assert!((step.block() as usize) < self.count(), "a step's block is defined");
        self.blocks.entry(step.block()).wait()
    }

    /// One more than the highest id.
    pub fn count(&self) -> usize {
        self.count.load(Ordering::Relaxed) as usize
    }
}

impl Index<Step> for Blocks {
    type Output = Block;

    #[inline]
    fn index(&self, step: Step) -> &Block {
        self.blocks.get(step.block()).unwrap_or_else(|| self.wait_for(step))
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
            let id = blocks.define(&block);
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
        assert_eq!((rising, blocks.count()), (falling, 50_000));
    }
}
