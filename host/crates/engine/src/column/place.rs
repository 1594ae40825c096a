//! The thread and the code that a record or an instruction belongs to.

use hwtrace_plugin_api::ContextId;
use hwtrace_program::machine::{Context, Machine, Mapping};

/// A code address, with the context that ran it and the mapping that holds it.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub context: &'a Context,
    pub mapping: Option<&'a Mapping>,
    pub address: Option<u64>,
    /// The name of the function that is meant, where several were inlined at the address.
    pub function: Option<&'a str>,
}

impl<'a> Place<'a> {
    /// `context` must come from a batch, whose ids the engine has checked.
    pub fn new(machine: &'a Machine, context: ContextId, address: Option<u64>) -> Self {
        let mapping = address.and_then(|address| machine.mapping_at(context, address));
        let context = machine.context(context).expect("a checked context");
        Self { context, mapping, address, function: None }
    }

    pub fn function_name(self) -> Option<&'a str> {
        self.function.or_else(|| self.mapping?.function_name(self.address?))
    }
}
