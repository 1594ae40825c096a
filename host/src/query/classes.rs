//! Contexts that a result does not tell apart.

use hwtrace_plugin_api::ContextId;
use rustc_hash::FxHashMap;

use super::{Place, PlaceKey};
use crate::machine::Machine;
use crate::table::Value;

/// Sorts contexts into classes that agree in some keys.
#[derive(Clone)]
pub struct Classes<'a> {
    machine: &'a Machine,
    keys: Vec<PlaceKey>,
    by_values: FxHashMap<Vec<Value>, ContextId>,
    by_context: FxHashMap<ContextId, ContextId>,
}

impl<'a> Classes<'a> {
    /// Keys that depend on the code play no part.
    pub fn new(machine: &'a Machine, keys: &[PlaceKey]) -> Self {
        let keys = keys.iter().copied().filter(|key| !key.reads_code()).collect();
        Self { machine, keys, by_values: FxHashMap::default(), by_context: FxHashMap::default() }
    }

    /// The first context that was seen of this one's class.
    pub fn of(&mut self, context: ContextId) -> ContextId {
        *self.by_context.entry(context).or_insert_with(|| {
            let place = Place::new(self.machine, context, None);
            let values = self.keys.iter().map(|key| key.value(place)).collect();
            *self.by_values.entry(values).or_insert(context)
        })
    }
}
