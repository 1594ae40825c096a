//! Finds what a context has at an address: a mapping, its code, or a variable.

use std::ops::{Range, RangeInclusive};

use hwtrace_capture::MapKind;
use hwtrace_plugin_api::{ContextId, Mode, Region};

use super::address_space::{AddressExtent, AddressSpace, MappedContent};
use super::context::{CandidateSpaces, EpochChoice, VisibleSpaces};
use super::regions::RegionSource;
use super::{Machine, Mapping};
use crate::code::{Symbol, SymbolKind};

impl Machine {
    /// The widest range around `address` that has contiguous code, or that has no code at all.
    pub fn region(&self, context: ContextId, address: u64) -> Region<'_> {
        let view = self.contexts.code(context);
        let (mut extent, source) = self.find(view, address);
        let mut code = RegionSource { mapping: source, ..RegionSource::default() };
        if let Some(mapping) = source.map(|id| self.mapping(id)) {
            (code.segments, code.is_generated) =
                (self.patched.segments(mapping), mapping.is_generated());
            // A decoder passes over all of a region that has no code. One of a single byte makes it
            // report each address that the trace gives, which is worth its time if they have names.
            if mapping.is_anonymous_code() && mapping.symbol(address).is_some() {
                extent.narrow(address..=address);
            }
            if mapping.mode == Mode::KERNEL {
                let addresses;
                (addresses, code.patch) = self.pokes.around(address, view.pokes);
                extent.narrow(addresses);
            }
        }
        self.regions.region(extent, code, address)
    }

    /// As [`region`](Self::region), but all processes that map the same part of a file get the
    /// same id, wherever they map it. The id's mapping and start are those of one of them.
    pub fn shared_region(&self, context: ContextId, address: u64) -> Region<'_> {
        let region = self.region(context, address);
        let mapping =
            self.mapping_of(region.id).filter(|it| it.is_user_file() && !region.code.is_empty());
        let shared = mapping
            .zip(self.context(context))
            .and_then(|(mapping, context)| self.regions.shared_id(context.space, mapping, &region));
        Region { id: shared.unwrap_or(region.id), ..region }
    }

    /// How far above [`start_of`](Self::start_of) a region lies in `context`, with wrapping. It is 0
    /// unless [`shared_region`](Self::shared_region) gave that id in the context's address space.
    pub fn slide(&self, context: ContextId, region: u32) -> u64 {
        self.context(context).and_then(|it| self.regions.slide(it.space, region)).unwrap_or(0)
    }

    /// The first address of a [`Region`], in the mapping that [`mapping_of`](Self::mapping_of) gives.
    pub fn start_of(&self, region: u32) -> Option<u64> {
        self.regions.start_of(region)
    }

    /// The last address of a [`Region`], in the same mapping.
    pub fn last_of(&self, region: u32) -> Option<u64> {
        self.regions.last_of(region)
    }

    /// One context for all those that have the same mapping and the same variable at every address,
    /// such as the threads of a process. What is looked up for it holds for them all.
    pub fn representative_of_memory(&self, context: ContextId) -> ContextId {
        self.contexts.representative_of_memory(context)
    }

    /// The mapping of a code or data address.
    pub fn mapping_at(&self, context: ContextId, address: u64) -> Option<&Mapping> {
        self.extent_at(context, address).0
    }

    /// The same, with some addresses around `address` that are known to have the same answer.
    pub fn extent_at(
        &self,
        context: ContextId,
        address: u64,
    ) -> (Option<&Mapping>, RangeInclusive<u64>) {
        let (found, _) = self.find(self.contexts.memory(context), address);
        (found.mapping.map(|id| self.mapping(id)), found.addresses)
    }

    /// The mapping that the context's own version of its address space has at `address`. Unlike
    /// [`mapping_at`](Self::mapping_at), it does not fall back on earlier and later versions.
    pub fn mapping_exactly_at(&self, context: ContextId, address: u64) -> Option<&Mapping> {
        let mut spaces = self.address_spaces(self.contexts.memory(context));
        let id =
            spaces.find_map(|(space, version)| space.find_exactly(version, address).mapping)?;
        Some(self.mapping(id))
    }

    /// The mapping that a [`Region`] is part of.
    pub fn mapping_of(&self, region: u32) -> Option<&Mapping> {
        Some(self.mapping(self.regions.mapping_of(region)?))
    }

    /// The variable at `address`. Captures seldom have data mappings, and a `.bss` mapping names no
    /// file, so this looks in the binaries whose code is nearest below and above.
    pub fn data_symbol(&self, context: ContextId, address: u64) -> Option<Symbol<'_>> {
        // To ask a JIT's memory for a name would make its perf map seem needed.
        self.binaries_around(context, address)
            .filter(|mapping| mapping.missing_perf_map().is_none())
            .filter_map(|mapping| mapping.symbol(address))
            .find(|symbol| !matches!(symbol.kind, SymbolKind::Label | SymbolKind::Unnamed))
    }

    /// Whether any of a page's `addresses` is in a binary that [`Machine::data_symbol`] would ask.
    pub fn has_variables(&self, context: ContextId, addresses: RangeInclusive<u64>) -> bool {
        self.binaries_around(context, *addresses.start())
            .any(|mapping| mapping.may_name(&addresses))
    }

    /// The binaries that may have a variable at `address`.
    pub fn binaries_around(
        &self,
        context: ContextId,
        address: u64,
    ) -> impl Iterator<Item = &Mapping> {
        self.address_spaces(self.contexts.memory(context))
            .flat_map(move |(address_space, version)| address_space.code_around(version, address))
            .filter_map(|id| Some(self.mapping(id?)))
    }

    /// How many different binaries `context` may have at `address`. It is 0 if its address space is
    /// certain.
    pub fn candidates_at(&self, context: ContextId, address: u64) -> usize {
        let candidates = self.contexts.candidates(self.contexts.code(context));
        candidates.map_or(0, |candidates| self.mappings_among(candidates, address).1.len())
    }

    fn address_spaces(&self, view: VisibleSpaces) -> impl Iterator<Item = (&AddressSpace, u32)> {
        let process = view.process.map(|(id, version)| (self.tasks.address_space(id), version));
        process.into_iter().chain(view.kernel.map(|version| (&self.kernel, version)))
    }

    /// What is at `address`, and the mapping to take its code from.
    fn find(&self, view: VisibleSpaces, address: u64) -> (AddressExtent, Option<u32>) {
        let mut found = AddressExtent { mapping: None, addresses: 0..=u64::MAX };
        if let Some(candidates) = self.contexts.candidates(view) {
            match self.find_among(candidates, address) {
                (extent @ AddressExtent { mapping: None, .. }, _) => found = extent,
                answer => return answer,
            }
        }
        for (address_space, version) in self.address_spaces(view) {
            let AddressExtent { mapping, addresses } = address_space.find(version, address);
            found.narrow(addresses);
            found.mapping = mapping;
            if mapping.is_some() {
                break;
            }
        }
        if found.mapping.is_none() && view.kernel.is_some() {
            self.find_trampoline(address, &mut found);
        }
        let source = found.mapping;
        (found, source)
    }

    /// Narrows `unmapped`, which is around `address`, to KPTI's trampoline or to one side of it.
    fn find_trampoline(&self, address: u64, unmapped: &mut AddressExtent) {
        let above_kernel =
            self.trampoline.map(|id| self.mapping(id)).filter(|it| address >= it.start);
        let Some(Range { start, end }) = above_kernel.and_then(Mapping::trampoline) else { return };
        if address < start {
            unmapped.narrow(0..=start - 1);
        } else if address >= end {
            unmapped.narrow(end..=u64::MAX);
        } else {
            unmapped.narrow(start..=end - 1);
            unmapped.mapping = self.trampoline;
        }
    }

    /// What `candidates` have at `address`, and the mapping to take the code from. The extent is
    /// valid for all of them, even if none has a mapping there.
    fn find_among(
        &self,
        candidates: &CandidateSpaces,
        address: u64,
    ) -> (AddressExtent, Option<u32>) {
        let (extent, mappings) = self.mappings_among(candidates, address);
        let named = |mapping, code| (AddressExtent { mapping, ..extent.clone() }, code);
        match (&mappings[..], candidates.choice) {
            ([], _) => named(None, None),
            (&[only], _) => named(Some(only), Some(only)),
            (all, EpochChoice::Trial(rank)) => {
                let tried = Some(all[rank.min(all.len() - 1)]);
                named(tried, tried)
            }
            (all, EpochChoice::Alike) => named(Some(self.ambiguous().id), Some(all[0])),
            (_, EpochChoice::Undecided) => named(Some(self.ambiguous().id), None),
        }
    }

    /// The different mappings at `address`, the latest first. Data counts only if there is no code.
    fn mappings_among(
        &self,
        candidates: &CandidateSpaces,
        address: u64,
    ) -> (AddressExtent, Vec<u32>) {
        let mut common = AddressExtent { mapping: None, addresses: 0..=u64::MAX };
        let mut found: Vec<&Mapping> = Vec::new();
        for &(process, version) in candidates.versions.iter() {
            let extent = self.tasks.address_space(process).find_exactly(version, address);
            common.narrow(extent.addresses);
            let mapping = extent.mapping.map(|id| self.mapping(id));
            found.extend(mapping.filter(|it| {
                !found.iter().any(|&other| MappedContent::of(other) == MappedContent::of(it))
            }));
        }
        if found.iter().any(|mapping| mapping.kind == MapKind::Code) {
            found.retain(|mapping| mapping.kind == MapKind::Code);
        }
        // A JIT runs a function only once it has logged it.
        if found.iter().any(|mapping| mapping.is_jitted()) {
            found.retain(|mapping| !mapping.is_anonymous_code());
        }
        (common, found.into_iter().map(|mapping| mapping.id).collect())
    }
}
