//! Puts shared blocks at the addresses where they ran.

use hwtrace_engine::{Input, Slides};
use hwtrace_plugin_api::{Block, ContextId, Step};

/// One thread's view of the blocks, for an analysis that shares them between processes.
#[derive(Clone)]
pub struct BlockPlacer<'a> {
    pub input: &'a Input<'a>,
    slides: Slides<'a>,
}

impl<'a> BlockPlacer<'a> {
    pub fn new(input: &'a Input<'a>) -> Self {
        Self { input, slides: Slides::new(&input.machine) }
    }

    /// A step's block, with the addresses that it has in `context`.
    #[inline(always)]
    pub fn place(&mut self, step: Step, context: ContextId) -> Block {
        self.slides.place(context, &self.input.blocks[step])
    }
}
