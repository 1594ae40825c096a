//! Applies `--dsos` and `--symbols` to the addresses of records and samples.

use hwtrace_plugin_api::ContextId;
use hwtrace_program::machine::Machine;

use super::selection::Selection;
use crate::shared_cache::SharedCache;

/// One thread's filter. Its clones share the answers, so each address is looked up once.
#[derive(Clone)]
pub struct CodeFilter<'a> {
    selection: &'a Selection,
    machine: &'a Machine,
    /// It is `None` if neither flag is given.
    answers: Option<SharedCache<(ContextId, u64), bool>>,
}

impl<'a> CodeFilter<'a> {
    pub fn new(selection: &'a Selection, machine: &'a Machine) -> Self {
        Self { selection, machine, answers: selection.filters_code().then(SharedCache::default) }
    }

    #[inline]
    pub fn admits(&mut self, context: ContextId, address: u64) -> bool {
        self.answers.is_none() || self.look_up(context, address)
    }

    fn look_up(&mut self, context: ContextId, address: u64) -> bool {
        let Some(answers) = &mut self.answers else { return true };
        answers.get(&(context, address)).copied().unwrap_or_else(|| {
            let answer =
                self.selection.admits_code(self.machine.mapping_at(context, address), address);
            answers.insert((context, address), answer, 0);
            answer
        })
    }

    /// See [`SharedCache::release`].
    pub fn pause(&mut self) {
        self.answers.iter_mut().for_each(SharedCache::release);
    }
}
