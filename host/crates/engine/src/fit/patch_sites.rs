//! The instructions that the kernel may have patched, by address and by switch.
//!
//! A switch is whatever decides a group of sites together: a CPU capability for alternatives, a
//! static key for jump labels, or whether ftrace traces a function.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use hwtrace_plugin_api::Mode;
use hwtrace_program::code::{LoadedImage, Patch};
use hwtrace_program::machine::{Machine, Mapping};

use crate::blocks::Blocks;

/// The function that ftrace makes traced functions call. If it never ran, ftrace was off.
const TRACER: &str = "ftrace_caller";
/// An undefined instruction. A decoder stops before it, and reports a loss.
const UNDEFINED: u32 = 0;

struct SwitchedSite {
    mapping: u32,
    switch: usize,
    patch: Patch,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SwitchState {
    AsInFile,
    Patched,
    Unknown,
}

/// A switch is known here by its index in `states` and `addresses`.
pub(super) struct PatchSites {
    /// Sorted by address. Those at one address are in the order that the kernel applies them.
    sites: Vec<SwitchedSite>,
    states: Vec<SwitchState>,
    addresses: Vec<Vec<u64>>,
    /// Each process maps the vdso at its own address, but `sites` has only one of those mappings.
    /// This gives, by mapping id, the distance from the mapping that `sites` has.
    shifts: BTreeMap<u32, u64>,
}

impl PatchSites {
    /// Whether a mapping's code is read from the kernel's files, and so lacks its patches.
    pub fn applies_to(mapping: &Mapping) -> bool {
        mapping.mode == Mode::KERNEL && !mapping.is_from_kcore()
            || mapping.binary().is_unbooted_vdso()
    }

    /// The sites of each binary that has a block in `blocks`. All of them start out unpatched.
    pub fn of_decoded_code(machine: &Machine, blocks: &Blocks) -> Self {
        let places =
            blocks.iter().filter_map(|it| Some((machine.mapping_of(it.region)?, it.start)));
        let (mut mappings, mut tracer) = (BTreeMap::new(), None);
        for (mapping, address) in places.filter(|(mapping, _)| Self::applies_to(mapping)) {
            mappings.insert(mapping.id, mapping);
            let symbol = mapping.symbol(address).filter(|symbol| symbol.raw_name == TRACER);
            tracer = tracer.or(symbol.map(|symbol| symbol.start));
        }
        let (mut vdsos, mut shifts) = (BTreeMap::new(), BTreeMap::new());
        mappings.retain(|&id, &mut mapping| {
            let first = match mapping.mode {
                Mode::KERNEL => mapping,
                _ => *vdsos.entry(mapping.file()).or_insert(mapping),
            };
            shifts.insert(id, mapping.start.wrapping_sub(first.start));
            first.id == id
        });
        let patches = mappings.values().flat_map(|mapping| {
            patches_of(mapping, tracer).into_iter().flatten().map(|patch| (mapping.id, patch))
        });
        let patches = Vec::from_iter(patches);
        let switches = BTreeSet::from_iter(patches.iter().map(|(_, patch)| patch.switch.clone()));
        let switches = Vec::from_iter(switches);
        let mut addresses = vec![Vec::new(); switches.len()];
        let mut sites = Vec::from_iter(patches.into_iter().map(|(mapping, patch)| {
            let switch = switches.partition_point(|switch| *switch < patch.switch);
            addresses[switch].push(patch.address);
            SwitchedSite { mapping, switch, patch }
        }));
        sites.sort_by_key(|site| site.patch.address);
        Self { sites, states: vec![SwitchState::AsInFile; switches.len()], addresses, shifts }
    }

    /// The indices of the sites at `addresses` of a mapping, for
    /// [`switches_of`](Self::switches_of).
    pub fn sites_in(&self, mapping: Option<&Mapping>, addresses: Range<u64>) -> Range<usize> {
        let shift = mapping.and_then(|mapping| self.shifts.get(&mapping.id));
        let moved = |&by| addresses.start.wrapping_sub(by)..addresses.end.wrapping_sub(by);
        shift.map_or(0..0, |shift| self.sites_at(moved(shift)))
    }

    fn sites_at(&self, addresses: Range<u64>) -> Range<usize> {
        let before = |address| self.sites.partition_point(|site| site.patch.address < address);
        before(addresses.start)..before(addresses.end.max(addresses.start))
    }

    pub fn switches_of(&self, sites: Range<usize>) -> impl Iterator<Item = usize> {
        self.sites[sites].iter().map(|site| site.switch)
    }

    pub fn is_patched(&self, switch: usize) -> bool {
        self.states[switch] == SwitchState::Patched
    }

    pub fn flip(&mut self, machine: &mut Machine, switch: usize) {
        let is_patched = self.is_patched(switch);
        self.set(
            machine,
            switch,
            if is_patched { SwitchState::AsInFile } else { SwitchState::Patched },
        );
    }

    /// Stops decoders at the switch's sites, where they would otherwise invent instructions.
    pub fn mark_unknown(&mut self, machine: &mut Machine, switch: usize) {
        self.set(machine, switch, SwitchState::Unknown);
    }

    fn set(&mut self, machine: &mut Machine, switch: usize, state: SwitchState) {
        self.states[switch] = state;
        for &address in &self.addresses[switch] {
            let sites = &self.sites[self.sites_at(address..address.saturating_add(1))];
            let Some(first) = sites.first() else { continue };
            let word = sites.iter().fold(first.patch.original, |word, site| {
                match self.states[site.switch] {
                    SwitchState::AsInFile => word,
                    SwitchState::Patched => site.patch.patched,
                    SwitchState::Unknown => UNDEFINED,
                }
            });
            machine.patch(first.mapping, address, word);
        }
    }
}

fn patches_of(mapping: &Mapping, tracer: Option<u64>) -> Option<Vec<Patch>> {
    let (image, bias) = (mapping.image().ok()?, mapping.bias()?);
    let loaded = LoadedImage { id: mapping.id, image, bias, code_at: &|at| mapping.code_at(at) };
    let mut patches = loaded.patches();
    patches.extend(tracer.into_iter().flat_map(|tracer| loaded.tracer_calls(tracer)));
    Some(patches)
}
