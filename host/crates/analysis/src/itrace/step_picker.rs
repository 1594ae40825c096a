//! Finds the steps that can give a sample, where filters or `--itrace` leave only a few.

use hwtrace_engine::{Blocks, Input, Moment};
use hwtrace_plugin_api::Step;

use super::item_sampler::SampleOptions;
use crate::aggregate::CodeSites;
use crate::flow::{BranchFlags, StepTable, Transfer, TransferKind};

/// One thread's picker. Its clones share what they learn.
#[derive(Clone)]
pub(super) struct StepPicker<'a> {
    input: &'a Input<'a>,
    sites: CodeSites<'a>,
    kinds: StepTable,
    /// The flags of which a step's branch needs one, unless its instructions are samples too.
    flags: Option<BranchFlags>,
}

impl<'a> StepPicker<'a> {
    /// `None` if samples depend on the steps between them, or if it would pick most steps anyway.
    pub fn new(input: &'a Input<'a>, options: &SampleOptions) -> Option<Self> {
        let flags = options.branch_flags.unwrap_or(BranchFlags::BRANCH);
        let flags = options.instructions.is_none().then_some(flags);
        let picks_few = input.selection.filters_anything()
            || options.instructions.is_none() && options.branch_flags.is_some();
        let is_quicker = picks_few && (options.sees_blocks() || !options.takes_every_branch);
        (is_quicker && options.history == 0 && !options.counts_instructions()).then(|| Self {
            input,
            sites: CodeSites::new(input, &[]),
            kinds: StepTable::default(),
            flags,
        })
    }

    /// The index of each of `steps` whose instructions or whose branch may be a sample.
    #[inline(always)]
    pub fn places(&mut self, steps: &[Step]) -> impl Iterator<Item = usize> {
        self.kinds.grow(self.input);
        let Self { input, ref mut sites, ref kinds, flags } = *self;
        kinds.places(steps, move |step| {
            flags.is_none_or(|flags| may_have(step, flags, &input.blocks))
                && !(input.selection.filters_code() && sites.parts(step).is_empty())
        })
    }
}

/// Whether a step takes a branch that may have one of `flags`.
fn may_have(step: Step, flags: BranchFlags, blocks: &Blocks) -> bool {
    match TransferKind::of(step, &blocks[step]) {
        None => false,
        // Its flags depend on where it lands.
        Some(TransferKind::ExceptionReturn) => true,
        Some(kind) => {
            let transfer = Transfer::out_of(kind, step, &blocks[step], Moment::default());
            BranchFlags::of_transfer(&transfer, blocks).intersects(flags)
        }
    }
}
