//! The table of blocks that steps refer to.

use std::ops::Index;
use std::sync::Mutex;

use hwtrace_plugin_api::{Block, Step};
use rustc_hash::FxHashMap;

/// Every block met so far. Ids depend on thread timing, so no output may depend on them.
#[derive(Default)]
pub struct Blocks {
    blocks: boxcar::Vec<Block>,
    ids: Mutex<FxHashMap<Block, u32>>,
}

impl Blocks {
    pub(super) fn define(&self, block: &Block) -> u32 {
        let mut ids = self.ids.lock().expect("nothing panics under this lock");
        *ids.entry(*block).or_insert_with(|| self.blocks.push(*block) as u32)
    }

    /// One more than the highest id.
    pub fn count(&self) -> usize {
        self.blocks.count()
    }
}

impl Index<Step> for Blocks {
    type Output = Block;

    #[inline]
    fn index(&self, step: Step) -> &Block {
        &self.blocks[step.block() as usize]
    }
}

/// A value worked out once for each block, on first use.
pub struct PerBlock<T>(Vec<Option<T>>);

impl<T> Default for PerBlock<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> PerBlock<T> {
    #[inline]
    pub fn get_or_insert_with(&mut self, step: Step, make: impl FnOnce() -> T) -> &mut T {
        let id = step.block() as usize;
        if id >= self.0.len() {
            self.0.resize_with(id + 1, || None);
        }
        self.0[id].get_or_insert_with(make)
    }
}
