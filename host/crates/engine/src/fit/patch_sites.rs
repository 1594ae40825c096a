//! The patch sites of a machine's kernel, by address and by the switch that decides them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use hwtrace_plugin_api::{Mode, Step};
use hwtrace_program::code::{LoadedImage, Patch};
use hwtrace_program::machine::{Machine, Mapping};

use crate::input::Input;

/// What a traced function calls. If this has not run, ftrace is off.
const TRACER: &str = "ftrace_caller";
/// No program runs this instruction, so a decoder stops before it and reports the loss.
const UNDEFINED: u32 = 0;

struct Site {
    mapping: u32,
    switch: usize,
    patch: Patch,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    AsInFile,
    Patched,
    Unknown,
}

/// PatchSites go by number here.
pub(super) struct PatchSites {
    /// Sorted by address. Those at one address are in the order that the kernel applies them.
    sites: Vec<Site>,
    states: Vec<State>,
    addresses: Vec<Vec<u64>>,
    /// By mapping, how far it lies from the one that stands for its file. Each process has the vdso
    /// at an address of its own.
    shifts: BTreeMap<u32, u64>,
}

impl PatchSites {
    /// Whether a mapping's code is read from the kernel's files, and so lacks its patches.
    pub fn serve(mapping: &Mapping) -> bool {
        mapping.mode == Mode::KERNEL && !mapping.is_from_kcore()
            || mapping.binary().is_unbooted_vdso()
    }

    /// Those of the binaries that `input`'s decodes have reached, all as they are in the files.
    pub fn of_decoded_code(input: &Input<'_>) -> Self {
        let blocks = (0..input.blocks.count()).map(|id| &input.blocks[Step::new(id as u32, false)]);
        let places = blocks.filter_map(|it| Some((input.machine.mapping_of(it.region)?, it.start)));
        let (mut mappings, mut tracer) = (BTreeMap::new(), None);
        for (mapping, address) in places.filter(|(mapping, _)| Self::serve(mapping)) {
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
            Site { mapping, switch, patch }
        }));
        sites.sort_by_key(|site| site.patch.address);
        Self { sites, states: vec![State::AsInFile; switches.len()], addresses, shifts }
    }

    /// The sites at `addresses` of a mapping, for [`of_sites`](Self::of_sites).
    pub fn sites_in(&self, mapping: Option<&Mapping>, addresses: Range<u64>) -> Range<usize> {
        let shift = mapping.and_then(|mapping| self.shifts.get(&mapping.id));
        let moved = |&by| addresses.start.wrapping_sub(by)..addresses.end.wrapping_sub(by);
        shift.map_or(0..0, |shift| self.sites_at(moved(shift)))
    }

    fn sites_at(&self, addresses: Range<u64>) -> Range<usize> {
        let before = |address| self.sites.partition_point(|site| site.patch.address < address);
        before(addresses.start)..before(addresses.end.max(addresses.start))
    }

    pub fn of_sites(&self, sites: Range<usize>) -> impl Iterator<Item = usize> {
        self.sites[sites].iter().map(|site| site.switch)
    }

    pub fn flip(&mut self, machine: &mut Machine, switch: usize) {
        let is_patched = self.states[switch] == State::Patched;
        self.set(machine, switch, if is_patched { State::AsInFile } else { State::Patched });
    }

    /// Stops decoders at the switch's sites, where they would otherwise invent instructions.
    pub fn spoil(&mut self, machine: &mut Machine, switch: usize) {
        self.set(machine, switch, State::Unknown);
    }

    fn set(&mut self, machine: &mut Machine, switch: usize, state: State) {
        self.states[switch] = state;
        for &address in &self.addresses[switch] {
            let sites = &self.sites[self.sites_at(address..address.saturating_add(1))];
            let Some(first) = sites.first() else { continue };
            let word = sites.iter().fold(first.patch.original, |word, site| {
                match self.states[site.switch] {
                    State::AsInFile => word,
                    State::Patched => site.patch.patched,
                    State::Unknown => UNDEFINED,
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
