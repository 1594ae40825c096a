//! Finds each process's jitdump file, and dates its functions on the sideband's clock.
//!
//! A JIT compiler maps the first page of that file as code, so that the capture has its path.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use hwtrace_capture::{Map, MapKind, Sideband};
use hwtrace_plugin_api::NO_TIME;
use rustc_hash::{FxHashMap, FxHashSet};

use super::resolver::BinaryResolver;
use crate::code::{JitDump, is_absent};

/// A header's time is on another clock if it is further than this from the map of its file.
const MAX_CLOCK_DISTANCE: u64 = 1_000_000_000_000;

/// One function of a dump, as it enters a process.
pub(super) struct JitLoad<'a> {
    pub time: u64,
    /// The map of the dump.
    pub marker: &'a Map,
    pub dump: Arc<JitDump>,
    pub function: usize,
    /// Whether it shares addresses with another function, and nothing tells when each was there.
    pub is_ambiguous: bool,
}

#[derive(Default)]
pub(super) struct JitLoads<'a> {
    /// In order of time.
    pub loads: Vec<JitLoad<'a>>,
    /// What the user should know about the files.
    pub notes: Vec<String>,
    pub searched: Vec<PathBuf>,
}

impl<'a> JitLoads<'a> {
    pub fn find(resolver: &BinaryResolver<'a>) -> Self {
        let (sideband, mut found) = (resolver.sideband, Self::default());
        let code = || sideband.maps().filter(|(_, map)| map.kind == MapKind::Code);
        let markers = Vec::from_iter(code().filter(|(_, map)| is_named(map, "jit-", ".dump")));
        let mut maps_of =
            FxHashMap::from_iter(markers.iter().map(|it| (it.1.task.pid, Vec::new())));
        for (time, map) in code().take_while(|_| !markers.is_empty()) {
            maps_of.entry(map.task.pid).and_modify(|maps| maps.push((time, map)));
        }
        let (mut dumps, mut seen) = (FxHashMap::default(), FxHashSet::default());
        for (mapped, marker) in markers {
            let maps = &maps_of[&marker.task.pid];
            // `perf inject --jit` has already made a file and a map of each function.
            let is_injected = maps.iter().any(|(_, map)| is_named(map, "jitted-", ".so"));
            if !is_injected
                && seen.insert((marker.task.pid, &marker.path))
                && let Some(dump) =
                    dumps.entry(&marker.path).or_insert_with(|| found.open(resolver, marker))
            {
                found.add(sideband, (mapped, marker), dump, maps);
            }
        }
        found.loads.sort_by_key(|load| load.time);
        found
    }

    fn open(&mut self, resolver: &BinaryResolver<'_>, marker: &Map) -> Option<Arc<JitDump>> {
        let mut places = resolver.paths.places_of_log(&marker.path, resolver.sideband);
        let mut opened = places.iter().map(|path| (path, JitDump::open(&resolver.paths, path)));
        let opened = opened.find(|(_, dump)| !dump.as_ref().is_err_and(is_absent));
        let recorded = marker.path.display();
        let (dump, note) = match opened {
            _ if resolver.inodes.distinguishing(marker).is_some() => {
                let fault =
                    "is not read, since several files had that path; record one JIT at a time";
                (None, Some(format!("{recorded} {fault}")))
            }
            None => {
                let fix = "put it beside the capture, or under --symfs";
                (None, Some(format!("{recorded} has a JIT's code, and was not found; {fix}")))
            }
            Some((path, Err(cause))) => (None, Some(format!("cannot use {path:?}: {cause}"))),
            Some((path, Ok(dump))) => {
                let note = |at| {
                    format!("{path:?} is cut short or damaged at {at:#x}, and is read up to there")
                };
                let note = dump.damage.map(note);
                (Some(Arc::new(dump)), note)
            }
        };
        self.notes.extend(note);
        self.searched.append(&mut places);
        dump
    }

    /// `maps` are those of the process's code.
    fn add(
        &mut self,
        sideband: &Sideband,
        (mapped, marker): (u64, &'a Map),
        dump: &Arc<JitDump>,
        maps: &[(u64, &Map)],
    ) {
        let times = dump.functions.iter().map(|function| function.time);
        let times: Option<Vec<u64>> = match () {
            _ if sideband.is_untimed => None,
            _ if dump.counts_ticks => times.map(|it| sideband.clock.to_perf_time(it)).collect(),
            _ if sideband.is_monotonic || mapped == NO_TIME => Some(times.collect()),
            _ => {
                let lead = lead_of_perfs_clock(dump, mapped, maps);
                Some(times.map(|time| time.saturating_add_signed(lead)).collect())
            }
        };
        let shares_addresses = LazyCell::new(|| sharing_addresses(dump));
        let is_guess = mapped == NO_TIME && !sideband.is_monotonic && !dump.counts_ticks;
        if is_guess && times.is_some() && shares_addresses.contains(&true) {
            self.notes.push(format!(
                "{} reuses addresses, and began before the recording, so its clock is taken to be \
                 perf's; to be exact, let perf start the program",
                marker.path.display()
            ));
        }
        self.loads.extend((0..dump.functions.len()).map(|function| JitLoad {
            time: times.as_ref().map_or(mapped, |times| times[function].max(mapped)),
            marker,
            dump: dump.clone(),
            function,
            is_ambiguous: times.is_none() && shares_addresses[function],
        }));
    }
}

/// Whether the file's name is `prefix`, a process ID and `suffix`, with anything before the suffix.
fn is_named(map: &Map, prefix: &str, suffix: &str) -> bool {
    let path = map.path.as_os_str().as_bytes().strip_suffix(suffix.as_bytes());
    let name = path.and_then(|path| path.rsplit(|&byte| byte == b'/').next());
    let rest = name.and_then(|name| name.strip_prefix(prefix.as_bytes()));
    rest.and_then(<[u8]>::first).is_some_and(u8::is_ascii_digit)
}

/// How far perf's clock is ahead of the dump's `CLOCK_MONOTONIC`, which perf refuses to use with
/// CoreSight.
///
/// A function is logged after the dump is `mapped`, and after its own memory is. Each gives a least
/// lead, and the greatest of those is close. It errs by dating functions early, which is the safe
/// side: new code can run at once, but the code that it replaces died a while before.
fn lead_of_perfs_clock(dump: &JitDump, mapped: u64, maps: &[(u64, &Map)]) -> i64 {
    let lead = |perf: u64, logged: u64| perf.wrapping_sub(logged).cast_signed();
    let firsts = dump.functions.iter().rev().map(|it| (it.addresses.start, it.time));
    let mut firsts = BTreeMap::from_iter(firsts);
    let created = Some(dump.created).filter(|time| time.abs_diff(mapped) < MAX_CLOCK_DISTANCE);
    let began = firsts.values().copied().chain(created).min().unwrap_or(mapped);
    // Memory is mapped again whenever its protection changes, so only the first map counts.
    let leads = maps.iter().filter_map(|&(time, map)| {
        let inside = firsts.extract_if(map.start..map.end(), |_, _| true);
        Some(lead(time, inside.map(|(_, logged)| logged).min()?))
    });
    leads.fold(lead(mapped, began), i64::max)
}

/// For each function, whether another that differs from it has had any of its addresses.
fn sharing_addresses(dump: &JitDump) -> Vec<bool> {
    let addresses = |index: usize| &dump.functions[index].addresses;
    let mut order =
        Vec::from_iter((0..dump.functions.len()).filter(|&it| !addresses(it).is_empty()));
    order.sort_by_key(|&index| addresses(index).start);
    let (mut shares, mut first, mut end) = (vec![false; dump.functions.len()], 0, 0);
    // A run of overlapping functions ends at one that starts past all of them.
    for next in 0..=order.len() {
        let later = order.get(next).map(|&index| addresses(index));
        if later.is_none_or(|later| later.start >= end) {
            let run = &order[std::mem::replace(&mut first, next)..next];
            let content = |index| (dump.symbol(index), dump.code(index));
            let differs = run.windows(2).any(|pair| content(pair[0]) != content(pair[1]));
            run.iter().for_each(|&index| shares[index] = differs);
        }
        end = later.map_or(end, |later| later.end.max(end));
    }
    shares
}
