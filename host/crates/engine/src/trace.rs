//! A trace that its plugin has opened and described.

use std::ops::RangeInclusive;
use std::path::Path;

use hwtrace_capture::perf::Attr;
use hwtrace_capture::text::unknown_name;
use hwtrace_capture::{Error, Result};
use hwtrace_plugin_api::{
    Chunk, Description, NO_ID, NO_TIME, OFFERS_FLOW, OFFERS_TIME, Role, SessionHandle, Trace,
};

use crate::analysis::Stream;
use crate::attribution::Attribution;
use crate::monitor::{Monitor, NO_PROGRESS};
use crate::plugin::{Plugin, PluginObject, PluginTask, Schema, SchemaBuilder};

/// One PMU's trace, opened by its plugin.
pub struct OpenTrace<'a> {
    pub plugin: &'a Plugin,
    pub schema: Schema,
    pub chunks: &'a [Chunk<'a>],
    /// When each chunk was written, on the sideband's clock; empty if that is not known.
    periods: Vec<RangeInclusive<u64>>,
    pub(crate) attribution: Attribution,
    /// False if the event has `exclude_kernel` set.
    pub(crate) traces_kernel: bool,
    pmu: String,
    pub(crate) session: PluginObject<SessionHandle<'a>>,
}

impl<'a> OpenTrace<'a> {
    /// `periods` is what [`CaptureFile::periods`](hwtrace_capture::CaptureFile::periods) gives for the
    /// trace, and `path` is the capture's.
    pub fn open(
        plugin: &'a Plugin,
        trace: &'a Trace<'a>,
        periods: Vec<RangeInclusive<u64>>,
        path: &Path,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let blame = |reason| plugin.error(reason);
        let decoder = plugin.decoder.ok_or_else(|| plugin.error("it has no decoder"))?;
        let task = PluginTask::new(&plugin.name, path);
        let session = PluginObject::new(&task, || decoder.open(trace)).map_err(blame)?;
        let give_up = || monitor.plugin_is_stuck(&task, NO_PROGRESS);
        let queues = trace.chunks.chunk_by(|one, next| one.queue == next.queue).count();
        let mut builder = SchemaBuilder::new(queues, &give_up);
        session.call(|it| it.describe(&mut Description::new(&mut builder))).map_err(blame)?;
        let mut schema = builder.finish().ok_or_else(|| plugin.error(NO_PROGRESS))?;
        for table in &mut schema.tables {
            table.glossary = plugin.glossary;
            table
                .check_columns()
                .map_err(|fault| blame(format!("table `{}`: {fault}", table.name)))?;
        }
        Ok(Self {
            plugin,
            schema,
            chunks: trace.chunks.as_slice(),
            periods,
            attribution: Attribution::default(),
            traces_kernel: !Attr::new(&trace.attr, Vec::new()).excludes_kernel(),
            pmu: trace.pmu.to_string(),
            session,
        })
    }

    /// The PMU's name, or else the plugin's.
    pub fn name(&self) -> &str {
        if self.pmu.is_empty() { &self.plugin.name } else { &self.pmu }
    }

    pub fn has_flow(&self) -> bool {
        self.schema.offers(OFFERS_FLOW)
    }

    /// Whether it says which code the CPUs ran, as flow or as sampled records.
    pub(crate) fn traces_code(&self) -> bool {
        let main = self.schema.tables.first();
        self.has_flow() || main.is_some_and(|table| table.role(Role::CODE_ADDRESS).is_some())
    }

    /// Its flow if it has any, or else the rows of `table`, or else its packets.
    pub fn main_stream(&self, table: usize) -> Stream {
        match self.has_flow() {
            true => Stream::Flow,
            false if self.schema.tables.is_empty() => Stream::Packets,
            false => Stream::Table(table),
        }
    }

    /// Whether the trace has timestamps of its own, and not only the times of its AUX records.
    pub fn has_own_times(&self) -> bool {
        self.schema.offers(OFFERS_TIME)
            || self.schema.tables.iter().any(|table| table.role(Role::TIME).is_some())
    }

    /// The index of the table called `name`, or of the plugin's main one.
    pub fn table(&self, name: Option<&str>) -> Result<usize> {
        let mut names = self.schema.tables.iter().map(|table| table.name.as_str());
        match name {
            Some(name) => {
                let unknown = self.lacks_table(name, names.clone());
                names.position(|known| known == name).ok_or(unknown)
            }
            None if self.schema.tables.is_empty() => {
                let advice = "`hwtrace info` says what it holds";
                Err(Error::Input(format!("the {} trace has no records; {advice}", self.name())))
            }
            None => Ok(0),
        }
    }

    /// The error for a table that is not among `known`. The plugin's notes may say why.
    pub fn lacks_table<'n>(&self, name: &str, known: impl Iterator<Item = &'n str>) -> Error {
        let notes = self.schema.notes.iter().flat_map(|note| [". ", note.trim_end_matches('.')]);
        Error::lacking(unknown_name("table", name, known) + &String::from_iter(notes))
    }

    /// The CPU that a source's part of `chunk` ran on, or `NO_ID`.
    pub fn cpu_of(&self, source: usize, chunk: &Chunk<'_>) -> u32 {
        let chunk_cpu = if chunk.cpu == NO_ID { chunk.closing_cpu } else { chunk.cpu };
        self.schema.sources[source].cpu.unwrap_or(chunk_cpu)
    }

    pub fn bytes(&self) -> u64 {
        self.chunks.iter().map(|chunk| chunk.data.len() as u64).sum()
    }

    /// When a chunk was written, on the sideband's clock.
    pub(crate) fn period(&self, chunk: usize) -> RangeInclusive<u64> {
        self.periods.get(chunk).cloned().unwrap_or(NO_TIME..=u64::MAX)
    }

    /// As [`period`](Self::period), for the part of a chunk that `cpu` wrote. Where CPUs share a
    /// sink, one of them may have started tracing before the CPU whose AUX record this is.
    pub(crate) fn period_on(&self, index: usize, cpu: u32) -> RangeInclusive<u64> {
        let (chunk, period) = (&self.chunks[index], self.period(index));
        if chunk.cpu == NO_ID || chunk.cpu == cpu {
            return period;
        }
        let previous = index.checked_sub(1).filter(|&it| self.chunks[it].queue == chunk.queue);
        let start = previous.map_or(NO_TIME, |previous| *self.period(previous).end());
        start.min(*period.start())..=*period.end()
    }

    /// The last chunk in the queue of `first` that ended before `until`, but none before `first`.
    pub(crate) fn last_chunk_before(&self, first: usize, until: u64) -> usize {
        let queue = self.chunks[first].queue;
        let in_queue = self.chunks[first..].partition_point(|chunk| chunk.queue == queue);
        let periods = self.periods.get(first..first + in_queue).unwrap_or_default();
        first + periods.partition_point(|period| *period.end() < until).saturating_sub(1)
    }
}
