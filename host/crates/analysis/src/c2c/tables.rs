//! The tables of contended lines, of their offsets and of their fields, and each line's verdict.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use hwtrace_engine::{DerivedColumn, Input, Place, RowAccesses, UNKNOWN, Value, mapping_name};
use hwtrace_plugin_api::NO_ID;

use super::access::{AccessCounts, AccessReader, CacheLine};
use super::accessors::{Accessor, Accessors};
use super::fields::{FieldName, fields_by_offset};
use super::options::C2cOptions;
use super::verdict::{Judge, Sharing, Writers};
use crate::aggregate::{CodeSites, SiteId};
use crate::legend::legend;
use crate::report::ReportDetail;
use crate::{Section, Summary};

const LINES_PER_PART: usize = 256;
const COUNTS: [&str; 7] =
    ["hits", "peer_hits", "modified_hits", "remote_hits", "records", "loads", "stores"];
const ACCESSOR_MEASURES: [&str; 5] = ["mean_latency", "threads", "readers", "writers", "cpus"];
const CODE_KEYS: [DerivedColumn; 3] =
    [DerivedColumn::DSO, DerivedColumn::SYMBOL, DerivedColumn::SRCLINE];

fn count_values(counts: AccessCounts) -> [Value; 7] {
    let AccessCounts { hits, peer, modified, remote, records, loads, stores } = counts;
    [hits, peer, modified, remote, records, loads, stores].map(Value::from)
}

/// A line that has hits.
struct JudgedLine<'t> {
    line: CacheLine,
    accessors: &'t [Accessor],
    hits: u64,
    /// That of all its hits.
    latency: u64,
    verdict: Sharing,
    /// How many rows it has in the table of offsets.
    offset_rows: usize,
    /// Whether the verdict could change with the sizes that are unknown.
    is_in_doubt: bool,
}

pub struct LineTables<'t, 'a> {
    pub input: &'a Input<'a>,
    pub reader: AccessReader<'a>,
    pub accessors: &'t Accessors,
    pub knows_snoops: bool,
}

impl<'t, 'a: 't> LineTables<'t, 'a> {
    pub fn summary(&self, counts: AccessCounts, options: C2cOptions) -> Summary {
        let C2cOptions { limit, by_latency, detail, .. } = options;
        let sites = CodeSites::new(self.input, &CODE_KEYS);
        let fields = RowAccesses::new(&self.input.machine, self.reader.accesses.table);
        let lines = self.ranked_lines(&sites, by_latency);
        let wanted = if detail == ReportDetail::RowsWithinLimits { limit } else { usize::MAX };
        let (made, omitted) = lines.split_at(wanted.min(lines.len()));
        let state = || (sites.clone(), fields.clone(), Vec::new());
        let parts = made.chunks(LINES_PER_PART).enumerate();
        let states = self.input.tuning.fold(
            Vec::from_iter(parts),
            state,
            |(sites, fields, parts), (place, lines)| {
                let mut rows: [Vec<_>; 3] = Default::default();
                for line in lines {
                    let names = fields_by_offset(fields, line.accessors, |it| self.offset(it));
                    rows[0].push(self.line_row(line, &names));
                    rows[1].extend(self.offset_rows(line, &names, sites));
                    rows[2].extend(self.field_rows(line, &names));
                }
                parts.push((place, rows));
            },
        );
        let mut parts = Vec::from_iter(states.into_iter().flat_map(|(.., parts)| parts));
        parts.sort_unstable_by_key(|&(place, _)| place);
        let [line_rows, offset_rows, field_rows] = [0, 1, 2].map(|table| {
            Vec::from_iter(parts.iter_mut().flat_map(|it| std::mem::take(&mut it.1[table])))
        });

        let whole = Some(lines.iter().map(|line| line.hits).sum());
        let section = |title: &str, keys: &[&str], own: &[&str], shown: &str| Section {
            shown: shown.split(' ').map(String::from).collect(),
            whole,
            ..Section::new(title, keys, &[&COUNTS[..], &ACCESSOR_MEASURES, own].concat(), [])
        };
        let line_table = Section {
            rows: line_rows,
            omitted_rows: omitted.len(),
            primary: true,
            limit: Some(limit),
            ..section(
                "Contended lines",
                &["cacheline", "pid", "data_symbol"],
                &["true_hits", "false_hits", "verdict", "latency", "data_type", "data_fields"],
                "hits peer_hits modified_hits remote_hits loads stores mean_latency threads verdict latency",
            )
        };
        let offset_table = Section {
            rows: offset_rows,
            omitted_rows: omitted.iter().map(|line| line.offset_rows).sum(),
            limit: Some(lines.iter().take(limit).map(|line| line.offset_rows).sum()),
            ..section(
                "Their offsets",
                &[
                    "cacheline",
                    "pid",
                    "offset",
                    "data_symbol",
                    "data_type",
                    "data_field",
                    "dso",
                    "symbol",
                    "srcline",
                ],
                &[],
                "hits loads stores mean_latency readers writers cpus",
            )
        };
        let field_table = (!field_rows.is_empty()).then(|| Section {
            rows: field_rows,
            ..section(
                "Their fields",
                &["cacheline", "pid", "offset", "data_type", "data_field"],
                &["read_in", "written_in"],
                "hits loads stores readers writers read_in written_in",
            )
        });
        let mut sections =
            Vec::from_iter([line_table, offset_table].into_iter().chain(field_table));

        let mut totals: Vec<_> =
            COUNTS.map(String::from).into_iter().zip(count_values(counts)).collect();
        totals.push(("lines".to_owned(), (lines.len() as u64).into()));
        let no_hits = match self.knows_snoops || counts.loads == 0 {
            true => "No sampled load was served by another CPU's cache.",
            false => {
                "No sampled load says whether another CPU's cache served it, so contention cannot be seen."
            }
        };
        let no_sizes = "Some accesses have no known size, because their binary is missing or their \
                        instruction does not give one. Each of those counts as its first byte.";
        let notes =
            [(counts.hits == 0, no_hits), (lines.iter().any(|it| it.is_in_doubt), no_sizes)];
        let notes = notes.iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_string());
        let unit = self.reader.accesses.latency_unit();
        let units = ["mean_latency", "latency"].into_iter().filter_map(|name| Some((name, unit?)));
        Summary { totals, notes: notes.chain(legend(&mut sections, units)).collect(), sections }
    }

    /// The lines with the most hits, or the most latency, come first.
    fn ranked_lines(&self, sites: &CodeSites<'a>, by_latency: bool) -> Vec<JudgedLine<'t>> {
        let (tuning, judge) = (&self.input.tuning, Judge::new(self.input, self.accessors));
        let state = || (sites.clone(), Writers::default(), Vec::new());
        let states = tuning.fold(self.accessors.filled_shards(), state, |state, shard| {
            let (sites, writers, lines) = state;
            for accessors in shard.chunk_by(|a, b| a.site.line == b.site.line) {
                let hits @ 1.. = accessors.iter().map(Accessor::hits).sum::<u64>() else {
                    continue;
                };
                let verdict = judge.judge(accessors, writers);
                let offset_rows =
                    self.by_offset(accessors, sites).chunk_by(|a, b| a.0 == b.0).count();
                // A larger size could only turn false sharing into true.
                let is_in_doubt =
                    verdict.false_hits > 0 && accessors.iter().any(|it| it.site.size.is_none());
                let line = accessors[0].site.line;
                let latency = accessors.iter().map(|it| it.latency).fold(0, u64::saturating_add);
                lines.push(JudgedLine {
                    line,
                    accessors,
                    hits,
                    latency,
                    verdict,
                    offset_rows,
                    is_in_doubt,
                });
            }
        });
        let mut lines = Vec::from_iter(states.into_iter().flat_map(|(.., lines)| lines));
        let rank =
            |it: &JudgedLine<'_>| (Reverse((by_latency.then_some(it.latency), it.hits)), it.line);
        tuning.sort_by(&mut lines, |a, b| rank(a).cmp(&rank(b)));
        lines
    }

    /// Sorts `accessors` by their offset and their source line.
    fn by_offset(
        &self,
        accessors: &[Accessor],
        sites: &mut CodeSites<'a>,
    ) -> Vec<((u64, SiteId), Accessor)> {
        let mut keyed = Vec::from_iter(accessors.iter().map(|&accessor| {
            let Place { mapping, address, .. } = self.place(&accessor);
            let (site, _) = sites.find(mapping, address.unwrap_or(0));
            let site = site.unwrap_or_else(|| sites.add(mapping, address.unwrap_or(0)));
            ((self.offset(&accessor), site), accessor)
        }));
        keyed.sort_unstable_by_key(|&(key, _)| key);
        keyed
    }

    fn line_row(
        &self,
        &JudgedLine { line, accessors, verdict, latency, .. }: &JudgedLine<'_>,
        names: &BTreeMap<u64, FieldName>,
    ) -> Vec<Value> {
        let keys = line_keys(line).into_iter().chain([self.variable(accessors)]);
        let verdict = [verdict.true_hits.into(), verdict.false_hits.into(), verdict.name().into()];
        let fields = [0, 1].map(|key| name_list(names.values().map(|name| &name[key])));
        keys.chain(self.measures(accessors))
            .chain(verdict)
            .chain([latency.into()])
            .chain(fields)
            .collect()
    }

    /// One row for each offset that has a field.
    fn field_rows(
        &self,
        line: &JudgedLine<'_>,
        names: &BTreeMap<u64, FieldName>,
    ) -> Vec<Vec<Value>> {
        let mut named = Vec::from_iter(
            line.accessors.iter().copied().filter(|it| names.contains_key(&self.offset(it))),
        );
        named.sort_by_key(|accessor| self.offset(accessor));
        let row = |(accessors, (&offset, name)): (&[Accessor], (&u64, &FieldName))| {
            let functions = |is_wanted: fn(&Accessor) -> bool| {
                let wanted = accessors.iter().filter(|it| is_wanted(it));
                name_list(&BTreeSet::from_iter(
                    wanted.map(|it| DerivedColumn::SYMBOL.value(self.place(it))),
                ))
            };
            let functions = [
                functions(|it| it.site.kind.counts(1).loads > 0),
                functions(|it| it.site.kind.writes()),
            ];
            let keys =
                line_keys(line.line).into_iter().chain([Value::Hex(offset)]).chain(name.clone());
            keys.chain(self.measures(accessors)).chain(functions).collect()
        };
        named.chunk_by(|a, b| self.offset(a) == self.offset(b)).zip(names).map(row).collect()
    }

    /// One row for each offset and source line.
    fn offset_rows(
        &self,
        line: &JudgedLine<'_>,
        names: &BTreeMap<u64, FieldName>,
        sites: &mut CodeSites<'a>,
    ) -> Vec<Vec<Value>> {
        let mut keyed = self.by_offset(line.accessors, sites);
        keyed.sort_by_key(|&((offset, site), _)| (offset, sites.values(site)));
        let row = |group: &[((u64, SiteId), Accessor)]| {
            let ((offset, site), accessors) =
                (group[0].0, Vec::from_iter(group.iter().map(|it| it.1)));
            let name = names.get(&offset).cloned().unwrap_or([Value::Absent, Value::Absent]);
            let data = [Value::Hex(offset), self.variable(&accessors)];
            let keys = line_keys(line.line).into_iter().chain(data).chain(name);
            keys.chain(sites.values(site).iter().cloned())
                .chain(self.measures(&accessors))
                .collect()
        };
        keyed.chunk_by(|a, b| a.0 == b.0).map(row).collect()
    }

    /// The variable at the lowest offset that `accessors` touch. Processes that share a line may
    /// each have their own name for it, or none, so a symbol comes before a mapping's name.
    fn variable(&self, accessors: &[Accessor]) -> Value {
        let (machine, lowest) =
            (&self.input.machine, accessors.iter().map(|it| self.offset(it)).min());
        let names = accessors.iter().filter(|it| Some(self.offset(it)) == lowest).map(|it| {
            let (context, address) = (it.site.context(), it.site.address);
            let symbol = machine.data_symbol(context, address);
            let name = symbol.map_or_else(|| mapping_name(machine, context, address), |it| it.name);
            (symbol.is_none(), name == UNKNOWN, self.reader.line_at(context, address), name)
        });
        names.min().map_or(Value::Absent, |(.., name)| name.into())
    }

    /// The values of [`COUNTS`] and [`ACCESSOR_MEASURES`].
    fn measures(&self, accessors: &[Accessor]) -> impl Iterator<Item = Value> + use<> {
        let (mut counts, mut latency) = (AccessCounts::default(), 0_u64);
        let [mut readers, mut writers, mut cpus] = [const { BTreeSet::new() }; 3];
        for accessor @ Accessor { site, .. } in accessors {
            let own = site.kind.counts(accessor.records);
            let context = Place::new(&self.input.machine, site.context(), None).context;
            counts += own;
            latency = latency.saturating_add(accessor.latency);
            readers.extend((own.loads > 0).then_some(context.tid));
            writers.extend(site.kind.writes().then_some(context.tid));
            cpus.insert(context.cpu);
        }
        let mean_latency = match counts.hits {
            0 => Value::Absent,
            hits => Value::real(latency as f64 / hits as f64),
        };
        let threads = readers.union(&writers).filter(|&&tid| tid != NO_ID).count() as u64;
        let accessors =
            [mean_latency, threads.into(), id_list(readers), id_list(writers), id_list(cpus)];
        count_values(counts).into_iter().chain(accessors)
    }

    fn place(&self, Accessor { site, .. }: &Accessor) -> Place<'a> {
        Place::new(&self.input.machine, site.context(), site.code())
    }

    fn offset(&self, accessor: &Accessor) -> u64 {
        self.accessors.lines.offset_of(accessor.site.address)
    }
}

fn line_keys(CacheLine { pid, address }: CacheLine) -> [Value; 2] {
    [Value::Hex(address), if pid == NO_ID { Value::Absent } else { u64::from(pid).into() }]
}

/// The different names, in the order that they first come.
fn name_list<'v>(names: impl IntoIterator<Item = &'v Value>) -> Value {
    let mut seen = BTreeSet::new();
    let names = names.into_iter().filter(|&name| *name != Value::Absent && seen.insert(name));
    let names = Vec::from_iter(names.map(Value::to_string));
    if names.is_empty() { Value::Absent } else { names.join(", ").as_str().into() }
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
