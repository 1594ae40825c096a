//! Evaluates the columns that describe a thread or its code, once for each distinct place.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hwtrace_plugin_api::{ContextId, Role};
use hwtrace_program::machine::{Interner, Machine};

use super::classes::ContextClasses;
use super::derived::DerivedColumn;
use super::pairs::{Pair, PairCache};
use super::place::Place;
use crate::batch::Rows;
use crate::plugin::Table;
use crate::value::Value;

/// The threads look sites up for each other until there are this many. Then each relies on its own
/// cache, so that memory stays bounded.
const MAX_SITES: u32 = 1 << 21;

/// Gives two rows the same number if they agree in some columns of their [`Place`].
///
/// Each thread takes a clone, and all the clones give the same numbers.
#[derive(Clone)]
pub struct RowPlaces<'a> {
    known: Arc<KnownPlaces<'a>>,
    /// The table's code addresses, if any of the columns depends on them.
    code: Option<usize>,
    /// A process has a context for each thread and CPU, and one symbol lookup can serve them all.
    classes: ContextClasses<'a>,
    cache: PairCache,
}

struct KnownPlaces<'a> {
    machine: &'a Machine,
    columns: Vec<DerivedColumn>,
    /// The number for each site, which is a class of contexts and a code address.
    sites: Interner<Pair, u32>,
    is_full: AtomicBool,
    /// The values of `columns` that each number stands for.
    values: Interner<Vec<Value>>,
}

impl<'a> RowPlaces<'a> {
    pub fn new(machine: &'a Machine, table: &Table, columns: Vec<DerivedColumn>) -> Self {
        let reads_code = columns.iter().any(|column| column.reads_code());
        let code = table.role(Role::CODE_ADDRESS).filter(|_| reads_code);
        let classes = ContextClasses::sharing_code(machine, &columns);
        let (sites, is_full, values) = Default::default();
        let known = Arc::new(KnownPlaces { machine, columns, sites, is_full, values });
        Self { known, code, classes, cache: PairCache::default() }
    }

    /// Returns each row's number.
    pub fn number_rows(&mut self, rows: &Rows) -> Vec<u64> {
        let (known, cache) = (&*self.known, &mut self.cache);
        let code = self.code.map(|column| &rows.columns[column]);
        let mut numbers = Vec::with_capacity(rows.len);
        for run in runs(&rows.contexts) {
            let (class, run) =
                (self.classes.of(run[0]).0, numbers.len()..numbers.len() + run.len());
            let mut number = |site| u64::from(cache.get_or(site, move || known.number(site)));
            match code.map(|code| (&code.values[run.clone()], &code.present[run.clone()])) {
                Some((addresses, present)) if present.iter().fold(true, |all, it| all & it) => {
                    cache.extend(&mut numbers, class, addresses, |site| known.number(site));
                }
                Some((addresses, present)) => {
                    let cells = addresses.iter().zip(present);
                    numbers
                        .extend(cells.map(|(&at, &present)| number(Pair::new(class, at, present))));
                }
                None => numbers.resize(run.end, number(Pair::new(class, 0, false))),
            }
        }
        numbers
    }

    /// The values of the columns that a number stands for.
    pub fn values(&self, number: u64) -> &[Value] {
        self.known.values.key(number as u32).map_or(&[], Vec::as_slice)
    }
}

/// Cuts `contexts` into runs of one context.
fn runs(contexts: &[ContextId]) -> impl Iterator<Item = &[ContextId]> {
    // Most batches have one context throughout. A loop with no early exit vectorises.
    let is_uniform = contexts.iter().fold(0, |changes, it| changes | it.0 ^ contexts[0].0) == 0;
    let (whole, mixed) = if is_uniform { (contexts, &[][..]) } else { (&[][..], contexts) };
    whole.chunks(usize::MAX).chain(mixed.chunk_by(|a, b| a == b))
}

impl KnownPlaces<'_> {
    fn number(&self, site: Pair) -> u32 {
        let look_up = |site: &Pair| {
            let place = Place::new(self.machine, ContextId(site.outer()), site.cell());
            self.values.intern(self.columns.iter().map(|it| it.value(place)).collect(), |_| ()).0
        };
        if self.is_full.load(Ordering::Relaxed) {
            return look_up(&site);
        }
        let (count, &number) = self.sites.intern(site, look_up);
        if count >= MAX_SITES {
            self.is_full.store(true, Ordering::Relaxed);
        }
        number
    }
}
