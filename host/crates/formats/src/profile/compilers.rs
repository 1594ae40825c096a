//! One build's counts, as the text that each compiler's converter reads.

use std::collections::BTreeSet;
use std::io::{self, Write};

use hwtrace_analysis::counts::{BuildCounts, CountTables, OUTSIDE, PairRow, SegmentLayout, summed};
use hwtrace_analysis::source_profile::{ProfileNode, SourceProfile};
use hwtrace_capture::text::printable;
use hwtrace_program::isa::a64;

use super::clang;
use crate::encode::Encode;

/// What the addresses in an AutoFDO profile count from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AutofdoBase {
    /// The start of the file, as in simpleperf and current AutoFDO.
    #[default]
    File,
    /// The first segment's address, as in AutoFDO 0.19; it differs for what lld links.
    Segment,
}

/// For `create_llvm_prof --profiler=text`.
pub(super) fn autofdo(
    build: &BuildCounts,
    base: AutofdoBase,
    out: &mut dyn Write,
) -> io::Result<()> {
    let place = |address: u64| match base {
        // 0 stands for another binary, except in the kernel and modules, which have code at 0.
        _ if address == OUTSIDE => (!build.is_in_kernel()).then_some(0),
        AutofdoBase::File => build.layout.file_offset(address),
        AutofdoBase::Segment => address.checked_sub(build.layout.first_address),
    };
    let CountTables { jumps, calls, returns, .. } = &build.tables;
    // AutoFDO has no use for the target of a return, and simpleperf leaves it out. Sampled returns
    // keep theirs, since they may really be tail calls.
    let returns = (returns.rows())
        .map(|((from, to), count)| ((from, if build.sampled { to } else { OUTSIDE }), count));
    let outgoing =
        jumps.rows().chain(calls.rows()).chain(returns).filter(|((from, _), _)| *from != OUTSIDE);
    section(build.tables.ranges.rows(), "-", place, out)?;
    writeln!(out, "0")?;
    section(outgoing, "->", place, out)?;
    if let Some(id) = build.identity.build_id() {
        writeln!(out, "// build_id: 0x{:0<40}", id.to_string())?;
    }
    let path = build.paths.first().map(|path| path.to_string_lossy()).unwrap_or_default();
    writeln!(out, "// {}\n", printable(&path))
}

/// A note for the user, if AutoFDO 0.19 would misread this build's addresses from `base`.
pub(super) fn autofdo_misfit(build: &BuildCounts, base: AutofdoBase) -> Option<String> {
    let SegmentLayout { first_address, code } = &build.layout;
    let differs =
        code.iter().any(|&(address, offset)| address.wrapping_sub(offset) != *first_address);
    (differs && base == AutofdoBase::File && !build.is_in_kernel()).then(|| {
        format!(
            "AutoFDO 0.19, which Debian ships, needs --autofdo-base segment for {}, whose code is \
             not laid out as in its file; later versions take this profile as it is",
            build.name()
        )
    })
}

/// For `llvm-profgen --unsymbolized-profile`.
pub(super) fn llvm(build: &BuildCounts, out: &mut dyn Write) -> io::Result<()> {
    let taken = build.tables.taken().filter(|((_, to), _)| *to != OUTSIDE);
    llvm_counters(build, build.tables.ranges.rows(), taken, out)
}

/// As [`llvm`], once for each context. The only branches are calls, since it uses no others.
pub(super) fn llvm_contexts(
    build: &BuildCounts,
    profile: &SourceProfile,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut write = |context: &str, ProfileNode { ranges, calls, .. }: &ProfileNode| {
        if ranges.is_empty() && calls.is_empty() {
            return Ok(());
        }
        writeln!(out, "[{context}]")?;
        llvm_counters(build, ranges.iter().copied(), calls.iter().copied(), out)
    };
    write("", profile.root())?;
    clang::for_each_context(profile, write)
}

fn llvm_counters(
    build: &BuildCounts,
    ranges: impl Iterator<Item = PairRow>,
    branches: impl Iterator<Item = PairRow>,
    out: &mut dyn Write,
) -> io::Result<()> {
    /// llvm-profgen's address for all code in other binaries.
    const EXTERNAL: u64 = 1;
    /// It assumes this page size, whatever the machine's.
    const PAGE: u64 = 4096;
    let base = build.layout.code.first().map_or(0, |(address, _)| address & !(PAGE - 1));
    let place =
        |address| Some(if address == OUTSIDE { EXTERNAL } else { address }.wrapping_sub(base));
    section(ranges, "-", place, out)?;
    section(branches, "->", place, out)
}

/// The number of rows, and then each as two addresses and a count.
fn section(
    rows: impl Iterator<Item = PairRow>,
    separator: &str,
    place: impl Fn(u64) -> Option<u64>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let placed = summed(rows.filter_map(|((from, to), n)| Some(((place(from)?, place(to)?), n))));
    writeln!(out, "{}", placed.len())?;
    write_rows(&placed, ["", separator, ":"], out, |_, _| {})
}

/// Writes a line for each row: its three numbers, each after its label, and what `more` adds.
fn write_rows(
    rows: &[PairRow],
    labels: [&str; 3],
    out: &mut dyn Write,
    more: impl Fn(&mut Vec<u8>, usize),
) -> io::Result<()> {
    let mut line = Vec::new();
    rows.iter().enumerate().try_for_each(|(index, &((first, second), count))| {
        line.clear();
        line.text(labels[0]);
        line.hex(first);
        line.text(labels[1]);
        line.hex(second);
        line.text(labels[2]);
        line.decimal(count);
        more(&mut line, index);
        line.push(b'\n');
        out.write_all(&line)
    })
}

/// For `perf2bolt --pa`. BOLT counts edges, so it also needs the fall-through from each range into
/// the next.
pub(super) fn bolt(build: &BuildCounts, out: &mut dyn Write) -> io::Result<()> {
    let tables = &build.tables;
    let calls: BTreeSet<_> = tables.calls.rows().map(|((from, _), _)| from).collect();
    let mut branches: Vec<_> = tables.jumps.rows().chain(tables.calls.rows()).collect();
    let mut straight: Vec<_> = tables.ranges.rows().chain(tables.untaken.rows()).collect();
    for ((from, to), count) in tables.returns.rows() {
        // A64 is the only Arm code that BOLT rewrites.
        match to.checked_sub(a64::INSTRUCTION_SIZE).filter(|call| calls.contains(call)) {
            Some(call) => straight.push(((call, to), count)),
            // Sampled records may flag an indirect jump as a return. BOLT tells them apart by the
            // code.
            None => branches.push(((from, to), count)),
        }
    }
    let place = |address| if address == OUTSIDE { 0 } else { address };
    let branches = summed(branches);
    let placed =
        Vec::from_iter(branches.iter().map(|&((from, to), n)| ((place(from), place(to)), n)));
    write_rows(&placed, ["B ", " ", " "], out, |line, index| {
        line.push(b' ');
        line.decimal(tables.mispredicted.get(branches[index].0));
    })?;
    write_rows(&summed(straight), ["F ", " ", " "], out, |_, _| {})
}
