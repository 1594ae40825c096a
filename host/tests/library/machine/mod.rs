//! The traced machine and its code, through the library's public interface.

mod finding;
mod jit;
mod kernel;
mod load_addresses;
mod spaces;
mod symbols;
mod threads;

use std::path::Path;
use std::sync::Arc;

use hwtrace_capture::{Change, Map, MapKind, Sideband, Task, TimedChange};
use hwtrace_plugin_api::{ContextId, Mode, NO_ID, Whereabouts};
use hwtrace_program::code::CodePaths;
use hwtrace_program::machine::Machine;
use hwtrace_tests::{Case, tool};

/// The pid that most tests trace.
const PID: u32 = 7;

fn task(pid: u32) -> Task {
    Task { pid, tid: pid }
}

fn map(pid: u32, start: u64, len: u64, path: impl AsRef<Path>) -> Map {
    Map { task: task(pid), mode: Mode::USER, ..Map::new(path.as_ref(), start, len) }
}

fn comm(task: Task, name: &str, exec: bool) -> Change {
    Change::Comm { task, name: name.into(), exec }
}

fn fork(task: Task, parent: Task) -> Change {
    Change::Fork { task, parent, inherits_maps: true }
}

/// Changes with their times, all on CPU 0.
fn sideband(changes: impl IntoIterator<Item = (u64, Change)>) -> Sideband {
    let timed = |(time, change)| TimedChange { time, cpu: 0, change };
    Sideband { changes: changes.into_iter().map(timed).collect(), ..Sideband::default() }
}

/// A machine with no code.
fn bare_machine(changes: impl IntoIterator<Item = (u64, Change)>) -> Machine {
    machine(&sideband(changes), &paths(&Case::new()))
}

fn machine(sideband: &Sideband, paths: &CodePaths) -> Machine {
    Machine::new(sideband, paths, Arc::default())
}

/// The symfs of `case`, and its own build-ID cache.
fn paths(case: &Case) -> CodePaths {
    let buildid_dir = Some(case.path("cache"));
    CodePaths { symfs: Some(case.symfs()), buildid_dir, ..CodePaths::default() }
}

fn at(tid: u32, time: u64, mode: Mode) -> Whereabouts {
    Whereabouts { time, cpu: NO_ID, tid, mode }
}

fn user(machine: &Machine, tid: u32, time: u64) -> ContextId {
    machine.locate(&at(tid, time, Mode::USER)).context
}

fn dso(machine: &Machine, context: ContextId, address: u64) -> Option<&str> {
    machine.mapping_at(context, address).map(|mapping| &*mapping.name)
}

fn symbol(machine: &Machine, context: ContextId, address: u64) -> Option<&str> {
    Some(machine.mapping_at(context, address)?.symbol(address)?.name)
}

/// Runs a build tool in `case`.
fn build(case: &Case, program: &str, args: &str) {
    std::fs::create_dir_all(case.symfs()).unwrap();
    let run = case.run_tool(tool(program), args);
    assert_eq!(run.code, Some(0), "{program} {args}: {}", run.stderr);
}
