//! The tables of contended lines and of their offsets, and each line's verdict.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use hwtrace_engine::{DerivedColumn, UNKNOWN, Value, mapping_name};
use hwtrace_plugin_api::NO_ID;
use hwtrace_program::machine::Machine;

use super::access::{Counts, Line};
use super::users::{Census, Party, Usage};
use super::verdict::{Verdict, Writers};
use crate::{Section, Summary};

const COUNTS: [&str; 7] =
    ["hits", "peer_hits", "modified_hits", "remote_hits", "records", "loads", "stores"];
const PARTIES: [&str; 5] = ["mean_latency", "threads", "readers", "writers", "cpus"];
const CODE_KEYS: [DerivedColumn; 3] =
    [DerivedColumn::DSO, DerivedColumn::SYMBOL, DerivedColumn::SRCLINE];

fn count_values(counts: Counts) -> [Value; 7] {
    let Counts { hits, peer, modified, remote, records, loads, stores } = counts;
    [hits, peer, modified, remote, records, loads, stores].map(Value::from)
}

fn hits(parties: &[Party<'_>]) -> u64 {
    parties.iter().map(|party| party.usage.counts.hits).sum()
}

pub fn summary(machine: &Machine, counts: Counts, census: Census<'_>, limit: usize) -> Summary {
    let party = |(user, usage)| Party::new(machine, user, usage);
    let mut parties: Vec<_> = census.users.into_iter().map(party).collect();
    parties.sort_unstable_by_key(|party| (party.user.line, party.user.offset));
    let lines = parties.chunk_by(|a, b| a.user.line == b.user.line);
    let mut lines: Vec<_> = lines.filter(|line| hits(line) > 0).collect();
    lines.sort_by_cached_key(|line| Reverse(hits(line)));
    let verdicts: Vec<_> = {
        let writers = Writers::new(&census.lines, &parties);
        lines.iter().map(|line| writers.judge(line)).collect()
    };
    let judged = || lines.iter().copied().zip(verdicts.iter().copied());

    let section = |title: &str, keys: &[&str], own: &[&str]| Section {
        title: title.to_owned(),
        keys: keys.iter().map(|&key| key.to_owned()).collect(),
        measures: COUNTS.iter().chain(&PARTIES).chain(own).map(|&name| name.to_owned()).collect(),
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
    let is_in_doubt = |(line, verdict): (&[Party<'_>], Verdict)| {
        line.iter().any(|party| party.size.is_none()) && verdict.false_hits > 0
    };
    let notes = [(counts.hits == 0, no_hits), (judged().any(is_in_doubt), no_sizes)];
    let notes = notes.iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_string());
    Summary { totals, sections: vec![line_table, offset_table], notes: notes.collect() }
}

fn line_keys(Line { pid, address }: Line) -> [Value; 2] {
    [Value::Hex(address), if pid == NO_ID { Value::Absent } else { u64::from(pid).into() }]
}

/// The variable at the lowest offset that `parties` touch. Processes that share a line may each
/// have their own name for it, or none, so a symbol comes before a mapping's name.
fn variable<'p>(machine: &Machine, parties: impl Iterator<Item = &'p Party<'p>>) -> Value {
    let mut parties = parties.map(|party| party.user).peekable();
    let lowest = parties.peek().map(|user| user.offset);
    let names = parties.take_while(|user| Some(user.offset) == lowest).map(|user| {
        let address = user.own_line.address + user.offset;
        let symbol = machine.data_symbol(user.context, address);
        let name =
            symbol.map_or_else(|| mapping_name(machine, user.context, address), |it| it.name);
        (symbol.is_none(), name == UNKNOWN, user.own_line, name)
    });
    names.min().map_or(Value::Absent, |(.., name)| name.into())
}

fn line_row(machine: &Machine, line: &[Party<'_>], verdict: Verdict) -> Vec<Value> {
    let keys = line_keys(line[0].user.line).into_iter().chain([variable(machine, line.iter())]);
    let verdict = [verdict.true_hits.into(), verdict.false_hits.into(), verdict.name().into()];
    keys.chain(measures(line.iter())).chain(verdict).collect()
}

/// One row for each offset and source line.
fn offset_rows(machine: &Machine, line: &[Party<'_>]) -> Vec<Vec<Value>> {
    let mut sites: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for party in line {
        let code = CODE_KEYS.map(|key| key.value(party.place));
        sites.entry((party.user.offset, code)).or_default().push(party);
    }
    let row = |((offset, code), parties): ((u64, [Value; 3]), Vec<&Party<'_>>)| {
        let data = [Value::Hex(offset), variable(machine, parties.iter().copied())];
        let keys = line_keys(line[0].user.line).into_iter().chain(data).chain(code);
        keys.chain(measures(parties.into_iter())).collect()
    };
    sites.into_iter().map(row).collect()
}

/// The values of [`COUNTS`] and [`PARTIES`].
fn measures<'p>(parties: impl Iterator<Item = &'p Party<'p>>) -> impl Iterator<Item = Value> {
    let mut whole = Usage::default();
    let [mut readers, mut writers, mut cpus] = [const { BTreeSet::new() }; 3];
    for Party { usage, place, .. } in parties {
        whole.add(*usage);
        readers.extend((usage.counts.loads > 0).then_some(place.context.tid));
        writers.extend(usage.writes.then_some(place.context.tid));
        cpus.insert(place.context.cpu);
    }
    let mean_latency = match whole.counts.hits {
        0 => Value::Absent,
        hits => Value::real(whole.latency as f64 / hits as f64),
    };
    let threads = readers.union(&writers).filter(|&&tid| tid != NO_ID).count() as u64;
    let parties = [mean_latency, threads.into(), id_list(readers), id_list(writers), id_list(cpus)];
    count_values(whole.counts).into_iter().chain(parties)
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
