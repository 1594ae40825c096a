//! The thread and the code that a record or an instruction belongs to.

use hwtrace_plugin_api::ContextId;
use hwtrace_program::machine::{Context, Machine, Mapping};

/// A code address, with the context that ran it and the mapping that holds it.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub context: &'a Context,
    pub mapping: Option<&'a Mapping>,
    pub address: Option<u64>,
}

impl<'a> Place<'a> {
    /// `context` must come from a batch, whose ids the engine has checked.
    pub fn new(machine: &'a Machine, context: ContextId, address: Option<u64>) -> Self {
        let mapping = address.and_then(|address| machine.mapping_at(context, address));
        Self { context: machine.context(context).expect("a checked context"), mapping, address }
    }
}
