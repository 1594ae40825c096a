//! Merges the contexts that a result does not need to tell apart.

use hwtrace_plugin_api::ContextId;
use hwtrace_program::machine::Machine;
use rustc_hash::FxHashMap;

use super::derived::DerivedColumn;
use super::place::Place;
use crate::value::Value;

/// Partitions contexts into classes whose members have the same values for some sort keys.
#[derive(Clone)]
pub struct ContextClasses<'a> {
    machine: &'a Machine,
    keys: Vec<DerivedColumn>,
    by_space: bool,
    by_values: FxHashMap<Vec<Value>, ContextId>,
    by_context: FxHashMap<ContextId, ContextId>,
}

impl<'a> ContextClasses<'a> {
    /// Ignores the keys that depend on the code address.
    pub fn new(machine: &'a Machine, keys: &[DerivedColumn]) -> Self {
        let keys = keys.iter().copied().filter(|key| !key.reads_code()).collect();
        Self {
            machine,
            keys,
            by_space: false,
            by_values: FxHashMap::default(),
            by_context: FxHashMap::default(),
        }
    }

    /// Also keeps address spaces apart, so that an address is the same code throughout a class.
    pub(super) fn sharing_code(machine: &'a Machine, keys: &[DerivedColumn]) -> Self {
        let keys = [keys, &[DerivedColumn::PID, DerivedColumn::MODE]].concat();
        Self { by_space: true, ..Self::new(machine, &keys) }
    }

    /// The context that represents the class of `context`: the first member that was seen.
    pub fn of(&mut self, context: ContextId) -> ContextId {
        *self.by_context.entry(context).or_insert_with(|| {
            let place = Place::new(self.machine, context, None);
            let space = self.by_space.then(|| Value::Unsigned(place.context.space.into()));
            let values = self.keys.iter().map(|key| key.value(place)).chain(space).collect();
            *self.by_values.entry(values).or_insert(context)
        })
    }
}
