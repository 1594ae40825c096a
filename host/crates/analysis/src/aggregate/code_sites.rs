//! Divides code into sites by the user's keys and filters, and sums counts by site.
//!
//! A site is all the code in which the keys have the same values, such as a function or a source
//! line.

use std::ops::Range;
use std::sync::Arc;

use hwtrace_engine::{ContextClasses, DerivedColumn, Input, Place, Value};
use hwtrace_plugin_api::{Block, BlockMap, ContextId, Step};
use hwtrace_program::code::InlinedCall;
use hwtrace_program::machine::{Interner, Mapping};
use rustc_hash::FxHashMap;

use crate::function_finder::FunctionFinder;

/// A thread forgets the sites that it has met once there are this many.
const RECENT_SITES: usize = 3000;
const ROWS_PER_PART: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(u32);

/// Consecutive instructions of a block that pass the code filters and are in one site.
#[derive(Clone, Copy)]
pub struct BlockPart {
    pub start: u64,
    pub end: u64,
    pub instructions: u32,
    pub site: SiteId,
}

/// Nearly every block is one part, which then needs no allocation.
enum BlockParts {
    One(BlockPart),
    Other(Box<[BlockPart]>),
}

/// A mapping's id, the start of a function, an inlined call in that, and a line with the address of
/// its file's name.
type SiteKey = (u32, Option<u64>, Option<(usize, usize)>, Option<(usize, u32)>);

/// Each thread takes a clone, and all the clones give the same ids.
#[derive(Clone)]
pub struct CodeSites<'a> {
    input: &'a Input<'a>,
    keys: Vec<DerivedColumn>,
    /// Those of `keys` that depend on the code. The others depend on the thread.
    code_keys: Vec<DerivedColumn>,
    /// What the keys and the filters tell apart within a mapping.
    by_function: bool,
    by_line: bool,
    by_instruction: bool,
    /// The values of `code_keys` for each site.
    values: Arc<Interner<Box<[Value]>>>,
    of_block: Arc<BlockMap<BlockParts>>,
    functions: FunctionFinder,
    /// `None` stands for code that the filters leave out.
    recent: FxHashMap<SiteKey, Option<SiteId>>,
}

impl<'a> CodeSites<'a> {
    pub fn new(input: &'a Input<'a>, keys: &[DerivedColumn]) -> Self {
        input.require_addresses_for(keys);
        let is_line = |key: &_| [DerivedColumn::SRCLINE, DerivedColumn::SRCFILE].contains(key);
        Self {
            input,
            keys: keys.to_vec(),
            code_keys: keys.iter().copied().filter(|key| key.reads_code()).collect(),
            by_function: keys.iter().any(|key| key.is_of_function())
                || input.selection.filters_code(),
            by_line: keys.iter().any(is_line),
            by_instruction: keys.iter().any(|key| key.is_finer_than_symbol() && !is_line(key)),
            values: Arc::default(),
            of_block: Arc::default(),
            functions: FunctionFinder::default(),
            recent: FxHashMap::default(),
        }
    }

    /// The site of one address, whether or not it passes the filters.
    pub fn add(&self, mapping: Option<&Mapping>, address: u64) -> SiteId {
        self.add_function(mapping, address, None)
    }

    /// As [`add`](Self::add), with the name of the [function](Place::function) that is meant there.
    pub fn add_function(
        &self,
        mapping: Option<&Mapping>,
        address: u64,
        function: Option<&str>,
    ) -> SiteId {
        let any_thread = Place::new(&self.input.machine, ContextId::default(), None);
        let place = Place { mapping, address: Some(address), function, ..any_thread };
        let values = self.code_keys.iter().map(|key| key.value(place)).collect();
        SiteId(self.values.intern(values, |_| ()).0)
    }

    pub fn add_if_selected(&self, mapping: Option<&Mapping>, address: u64) -> Option<SiteId> {
        self.input.selection.admits_code(mapping, address).then(|| self.add(mapping, address))
    }

    /// As [`add_if_selected`](Self::add_if_selected), but quick for code that it has met of late.
    /// Also gives an address up to which the site surely goes on.
    pub fn find(&mut self, mapping: Option<&Mapping>, address: u64) -> (Option<SiteId>, u64) {
        let Some(mapped) = mapping.filter(|_| !self.by_instruction) else {
            return (self.add_if_selected(mapping, address), address);
        };
        let (function, Range { mut end, .. }) =
            if self.by_function { self.functions.at(mapped, address) } else { (None, 0..u64::MAX) };
        let mut inlined = None;
        if self.by_function {
            let (call, until) = mapped.inlined_at(address);
            (inlined, end) = (call.map(InlinedCall::id), end.min(until));
        }
        let row = self.by_line.then(|| mapped.source_row(address)).flatten();
        if self.by_line {
            end = end.min(address.saturating_add(row.map_or(0, |row| row.len)));
        }
        let line = row.and_then(|row| Some((row.file?.as_ptr().addr(), row.line)));
        let key = (mapped.id, function, inlined, line);
        let site = self.recent.get(&key).copied().unwrap_or_else(|| {
            let site = self.add_if_selected(mapping, address);
            if self.recent.len() == RECENT_SITES {
                self.recent.clear();
            }
            self.recent.insert(key, site);
            site
        });
        (site, end)
    }

    /// The values of the keys that depend on the code.
    pub fn values(&self, site: SiteId) -> &[Value] {
        self.values.key(site.0).expect("the site is from a clone")
    }

    /// The values of all the keys, for a site that ran in `context`.
    pub fn row(&self, context: ContextId, site: SiteId) -> Vec<Value> {
        self.row_values(context, site).collect()
    }

    fn row_values(&self, context: ContextId, site: SiteId) -> impl Iterator<Item = Value> {
        let (thread, mut code) =
            (Place::new(&self.input.machine, context, None), self.values(site).iter());
        self.keys.iter().map(move |key| {
            let of_code = key.reads_code().then(|| code.next()).flatten();
            of_code.cloned().unwrap_or_else(|| key.value(thread))
        })
    }

    /// The parts of a step's block, in order. Each block is split only once.
    #[inline]
    pub fn parts(&mut self, step: Step) -> &[BlockPart] {
        if self.of_block.get(step.block()).is_none() {
            self.remember(step);
        }
        match self.of_block.get(step.block()).expect("it has been split") {
            BlockParts::One(part) => std::slice::from_ref(part),
            BlockParts::Other(parts) => parts,
        }
    }

    #[cold]
    fn remember(&mut self, step: Step) {
        let mut parts = Vec::new();
        self.split(&self.input.blocks[step], |part| parts.push(part));
        self.of_block.get_or_init(step.block(), || match parts[..] {
            [part] => BlockParts::One(part),
            _ => BlockParts::Other(parts.into()),
        });
    }

    /// Gives `take` the parts of `block`, in order.
    pub fn split(&mut self, block: &Block, mut take: impl FnMut(BlockPart)) {
        let (machine, &Block { start, end, instructions, region, .. }) =
            (&self.input.machine, block);
        let mapping = machine.mapping_of(region);
        let (mut site, mut until) = self.find(mapping, start);
        let (mut start, mut left) = (start, instructions);
        if until < end {
            for (passed, address) in (0..).zip(machine.instruction_addresses(block)).skip(1) {
                let last = site;
                if address >= until {
                    (site, until) = self.find(mapping, address);
                }
                if site != last {
                    let own = left - (instructions - passed);
                    last.into_iter().for_each(|site| {
                        take(BlockPart { start, end: address, instructions: own, site })
                    });
                    (start, left) = (address, left - own);
                }
            }
        }
        site.into_iter().for_each(|site| take(BlockPart { start, end, instructions: left, site }));
    }

    /// A row of keys and counts for each distinct set of keys, and the total counts.
    pub fn rows<const N: usize>(&self, sums: Vec<SiteSums<N>>) -> (Vec<Vec<Value>>, [u64; N]) {
        let (Input { machine, tuning, .. }, mut total) = (self.input, [0; N]);
        let mut classes = ContextClasses::new(machine, &self.keys);
        let mut all = Vec::from_iter(sums.into_iter().flat_map(|sums| sums.0));
        for run in all.chunk_by_mut(|a, b| a.1 == b.1) {
            let class = classes.of(run[0].1);
            for (_, context, counts) in run {
                *context = class;
                add(&mut total, *counts);
            }
        }
        tuning.sort_by(&mut all, |a, b| (a.0, a.1.0).cmp(&(b.0, b.1.0)));
        let groups = Vec::from_iter(all.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)));
        let row = |group: &&[(SiteId, ContextId, [u64; N])]| {
            let (site, context, mut sums) = group[0];
            group[1..].iter().for_each(|&(.., counts)| add(&mut sums, counts));
            Vec::from_iter(self.row_values(context, site).chain(sums.map(Value::Unsigned)))
        };
        let rows =
            tuning.map(groups.chunks(ROWS_PER_PART), |it| Vec::from_iter(it.iter().map(row)));
        (rows.into_iter().flatten().collect(), total)
    }
}

/// `N` counts for some sites and contexts, each of which may come several times.
#[derive(Default)]
pub struct SiteSums<const N: usize>(Vec<(SiteId, ContextId, [u64; N])>);

impl<const N: usize> SiteSums<N> {
    /// How many of the latest entries are searched for the same site.
    const NEARBY: usize = 8;

    #[inline]
    pub fn add(&mut self, context: ContextId, site: SiteId, counts: [u64; N]) {
        match self.0.iter_mut().rev().take(Self::NEARBY).find(|it| (it.0, it.1) == (site, context))
        {
            Some((.., sums)) => add(sums, counts),
            None => self.0.push((site, context, counts)),
        }
    }
}

#[inline]
fn add<const N: usize>(sums: &mut [u64; N], counts: [u64; N]) {
    sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
}
