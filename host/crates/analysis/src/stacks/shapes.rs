//! What stacks need to know about each block, worked out once.

use hwtrace_plugin_api::{BLOCK_INDIRECT, Block, Branch, NO_ADDRESS, Step};
use hwtrace_program::isa::a64::Idioms;
use rustc_hash::FxHashMap;

use super::functions::Site;
use super::thread::{Code, Exit, Leaving};

/// Neither equals a function's id, nor the other.
const NEEDS_A_LOOK: u32 = u32::MAX;
const GOES_ELSEWHERE: u32 = u32::MAX - 1;

/// All that most steps need. The stack stays as it is while each `starts_in` is the last `ends_in`.
#[derive(Clone, Copy)]
pub(super) struct Outline {
    pub starts_in: u32,
    pub ends_in: u32,
    pub instructions: u32,
}

const UNSEEN: Outline = Outline { starts_in: NEEDS_A_LOOK, ends_in: 0, instructions: 0 };

/// The rest, for a step that changes the stack.
#[derive(Clone, Copy, Default)]
pub(super) struct Shape {
    pub start: Site,
    pub leaving: Leaving,
}

/// Indexed by step.
#[derive(Default)]
pub(super) struct Shapes {
    pub outlines: Vec<Outline>,
    pub shapes: Vec<Shape>,
    /// For a block that runs on into other functions, each one's start and instructions.
    parts: FxHashMap<Step, Vec<(Site, u32)>>,
}

impl Shapes {
    pub fn make_room(&mut self, blocks: usize) {
        self.outlines.resize(2 * blocks, UNSEEN);
        self.shapes.resize(2 * blocks, Shape::default());
    }

    /// Whether [`learn`](Self::learn) has anything to say about a step.
    #[inline]
    pub fn needs_a_look(&self, step: Step) -> bool {
        self.outlines[step.0 as usize].starts_in == NEEDS_A_LOOK
    }

    /// Fills in a step. Returns the parts of its block if there are several.
    #[cold]
    pub fn learn(&mut self, step: Step, block: &Block, code: &mut Code<'_>) -> &[(Site, u32)] {
        let place = step.0 as usize;
        if self.outlines[place].instructions == 0 {
            let idioms = Idioms::of(code.machine.mapping_of(block.region), block.isa);
            let (mut parts, leaving) = (parts(block, code), leaving(step, block, idioms));
            parts[0].0.follows_no_call = idioms.follows_no_call(block.start);
            let (start, last) = (parts[0].0, parts[parts.len() - 1].0);
            let stays = matches!(leaving.exit, Exit::Onward | Exit::Jump);
            self.shapes[place] = Shape { start, leaving };
            self.outlines[place] = Outline {
                starts_in: if parts.len() == 1 { start.function.0 } else { NEEDS_A_LOOK },
                ends_in: if stays { last.function.0 } else { GOES_ELSEWHERE },
                instructions: block.instructions,
            };
            self.parts.extend((parts.len() > 1).then_some((step, parts)));
        }
        self.parts.get(&step).map_or(&[], Vec::as_slice)
    }
}

fn parts(block: &Block, code: &mut Code<'_>) -> Vec<(Site, u32)> {
    let mapping = code.machine.mapping_of(block.region);
    let start = code.functions.site(mapping, block.start);
    if code.functions[start.function].symbol.is_some_and(|symbol| block.end <= symbol.end) {
        return vec![(start, block.instructions)];
    }
    let mut parts = vec![(start, 0)];
    for address in code.machine.instruction_addresses(block) {
        let site = code.functions.site(mapping, address);
        match parts.last_mut().filter(|(last, _)| last.function == site.function) {
            Some((_, instructions)) => *instructions += 1,
            None => parts.push((site, 1)),
        }
    }
    parts
}

fn leaving(step: Step, block: &Block, idioms: Idioms<'_>) -> Leaving {
    let is_direct = block.flags & BLOCK_INDIRECT == 0;
    let direct_target = if is_direct { block.target } else { NO_ADDRESS };
    let (exit, target) = match block.branch {
        _ if !step.taken() => (Exit::Onward, block.end),
        Branch::JUMP if is_direct => (Exit::Jump, block.target),
        Branch::JUMP | Branch::RETURN if idioms.ends_switch(block.last_address()) => {
            (Exit::Switch, NO_ADDRESS)
        }
        Branch::RETURN if idioms.is_return_stub(block.start) => (Exit::Switch, NO_ADDRESS),
        Branch::JUMP => (Exit::IndirectJump, NO_ADDRESS),
        Branch::CALL if idioms.skips_endless_loop(block.end, direct_target) => {
            (Exit::Jump, block.target)
        }
        Branch::CALL if idioms.calls_scheduler(block.end) => (Exit::Park, direct_target),
        Branch::CALL => (Exit::Call, direct_target),
        Branch::RETURN => (Exit::Return, NO_ADDRESS),
        Branch::EXCEPTION_RETURN => (Exit::ExceptionReturn, NO_ADDRESS),
        _ => (Exit::Onward, block.end),
    };
    Leaving { exit, next: block.end, target }
}
