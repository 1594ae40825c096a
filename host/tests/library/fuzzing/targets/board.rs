//! Seeds from the emulated board, which runs a real kernel and a real perf. There are none unless
//! `HWTRACE_BOARD` is set.

use std::path::PathBuf;
use std::{env, fs};

use hwtrace_tests::perf::aux_bytes;
use hwtrace_tests::{Case, args, board, tool};

/// A longer seed is slow, and most mutations of it change nothing that matters.
const TRACE_BYTES: usize = 2048;
const LINES: usize = 40;

fn paths(names: &[&str]) -> Vec<PathBuf> {
    let is_set = env::var_os("HWTRACE_BOARD").is_some_and(|folder| !folder.is_empty());
    names.iter().filter(|_| is_set).map(|name| board().join(name)).collect()
}

pub fn files(names: &[&str]) -> Vec<Vec<u8>> {
    paths(names).iter().map(|path| fs::read(path).expect("the board saved it")).collect()
}

/// The smallest captures, and the starts of a pipe and of a compressed file.
pub fn captures() -> Vec<Vec<u8>> {
    let mut captures = files(&[
        "ete-vhe/start-stop.data",
        "ete-vhe/pipe.data",
        "ete-vhe/zstd.data",
        "ete-6.12-el1/snapshot.data",
        "spe-vhe/spe-c2c.data",
        "ptt/ptt-pipe.data",
    ]);
    captures.iter_mut().for_each(|capture| capture.truncate(26 << 10));
    captures
}

/// The start of the trace in each of these captures.
pub fn traces(names: &[&str]) -> Vec<Vec<u8>> {
    let start = |capture: &Vec<u8>| aux_bytes(capture).into_iter().take(TRACE_BYTES).collect();
    files(names).iter().map(start).collect()
}

/// Both ends of a kallsyms, a zero byte, and its list of modules.
pub fn kernel_lists() -> Vec<Vec<u8>> {
    let join = |folder: &PathBuf| {
        let read = |name| fs::read_to_string(folder.join(name)).expect("perf saved it");
        let kallsyms = read("kallsyms");
        let lines = Vec::from_iter(kallsyms.split_inclusive('\n'));
        let ends = [&lines[..LINES], &lines[lines.len() - LINES..]].concat().concat();
        format!("{ends}\0{}", read("modules")).into()
    };
    paths(&["ete-vhe/user-kernel.data/kcore_dir"]).iter().map(join).collect()
}

/// One small module from each of two releases, decompressed.
pub fn modules() -> Vec<Vec<u8>> {
    let unpack = |folder: &PathBuf| {
        let release = folder.read_dir().into_iter().flatten().flatten().next();
        let release = release.expect("the boot has one release").path();
        let module = release.join("kernel/net/9p/9pnet_virtio.ko.xz");
        Case::new().run_tool(tool("xz"), args!["-dc", module]).success().stdout_bytes
    };
    let folders = ["ete-vhe/symfs/usr/lib/modules", "spe-6.12-el1/symfs/usr/lib/modules"];
    paths(&folders).iter().map(unpack).collect()
}

/// For each of some boots, a folder that has its `sys`.
pub fn sysfs() -> Vec<Case> {
    let unpack = |tar: &PathBuf| {
        let case = Case::new();
        case.run_tool(tool("tar"), args!["-xf", tar]).success();
        case
    };
    paths(&["ete-vhe/sysfs.tar", "etm4-etr/sysfs.tar", "ptt/sysfs.tar"])
        .iter()
        .map(unpack)
        .collect()
}
