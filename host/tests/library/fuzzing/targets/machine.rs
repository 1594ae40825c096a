//! Asks a machine about all of its code. A trace would reach only the part that ran, and slowly.

use std::hint::black_box;

use hwtrace_capture::{Change, Map, MapKind, Sideband, Task, TimedChange};
use hwtrace_plugin_api::{Mode, NO_ID};
use hwtrace_program::code::{Bundle, CodePaths, DataAccess, Image, LoadedImage};
use hwtrace_program::machine::{LandingPads, Machine, Mapping};
use hwtrace_tests::Case;

pub const PID: u32 = 7;
/// How much of each mapping, and of each segment of data, is asked about.
const BYTES: u64 = 2048;

pub fn map(mode: Mode, start: u64, path: &str) -> Map {
    let pid = if mode == Mode::KERNEL { NO_ID } else { PID };
    let (task, path, kind) = (Task { pid, tid: pid }, path.into(), MapKind::Code);
    Map { task, mode, start, len: 0x10000, offset: 0, path, build_id: None, inode: None, kind }
}

pub fn sideband(maps: impl IntoIterator<Item = Map>) -> Sideband {
    let timed = |map| TimedChange { time: 0, cpu: 0, change: Change::Map(map) };
    Sideband { changes: maps.into_iter().map(timed).collect(), ..Sideband::default() }
}

pub fn machine(case: &Case, sideband: &Sideband) -> Machine {
    let (symfs, buildid_dir) = (Some(case.symfs()), Some(case.symfs()));
    Machine::new(
        sideband,
        &CodePaths { symfs, buildid_dir, ..CodePaths::default() },
        <_>::default(),
    )
}

/// Returns whether a mapping whose name starts with `name` has a function.
pub fn explore(machine: &Machine, name: &str) -> bool {
    let mut has_function = false;
    for mapping in machine.mappings() {
        let is_wanted = mapping.kind == MapKind::Code && mapping.name.starts_with(name);
        let mut pads = LandingPads::default();
        for address in (0..BYTES).step_by(4).map(|offset| mapping.start.wrapping_add(offset)) {
            has_function |= mapping.symbol(address).is_some() && is_wanted;
            black_box((mapping.distance_to_next_symbol(address), mapping.code_at(address)));
            black_box((mapping.source_row(address), pads.of_call(mapping, address)));
        }
        black_box((mapping.frames(mapping.start), patch_count(mapping)));
        mapping.add_to(&mut Bundle::default());
    }
    has_function
}

fn patch_count(mapping: &Mapping) -> Option<usize> {
    let (image, bias) = (mapping.image().ok()?, mapping.bias()?);
    let loaded = LoadedImage { id: mapping.id, image, bias, code_at: &|at| mapping.code_at(at) };
    Some(loaded.patches().len() + loaded.tracer_calls(mapping.start).len())
}

/// Returns whether any load or store of a mapped program has a named field.
pub fn explore_fields(machine: &Machine) -> bool {
    let images = machine.mappings().filter_map(|mapping| mapping.image().ok());
    images.filter_map(named_fields).sum::<usize>() > 0
}

fn named_fields(image: &Image) -> Option<usize> {
    let (info, mut named) = (image.debug_info()?, 0);
    for symbol in image.symbols().take(40) {
        for address in (symbol.start..symbol.end).step_by(4).take(BYTES as usize / 4) {
            named += usize::from(describe(info.access_by(image, address)).is_some());
        }
        black_box((info.frames(symbol.start), info.has_data_in(image, symbol.start, 64)));
        black_box(info.access_to(image, symbol.start.wrapping_add(8), 8).and_then(describe));
    }
    Some(named)
}

fn describe(access: DataAccess<'_>) -> Option<String> {
    let field = access.field?;
    black_box((field.in_each_record(), field.object.members().last().map(|it| it.declared_type())));
    access.description()
}
