//! Evaluates the columns that describe a thread or its code, once for each distinct place.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hwtrace_plugin_api::{ContextId, Mode, NO_TIME, Role, Whereabouts};
use hwtrace_program::machine::{Context, Interner, Machine};

use super::address_cache::{AddressCache, MIXED, Site};
use super::classes::ContextClasses;
use super::derived::{DerivedColumn, Granularity};
use super::place::Place;
use crate::batch::Rows;
use crate::plugin::Table;
use crate::value::Value;

/// The threads look sites up for each other until there are this many. Then each relies on its own
/// cache, so that memory stays bounded.
const MAX_SITES: u32 = 1 << 21;

/// Most aligned blocks of code of this size lie within one function.
const BLOCK_BYTES: u64 = 64;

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
    cache: AddressCache<BLOCK_BYTES>,
}

struct KnownPlaces<'a> {
    machine: &'a Machine,
    /// That of the addresses.
    role: Role,
    columns: Vec<DerivedColumn>,
    /// The number for each site, whose context stands for a class.
    sites: Interner<Site<BLOCK_BYTES>, u32>,
    is_full: AtomicBool,
    /// The values of `columns` that each number stands for.
    values: Interner<Vec<Value>>,
}

impl<'a> RowPlaces<'a> {
    pub fn new(machine: &'a Machine, table: &Table, columns: Vec<DerivedColumn>) -> Self {
        Self::at(Role::CODE_ADDRESS, machine, table, columns)
    }

    /// For the places that the rows' branches go to.
    pub(super) fn of_targets(machine: &'a Machine, table: &Table, column: DerivedColumn) -> Self {
        Self::at(Role::BRANCH_TARGET, machine, table, vec![column])
    }

    fn at(role: Role, machine: &'a Machine, table: &Table, columns: Vec<DerivedColumn>) -> Self {
        let reads_code = columns.iter().any(|column| column.reads_code());
        let code = table.role(role).filter(|_| reads_code);
        let classes = ContextClasses::sharing_code(machine, &columns);
        let (sites, is_full, values) = Default::default();
        let known = Arc::new(KnownPlaces { machine, role, columns, sites, is_full, values });
        Self { known, code, classes, cache: AddressCache::default() }
    }

    /// Returns each row's number.
    pub fn number_rows(&mut self, rows: &Rows) -> Vec<u64> {
        let (known, cache) = (&*self.known, &mut self.cache);
        let code = self.code.map(|column| &rows.columns[column]);
        let mut numbers = Vec::with_capacity(rows.len);
        for run in runs(&rows.contexts) {
            let (class, run) = (self.classes.of(run[0]), numbers.len()..numbers.len() + run.len());
            let find = |site| known.number(site);
            let Some(code) = code else {
                numbers.resize(run.end, cache.get(class, None, find));
                continue;
            };
            let (addresses, present) = (&code.values[run.clone()], &code.present[run.clone()]);
            if !present.iter().fold(true, |all, it| all & it) {
                numbers.extend(run.map(|row| cache.get(class, code.get(row), find)));
            } else if known.has_blocks(class) {
                cache.extend_by_block(&mut numbers, class, addresses, find);
            } else {
                cache.extend(&mut numbers, class, addresses, find);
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
    /// Whether a class's code is looked up by block. The kernel's is not, because asking where
    /// its next symbol starts would open files that its names do not need.
    fn has_blocks(&self, class: ContextId) -> bool {
        self.machine.context(class).is_some_and(|it| it.mode == Mode::USER)
            && !self.columns.iter().any(|column| column.is_of(Granularity::Instruction))
    }

    /// Whether the columns are certain to have the same values from `first` to the end of its block.
    fn is_uniform(&self, first: Place<'_>, context: ContextId) -> bool {
        let (Some(mapping), Some(start)) = (first.mapping, first.address) else { return false };
        let last = start + (BLOCK_BYTES - 1);
        let is_one_symbol = || {
            let next = mapping.distance_to_next_symbol(start);
            next.is_none_or(|distance| distance >= BLOCK_BYTES)
                && mapping.symbol(start).is_none_or(|symbol| last < symbol.end)
                && last < mapping.inlined_at(start).1
        };
        let is_one_line = || match mapping.source_row(start) {
            Some(row) => row.len >= BLOCK_BYTES,
            None => {
                let info = mapping.binary().image().ok().and_then(|image| image.debug_info());
                info.zip(mapping.link_address(start))
                    .is_none_or(|(info, at)| !info.has_code_in(at, BLOCK_BYTES))
            }
        };
        start.cast_signed() >= 0
            && self.machine.mapping_at(context, last).is_some_and(|it| it.id == mapping.id)
            && (!self.columns.iter().any(|it| it.is_of_function()) || is_one_symbol())
            && (!self.columns.iter().any(|it| it.is_of(Granularity::Line)) || is_one_line())
    }

    fn number(&self, site: Site<BLOCK_BYTES>) -> u32 {
        let look_up = |site: &Site<BLOCK_BYTES>| {
            let (context, address) = (site.context(), site.address());
            let mut place = Place::new(self.machine, context, address);
            if site.is_block() && !self.is_uniform(place, context) {
                return MIXED;
            }
            // An exception goes from user code into the kernel, which a user's context cannot see.
            let &Context { cpu, tid, mode, .. } = place.context;
            if (self.role, mode) == (Role::BRANCH_TARGET, Mode::USER) && place.mapping.is_none() {
                let in_kernel = Whereabouts { time: NO_TIME, cpu, tid, mode: Mode::KERNEL };
                place = Place::new(self.machine, self.machine.locate(&in_kernel).context, address);
            }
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
