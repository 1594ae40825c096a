//! The tables of contended lines and of their offsets, and each line's verdict.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use hwtrace_engine::{DerivedColumn, UNKNOWN, Value, mapping_name};
use hwtrace_plugin_api::NO_ID;
use hwtrace_program::machine::Machine;

use super::access::{AccessCounts, CacheLine};
use super::accessors::{AccessStats, Accessor, AccessorSearch};
use super::verdict::{Sharing, Writers};
use crate::{Section, Summary};

const COUNTS: [&str; 7] =
    ["hits", "peer_hits", "modified_hits", "remote_hits", "records", "loads", "stores"];
const ACCESSOR_MEASURES: [&str; 5] = ["mean_latency", "threads", "readers", "writers", "cpus"];
const CODE_KEYS: [DerivedColumn; 3] =
    [DerivedColumn::DSO, DerivedColumn::SYMBOL, DerivedColumn::SRCLINE];

fn count_values(counts: AccessCounts) -> [Value; 7] {
    let AccessCounts { hits, peer, modified, remote, records, loads, stores } = counts;
    [hits, peer, modified, remote, records, loads, stores].map(Value::from)
}

fn hits(accessors: &[Accessor<'_>]) -> u64 {
    accessors.iter().map(|accessor| accessor.stats.counts.hits).sum()
}

pub fn summary(
    machine: &Machine,
    counts: AccessCounts,
    search: AccessorSearch<'_>,
    limit: usize,
) -> Summary {
    let accessor = |(site, stats)| Accessor::new(machine, site, stats);
    let mut accessors: Vec<_> = search.sites.into_iter().map(accessor).collect();
    accessors.sort_unstable_by_key(|accessor| (accessor.site.line, accessor.site.offset));
    let lines = accessors.chunk_by(|a, b| a.site.line == b.site.line);
    let mut lines: Vec<_> = lines.filter(|line| hits(line) > 0).collect();
    lines.sort_by_cached_key(|line| Reverse(hits(line)));
    let verdicts: Vec<_> = {
        let writers = Writers::new(&search.lines, &accessors);
        lines.iter().map(|line| writers.judge(line)).collect()
    };
    let judged = || lines.iter().copied().zip(verdicts.iter().copied());

    let section = |title: &str, keys: &[&str], own: &[&str]| Section {
        title: title.to_owned(),
        keys: keys.iter().map(|&key| key.to_owned()).collect(),
        measures: COUNTS
            .iter()
            .chain(&ACCESSOR_MEASURES)
            .chain(own)
            .map(|&name| name.to_owned())
            .collect(),
        ..Section::default()
    };
    let shown = |names: &str| names.split(' ').map(String::from).collect();
    let line_table = Section {
        rows: judged().map(|(line, verdict)| line_row(machine, line, verdict)).collect(),
        primary: true,
        shown: shown(
            "hits peer_hits modified_hits remote_hits loads stores mean_latency threads verdict",
        ),
        limit: Some(limit),
        ..section(
            "Contended lines",
            &["cacheline", "pid", "data_symbol"],
            &["true_hits", "false_hits", "verdict"],
        )
    };
    let offsets: Vec<_> = lines.iter().map(|line| offset_rows(machine, line)).collect();
    let offset_table = Section {
        shown: shown("hits loads stores mean_latency readers writers cpus"),
        limit: Some(offsets.iter().take(limit).map(Vec::len).sum()),
        rows: offsets.into_iter().flatten().collect(),
        ..section(
            "Their offsets",
            &["cacheline", "pid", "offset", "data_symbol", "dso", "symbol", "srcline"],
            &[],
        )
    };

    let mut totals: Vec<_> =
        COUNTS.map(String::from).into_iter().zip(count_values(counts)).collect();
    totals.push(("lines".to_owned(), (lines.len() as u64).into()));
    let no_hits = "No sampled load was served by another CPU's cache.";
    let no_sizes = "Some accesses have no known size, because their binary is missing or their \
                    instruction does not give one. Each of those counts as its first byte.";
    // A larger size could only turn false sharing into true.
    let is_in_doubt = |(line, verdict): (&[Accessor<'_>], Sharing)| {
        line.iter().any(|accessor| accessor.size.is_none()) && verdict.false_hits > 0
    };
    let notes = [(counts.hits == 0, no_hits), (judged().any(is_in_doubt), no_sizes)];
    let notes = notes.iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_string());
    Summary { totals, sections: vec![line_table, offset_table], notes: notes.collect() }
}

fn line_keys(CacheLine { pid, address }: CacheLine) -> [Value; 2] {
    [Value::Hex(address), if pid == NO_ID { Value::Absent } else { u64::from(pid).into() }]
}

/// The variable at the lowest offset that `accessors` touch. Processes that share a line may each
/// have their own name for it, or none, so a symbol comes before a mapping's name.
fn variable<'p>(machine: &Machine, accessors: impl Iterator<Item = &'p Accessor<'p>>) -> Value {
    let mut accessors = accessors.map(|accessor| accessor.site).peekable();
    let lowest = accessors.peek().map(|site| site.offset);
    let names = accessors.take_while(|site| Some(site.offset) == lowest).map(|site| {
        let address = site.own_line.address + site.offset;
        let symbol = machine.data_symbol(site.context, address);
        let name =
            symbol.map_or_else(|| mapping_name(machine, site.context, address), |it| it.name);
        (symbol.is_none(), name == UNKNOWN, site.own_line, name)
    });
    names.min().map_or(Value::Absent, |(.., name)| name.into())
}

fn line_row(machine: &Machine, line: &[Accessor<'_>], verdict: Sharing) -> Vec<Value> {
    let keys = line_keys(line[0].site.line).into_iter().chain([variable(machine, line.iter())]);
    let verdict = [verdict.true_hits.into(), verdict.false_hits.into(), verdict.name().into()];
    keys.chain(measures(line.iter())).chain(verdict).collect()
}

/// One row for each offset and source line.
fn offset_rows(machine: &Machine, line: &[Accessor<'_>]) -> Vec<Vec<Value>> {
    let mut sites: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for accessor in line {
        let code = CODE_KEYS.map(|key| key.value(accessor.place));
        sites.entry((accessor.site.offset, code)).or_default().push(accessor);
    }
    let row = |((offset, code), accessors): ((u64, [Value; 3]), Vec<&Accessor<'_>>)| {
        let data = [Value::Hex(offset), variable(machine, accessors.iter().copied())];
        let keys = line_keys(line[0].site.line).into_iter().chain(data).chain(code);
        keys.chain(measures(accessors.into_iter())).collect()
    };
    sites.into_iter().map(row).collect()
}

/// The values of [`COUNTS`] and [`ACCESSOR_MEASURES`].
fn measures<'p>(accessors: impl Iterator<Item = &'p Accessor<'p>>) -> impl Iterator<Item = Value> {
    let mut whole = AccessStats::default();
    let [mut readers, mut writers, mut cpus] = [const { BTreeSet::new() }; 3];
    for Accessor { stats, place, .. } in accessors {
        whole.add(*stats);
        readers.extend((stats.counts.loads > 0).then_some(place.context.tid));
        writers.extend(stats.writes.then_some(place.context.tid));
        cpus.insert(place.context.cpu);
    }
    let mean_latency = match whole.counts.hits {
        0 => Value::Absent,
        hits => Value::real(whole.latency as f64 / hits as f64),
    };
    let threads = readers.union(&writers).filter(|&&tid| tid != NO_ID).count() as u64;
    let accessors =
        [mean_latency, threads.into(), id_list(readers), id_list(writers), id_list(cpus)];
    count_values(whole.counts).into_iter().chain(accessors)
}

/// Such as `0,4-7`.
fn id_list(ids: BTreeSet<u32>) -> Value {
    let ids: Vec<_> = ids.into_iter().filter(|&id| id != NO_ID).collect();
    let run = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let runs: Vec<_> = ids.chunk_by(|a, b| a + 1 == *b).map(run).collect();
    if runs.is_empty() { Value::Absent } else { runs.join(",").as_str().into() }
}
