//! Recognises text that a program has moved onto huge pages, as Node.js, MySQL and libhugetlbfs do.
//!
//! The program copies its code to anonymous memory at the same addresses, so the capture no longer
//! names the file. The maps here only suggest a move, since a JIT can be given the addresses of a
//! library that was unloaded. The trace then has to bear it out, as for a file with no build ID.

use std::ops::Range;

use hwtrace_capture::{Change, Map, MapKind, Sideband};
use rustc_hash::FxHashMap;

use super::map_names::role;
use crate::code::BinaryRole;

/// The smallest huge page of arm64 with pages of 4 KiB, and a factor of those with larger pages.
const HUGE_PAGE: u64 = 2 << 20;

pub(super) struct MovedText<'a> {
    /// A map of the file's code, which the moved text is part of or continues.
    pub file: &'a Map,
    pub addresses: Range<u64>,
}

/// The moves, by the index of the change that maps the anonymous memory.
pub(super) fn moved_text(sideband: &Sideband) -> FxHashMap<usize, MovedText<'_>> {
    let mut programs = FxHashMap::<u32, Vec<(usize, &Map)>>::default();
    for (_, map) in sideband.maps().filter(|(_, map)| is_huge_code(map)) {
        programs.entry(map.task.pid).or_default();
    }
    let mut moves = FxHashMap::default();
    if programs.is_empty() {
        return moves;
    }
    for (index, timed) in sideband.changes.iter().enumerate() {
        match &timed.change {
            Change::Map(map) if map.kind == MapKind::Code => {
                programs.entry(map.task.pid).and_modify(|maps| maps.push((index, map)));
            }
            Change::Comm { task, exec: true, .. } | Change::Exit { task }
                if task.pid == task.tid =>
            {
                let ended = programs.get_mut(&task.pid).map(std::mem::take);
                moves.extend(moves_among(&ended.unwrap_or_default()));
            }
            _ => {}
        }
    }
    programs.values().for_each(|maps| moves.extend(moves_among(maps)));
    moves
}

fn is_huge_code(map: &Map) -> bool {
    map.kind == MapKind::Code
        && (map.start | map.len).is_multiple_of(HUGE_PAGE)
        && role(map) == BinaryRole::Anonymous
}

/// `maps` are those of one program's code, in order.
fn moves_among<'a>(maps: &[(usize, &'a Map)]) -> Vec<(usize, MovedText<'a>)> {
    let files = Vec::from_iter(maps.iter().filter(|(_, map)| role(map) == BinaryRole::Program));
    let moved = |&(index, huge): &(usize, &Map)| {
        let replaced = files.iter().rev().find_map(|&&(mapped, file)| {
            let addresses = file.start.max(huge.start)..file.end().min(huge.end());
            (mapped < index && !addresses.is_empty()).then_some(MovedText { file, addresses })
        });
        // If the move came before the recording, the file keeps only the ends of its text, which
        // fill no huge page.
        let adjoins = |file: &&Map| {
            file.end() == huge.start || file.start == huge.end() && file.offset >= huge.len
        };
        let adjoining = || files.iter().map(|it| it.1).find(adjoins);
        let continued = |file| MovedText { file, addresses: huge.start..huge.end() };
        Some((index, replaced.or_else(|| adjoining().map(continued))?))
    };
    maps.iter().filter(|(_, map)| is_huge_code(map)).filter_map(moved).collect()
}
