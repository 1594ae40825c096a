//! Names data addresses by their variable, or else by their mapping.

use std::sync::Arc;

use hwtrace_capture::PAGE;
use hwtrace_plugin_api::ContextId;
use hwtrace_program::code::Symbol;
use hwtrace_program::machine::{Interner, Machine};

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
    by_mapping: PairCache,
    /// Most pages are heap or stack, with one name for every address.
    by_page: PairCache,
    by_address: PairCache,
}

impl<'a> DataNames<'a> {
    /// Stands for a page whose addresses are looked up one by one.
    const MANY_NAMES: u32 = u32::MAX;

    pub fn new(machine: &'a Machine, name: fn(Symbol<'_>, u64) -> Value) -> Self {
        let (names, variable_pages, by_mapping, by_page, by_address) = Default::default();
        Self { machine, name, names, variable_pages, by_mapping, by_page, by_address }
    }

    #[inline]
    pub fn number(&mut self, context: ContextId, address: u64) -> u32 {
        let Self { machine, name, names, variable_pages, by_mapping, by_page, by_address } = self;
        let mut of_mapping = |address| {
            let mapping = machine.mapping_at(context, address);
            let id = Pair::new(0, mapping.map_or(0, |it| it.id.into()), mapping.is_some());
            by_mapping.get_or(id, || {
                names.intern(mapping.map_or(UNKNOWN, |it| &it.name).into(), |_| ()).0
            })
        };
        let page = address & !(PAGE - 1);
        let of_page = by_page.get_or(Pair::new(context.0, page, true), || {
            if variable_pages.has(machine, context, page) {
                Self::MANY_NAMES
            } else {
                of_mapping(page)
            }
        });
        if of_page != Self::MANY_NAMES {
            return of_page;
        }
        by_address.get_or(Pair::new(context.0, address, true), || {
            match machine.data_symbol(context, address) {
                Some(variable) => names.intern(name(variable, address), |_| ()).0,
                None => of_mapping(address),
            }
        })
    }
}
