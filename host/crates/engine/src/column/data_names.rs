//! Names data addresses by their variable, or else by their mapping.

use std::sync::Arc;

use hwtrace_capture::PAGE;
use hwtrace_plugin_api::ContextId;
use hwtrace_program::code::Symbol;
use hwtrace_program::machine::{Interner, Machine};

use super::address_cache::{AddressCache, MIXED, Site};
use super::derived::UNKNOWN;
use super::pairs::{Pair, PairCache};
use super::variable_pages::VariablePages;
use crate::value::Value;

/// Numbers the names of data addresses. A trace can have too many addresses to remember them all.
#[derive(Clone)]
pub(super) struct DataNames<'a> {
    machine: &'a Machine,
    name: fn(Symbol<'_>, u64) -> Value,
    pub names: Arc<Interner<Value>>,
    variable_pages: VariablePages,
    /// The representative of each context's memory.
    by_context: PairCache,
    by_mapping: PairCache,
    /// Most pages are heap or stack, with one name for every address.
    by_address: AddressCache<PAGE>,
}

impl<'a> DataNames<'a> {
    pub fn new(machine: &'a Machine, name: fn(Symbol<'_>, u64) -> Value) -> Self {
        let (names, variable_pages, by_context, by_mapping, by_address) = Default::default();
        Self { machine, name, names, variable_pages, by_context, by_mapping, by_address }
    }

    /// The number of each address, in the context that has the same index.
    pub fn numbers(&mut self, contexts: &[ContextId], addresses: &[u64]) -> Vec<u64> {
        let Self { machine, name, names, variable_pages, by_context, by_mapping, by_address } =
            self;
        let mut find = |site: Site<PAGE>| {
            let (context, address) = (site.context(), site.address().unwrap_or(0));
            if site.is_block() {
                if variable_pages.has(machine, context, address) {
                    return MIXED;
                }
            } else if let Some(variable) = machine.data_symbol(context, address) {
                return names.intern(name(variable, address), |_| ()).0;
            }
            let mapping = machine.mapping_at(context, address);
            let id = Pair::new(0, mapping.map_or(0, |it| it.id.into()), mapping.is_some());
            by_mapping.get_or(id, || {
                names.intern(mapping.map_or(UNKNOWN, |it| &it.name).into(), |_| ()).0
            })
        };
        let mut numbers = Vec::with_capacity(addresses.len());
        for run in contexts.chunk_by(|a, b| a == b) {
            let addresses = &addresses[numbers.len()..][..run.len()];
            let representative = || machine.representative_of_memory(run[0]).0;
            let context = by_context.get_or(Pair::new(run[0].0, 0, false), representative);
            by_address.extend_by_block(&mut numbers, ContextId(context), addresses, &mut find);
        }
        numbers
    }
}
