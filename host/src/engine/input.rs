//! A capture that is ready to decode.

use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Mutex;

use hwtrace_plugin_api::{
    Chunk, Description, NO_ID, OFFERS_FLOW, OFFERS_TIME, Role, SessionHandle, Step, Trace,
};
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{Blocks, Placement, Stream};
use crate::capture::Capture;
use crate::machine::Machine;
use crate::perf::Attr;
use crate::plugin::{Plugin, Schema};
use crate::query::{Selection, check_table};
use crate::text::unknown_name;
use crate::{Error, Result};

/// How a decode is carried out. No result depends on it.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub threads: usize,
    /// `None` suits the size to the work.
    pub unit_bytes: Option<u64>,
    pub batch_len: u64,
    pub show_progress: bool,
}

impl Tuning {
    pub fn pool(&self) -> Result<ThreadPool> {
        let pool = ThreadPoolBuilder::new().num_threads(self.threads).build();
        pool.map_err(io::Error::other).map_err(Error::io("cannot start threads"))
    }
}

/// Everything that analyses share.
pub struct Input<'a> {
    pub capture: &'a Capture,
    /// Never empty.
    pub traces: Vec<OpenTrace<'a>>,
    pub machine: Machine,
    pub blocks: Blocks,
    pub selection: Selection,
    pub tuning: Tuning,
    /// The share of a trace, from 0 to 100, that a decode may lose and still succeed.
    pub max_loss: Option<f64>,
    /// Whether a decode fails with [`Error::SuspectBuild`] if a file with no build ID does not fit.
    pub stops_at_suspect_build: bool,
    notes: Mutex<Vec<String>>,
    consulted: Mutex<Vec<PathBuf>>,
}

impl<'a> Input<'a> {
    /// An input with no filters.
    pub fn new(
        capture: &'a Capture,
        traces: Vec<OpenTrace<'a>>,
        machine: Machine,
        tuning: Tuning,
    ) -> Self {
        let (blocks, selection, notes) = Default::default();
        let (max_loss, stops_at_suspect_build) = (None, false);
        Self {
            consulted: Mutex::default(),
            capture,
            traces,
            machine,
            blocks,
            selection,
            tuning,
            max_loss,
            stops_at_suspect_build,
            notes,
        }
    }

    /// Drops what earlier decodes have left, once the machine's threads or code have changed.
    pub fn forget_decodes(&mut self) {
        self.machine.forget_answers();
        self.blocks = Blocks::default();
    }

    pub fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.notes.lock().expect("nothing panics under this lock"))
    }

    /// Records files that a result depends on, whether or not they exist, besides the machine's.
    pub fn consult(&self, paths: impl IntoIterator<Item = PathBuf>) {
        self.consulted.lock().expect("nothing panics under this lock").extend(paths);
    }

    pub fn take_consulted(&self) -> Vec<PathBuf> {
        std::mem::take(&mut self.consulted.lock().expect("nothing panics under this lock"))
    }

    /// The index of the first trace that holds instruction flow.
    pub fn flow_trace(&self) -> Option<usize> {
        self.traces.iter().position(OpenTrace::has_flow)
    }

    /// What a message calls the traces when they lack something: "the PMU trace in PATH".
    pub fn trace_name(&self) -> String {
        format!("the {} trace in {}", self.traces[0].name(), self.capture.path.display())
    }

    /// The error for a result that would be empty.
    pub fn nothing_selected(&self) -> Error {
        let path = self.capture.path.display();
        let is_untimed = !self.traces.iter().any(OpenTrace::has_own_times);
        Error::Input(match self.selection.filters_anything() {
            true if is_untimed && self.selection.filters_time() => format!(
                "nothing in {path} passes the filters; its trace has no timestamps, so --time picks whole AUX records"
            ),
            true => format!("nothing in {path} passes the filters"),
            false => format!("the trace in {path} holds no instructions or records"),
        })
    }

    /// The error for a `--time` that nothing in the capture can be compared with.
    pub fn lacks_times(&self) -> Error {
        let path = self.capture.path.display();
        Error::Input(format!("{path} has no times for --time to select; record with timestamps"))
    }

    /// Whether a step's block starts in code that passes `--dsos` and `--symbols`.
    pub fn admits(&self, step: Step) -> bool {
        let block = &self.blocks[step];
        self.selection.admits_code(self.machine.mapping_of(block.region), block.start)
    }

    /// Tells the user something on stderr, once, when the job ends.
    pub fn note(&self, note: impl Into<String>) {
        let (mut notes, note) =
            (self.notes.lock().expect("nothing panics under this lock"), note.into());
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
}

/// One PMU's trace, opened by its plugin.
pub struct OpenTrace<'a> {
    pub plugin: &'a Plugin,
    pub schema: Schema,
    pub chunks: &'a [Chunk<'a>],
    /// When each chunk was written, on the sideband's clock; empty if that is not known.
    pub(super) periods: Vec<RangeInclusive<u64>>,
    pub placement: Placement,
    /// False if its event leaves the kernel out.
    pub traces_kernel: bool,
    pmu: String,
    pub(super) session: SessionHandle<'a>,
}

impl<'a> OpenTrace<'a> {
    pub fn open(
        plugin: &'a Plugin,
        trace: &'a Trace<'a>,
        periods: Vec<RangeInclusive<u64>>,
    ) -> Result<Self> {
        let blame = |reason| plugin.error(reason);
        let session = plugin.decoder.open(trace).map_err(blame)?;
        let mut schema = Schema::default();
        session.describe(&mut Description::new(&mut schema)).map_err(blame)?;
        for table in &schema.tables {
            check_table(table)
                .map_err(|fault| blame(format!("table `{}`: {fault}", table.name)))?;
        }
        Ok(Self {
            plugin,
            schema,
            chunks: trace.chunks.as_slice(),
            periods,
            placement: Placement::default(),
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

    /// Whether it says what code the CPUs ran, as flow or as sampled records.
    pub fn traces_code(&self) -> bool {
        let main = self.schema.tables.first();
        self.has_flow() || main.is_some_and(|table| table.role(Role::CODE_ADDRESS).is_some())
    }

    /// The stream that holds its results, with `table` for a trace of records.
    pub fn main_stream(&self, table: usize) -> Stream {
        match self.has_flow() {
            true => Stream::Flow,
            false if self.schema.tables.is_empty() => Stream::Packets,
            false => Stream::Table(table),
        }
    }

    /// Whether items have times finer than those of their chunks.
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
        Error::Usage(unknown_name("table", name, known) + &String::from_iter(notes))
    }

    /// The CPU that a source's part of `chunk` ran on, or `NO_ID`.
    pub fn cpu_of(&self, source: usize, chunk: &Chunk<'_>) -> u32 {
        let chunk_cpu = if chunk.cpu == NO_ID { chunk.closing_cpu } else { chunk.cpu };
        self.schema.sources[source].cpu.unwrap_or(chunk_cpu)
    }

    pub fn bytes(&self) -> u64 {
        self.chunks.iter().map(|chunk| chunk.data.len() as u64).sum()
    }
}
