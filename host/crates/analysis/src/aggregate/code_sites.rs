//! Divides code into sites by the user's keys and filters, and sums counts by site.
//!
//! A site is code throughout which the keys have the same values: a function, or one instruction
//! if a key such as `srcline` needs that. Names are looked up once for each site.

use std::ops::Range;

use hwtrace_engine::{DerivedColumn, Input, PerBlock, Place, Value};
use hwtrace_plugin_api::{Block, ContextId, Step};
use hwtrace_program::machine::Mapping;
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SiteId(u32);

/// Consecutive instructions of a block that pass the code filters and agree in every key.
#[derive(Clone, Copy)]
pub struct BlockPart {
    pub start: u64,
    pub end: u64,
    pub instructions: u32,
    pub site: SiteId,
}

pub struct CodeSites<'a> {
    input: &'a Input<'a>,
    keys: Vec<DerivedColumn>,
    /// Those of `keys` that depend on the code. The others depend on the thread.
    code_keys: Vec<DerivedColumn>,
    /// The values of `code_keys`, for one site after another.
    values: Vec<Value>,
    /// By region and address. `None` stands for code that the filters leave out.
    instructions: FxHashMap<(u32, u64), Option<SiteId>>,
    /// By region and the start of the symbol, if there is one.
    functions: FxHashMap<(u32, Option<u64>), Option<SiteId>>,
    /// The last symbol lookup: a region, the addresses that it holds for, and their site.
    latest: (u32, Range<u64>, Option<SiteId>),
    /// Ranges of `parts`.
    of_block: PerBlock<Range<u32>>,
    parts: Vec<BlockPart>,
}

impl<'a> CodeSites<'a> {
    pub fn new(input: &'a Input<'a>, keys: &[DerivedColumn]) -> Self {
        let code_keys = keys.iter().copied().filter(|key| key.reads_code()).collect();
        let (values, instructions, functions, latest, of_block, parts) = Default::default();
        let keys = keys.to_vec();
        Self { input, keys, code_keys, values, instructions, functions, latest, of_block, parts }
    }

    /// Makes a site for one address, whether or not it passes the filters.
    pub fn add(&mut self, mapping: Option<&Mapping>, address: u64) -> SiteId {
        let any_thread = Place::new(&self.input.machine, ContextId::default(), None);
        let place = Place { mapping, address: Some(address), ..any_thread };
        let site = SiteId(self.values.len() as u32);
        self.values.extend(self.code_keys.iter().map(|key| key.value(place)));
        site
    }

    pub fn add_if_selected(&mut self, mapping: Option<&Mapping>, address: u64) -> Option<SiteId> {
        self.input.selection.admits_code(mapping, address).then(|| self.add(mapping, address))
    }

    /// The values of the keys that depend on the code. Two sites may have the same ones.
    pub fn values(&self, site: SiteId) -> &[Value] {
        &self.values[site.0 as usize..][..self.code_keys.len()]
    }

    /// The values of all the keys, for a site that ran in `context`.
    pub fn row(&self, context: ContextId, site: SiteId) -> Vec<Value> {
        let (thread, mut code) =
            (Place::new(&self.input.machine, context, None), self.values(site).iter());
        let value = |key: &DerivedColumn| {
            let of_code = key.reads_code().then(|| code.next()).flatten();
            of_code.cloned().unwrap_or_else(|| key.value(thread))
        };
        self.keys.iter().map(value).collect()
    }

    /// The parts of a step's block, in order. Each block is split only once.
    #[inline]
    pub fn parts(&mut self, step: Step) -> &[BlockPart] {
        // No split gives a range that ends before it starts.
        const NOT_SPLIT: Range<u32> = Range { start: 1, end: 0 };
        let mut range = self.of_block.get_or_insert_with(step, || NOT_SPLIT).clone();
        if range == NOT_SPLIT {
            let (input, first) = (self.input, self.parts.len() as u32);
            self.split(&input.blocks[step]);
            range = first..self.parts.len() as u32;
            *self.of_block.get_or_insert_with(step, || NOT_SPLIT) = range.clone();
        }
        &self.parts[range.start as usize..range.end as usize]
    }

    #[inline(never)]
    fn split(&mut self, block: &Block) {
        let (machine, &Block { start, end, instructions, region, .. }) =
            (&self.input.machine, block);
        let mapping = machine.mapping_of(region);
        if let Some(site) = self.site_of_whole(mapping, block) {
            return self.parts.extend(site.map(|site| BlockPart {
                start,
                end,
                instructions,
                site,
            }));
        }
        let first = self.parts.len();
        let mut addresses = machine.instruction_addresses(block).peekable();
        while let Some(start) = addresses.next() {
            let end = addresses.peek().copied().unwrap_or(end);
            let Some(site) = self.instruction_site(mapping, region, start) else { continue };
            let continues =
                |last: &BlockPart| last.end == start && self.values(last.site) == self.values(site);
            let is_continued = self.parts[first..].last().is_some_and(continues);
            match self.parts.last_mut().filter(|_| is_continued) {
                Some(last) => (last.end, last.instructions) = (end, last.instructions + 1),
                None => self.parts.push(BlockPart { start, end, instructions: 1, site }),
            }
        }
    }

    fn instruction_site(
        &mut self,
        mapping: Option<&Mapping>,
        region: u32,
        at: u64,
    ) -> Option<SiteId> {
        self.instructions.get(&(region, at)).copied().unwrap_or_else(|| {
            let site = self.add_if_selected(mapping, at);
            self.instructions.insert((region, at), site);
            site
        })
    }

    /// The site that holds all of `block`, or `None` if its instructions need a look one by one.
    fn site_of_whole(
        &mut self,
        mapping: Option<&Mapping>,
        block: &Block,
    ) -> Option<Option<SiteId>> {
        if self.code_keys.is_empty() && !self.input.selection.filters_code() {
            return Some(Some(SiteId(0)));
        }
        if self.code_keys.iter().any(|key| key.is_finer_than_symbol()) {
            return None;
        }
        let (mapping, &Block { start, region, .. }) = (mapping?, block);
        if self.latest.0 != region || !self.latest.1.contains(&start) {
            let symbol = mapping.symbol(start);
            let next = mapping.distance_to_next_symbol(start).map(|gap| start.saturating_add(gap));
            let end = next.into_iter().chain(symbol.map(|symbol| symbol.end)).min();
            let function = (region, symbol.map(|symbol| symbol.start));
            let site = self.functions.get(&function).copied().unwrap_or_else(|| {
                let site = self.add_if_selected(Some(mapping), start);
                self.functions.insert(function, site);
                site
            });
            self.latest = (region, start..end.unwrap_or(u64::MAX), site);
        }
        let (_, addresses, site) = &self.latest;
        (block.end <= addresses.end).then_some(*site)
    }
}

/// `N` counts for each site in each context.
#[derive(Clone, Default)]
pub struct SiteSums<const N: usize>(FxHashMap<(ContextId, SiteId), [u64; N]>);

impl<const N: usize> SiteSums<N> {
    #[inline]
    pub fn add(&mut self, context: ContextId, site: SiteId, counts: [u64; N]) {
        add(self.0.entry((context, site)).or_insert([0; N]), counts);
    }

    /// Returns a row of keys and counts for each distinct set of keys, and the total counts.
    pub fn into_rows(self, sites: &CodeSites<'_>) -> (Vec<Vec<Value>>, [u64; N]) {
        let (mut by_keys, mut total) = (FxHashMap::default(), [0; N]);
        for ((context, site), counts) in self.0 {
            add(by_keys.entry(sites.row(context, site)).or_insert([0; N]), counts);
            add(&mut total, counts);
        }
        let row = |(mut row, counts): (Vec<Value>, [u64; N])| {
            row.extend(counts.map(Value::Unsigned));
            row
        };
        (by_keys.into_iter().map(row).collect(), total)
    }
}

#[inline]
fn add<const N: usize>(sums: &mut [u64; N], counts: [u64; N]) {
    sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
}
