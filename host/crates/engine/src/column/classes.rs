//! Merges the contexts that a result does not need to tell apart.

use std::sync::Arc;

use hwtrace_plugin_api::ContextId;
use hwtrace_program::machine::{Interner, Machine};

use super::derived::DerivedColumn;
use super::pairs::{Pair, PairCache};
use super::place::Place;
use crate::value::Value;

/// Partitions contexts into classes whose members have the same values for some sort keys.
///
/// Each thread takes a clone, and all the clones agree.
#[derive(Clone)]
pub struct ContextClasses<'a> {
    machine: &'a Machine,
    keys: Vec<DerivedColumn>,
    by_space: bool,
    by_values: Arc<Interner<Vec<Value>, ContextId>>,
    by_context: PairCache,
}

impl<'a> ContextClasses<'a> {
    /// Ignores the keys that depend on the code address.
    pub fn new(machine: &'a Machine, keys: &[DerivedColumn]) -> Self {
        let keys = keys.iter().copied().filter(|key| !key.reads_code()).collect();
        Self {
            machine,
            keys,
            by_space: false,
            by_values: Arc::default(),
            by_context: PairCache::default(),
        }
    }

    /// Also keeps address spaces apart, so that an address is the same code throughout a class.
    pub(super) fn sharing_code(machine: &'a Machine, keys: &[DerivedColumn]) -> Self {
        let keys = [keys, &[DerivedColumn::PID, DerivedColumn::MODE]].concat();
        Self { by_space: true, ..Self::new(machine, &keys) }
    }

    /// The context that represents the class of `context`: the first member that was seen.
    pub fn of(&mut self, context: ContextId) -> ContextId {
        ContextId(self.by_context.get_or(Pair::new(context.0, 0, false), || {
            let place = Place::new(self.machine, context, None);
            let space = self.by_space.then(|| Value::Unsigned(place.context.space.into()));
            let values = self.keys.iter().map(|key| key.value(place)).chain(space).collect();
            self.by_values.intern(values, |_| context).1.0
        }))
    }
}
