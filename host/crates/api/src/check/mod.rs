//! Tests a plugin library against the ABI's rules.

mod digest;
mod format;

use std::path::Path;

use hwtrace_capture::{CaptureFile, Error, Result};
use hwtrace_engine::plugin::{Plugin, PluginTask, Registry};
use hwtrace_engine::{Input, Monitor, Tuning};
use hwtrace_plugin_api::{API_VERSION, Chunk, Slice, Trace};
use hwtrace_program::code::CodePaths;
use hwtrace_program::machine::Machine;

use crate::claims::open_capture;
use crate::decode::open_trace;
use crate::options::Options;
use digest::{Columns, Digested, digest_all};
use format::try_format;

/// Only this much of each queue is decoded, since each trial decodes it many times.
const SAMPLE_BYTES: usize = 64 << 10;
const SAMPLE_QUEUES: usize = 8;
/// Threads, unit bytes and batch lengths. The others must give what the first gives.
const TUNINGS: [(usize, u64, u64); 4] =
    [(1, 1 << 30, 4096), (1, 4099, 1), (2, 16384, 7), (4, 257, 100)];

/// What a trial saw if it passed, or else what is wrong.
pub type Finding = Result<String, String>;

/// Gets the name of each trial, and runs it. A faulty plugin can crash or hang a trial, so the
/// caller may want to show its name first, and to set a time limit.
pub type RunTrial<'r> = dyn Fn(&str, &dyn Fn() -> Finding) -> Result<()> + 'r;

/// The plugins of one shared library, and a capture to try them on.
pub struct PluginCheck {
    registry: Registry,
    capture: CaptureFile,
    code: CodePaths,
}

impl PluginCheck {
    /// Loads `library`, which runs its code. With no `capture`, the decoders get only nonsense.
    pub fn new(library: &Path, capture: Option<&Path>, options: Options) -> Result<Self> {
        let unusable = |reason| Error::Input(format!("{}: {reason}", library.display()));
        let mut registry = Registry::default();
        Plugin::load(library).map_err(unusable)?.into_iter().for_each(|it| registry.add(it));
        let capture = capture.map(|path| open_capture(path, &options, &registry)).transpose()?;
        let capture = capture.unwrap_or_else(|| {
            let mut none = CaptureFile::default();
            none.path = library.to_owned();
            none
        });
        Ok(Self { registry, capture, code: options.code })
    }

    pub fn plugins(&self) -> &[Plugin] {
        self.registry.plugins()
    }

    /// Hands each trial of `plugin` to `run`. Returns whether it claims a trace of the capture.
    pub fn check(
        &self,
        plugin: &Plugin,
        monitor: &dyn Monitor,
        run: &RunTrial<'_>,
    ) -> Result<bool> {
        let Self { registry, capture, code } = self;
        let trials = Trials { plugin, capture, code, monitor, run };
        trials.without_a_capture()?;
        let mut claims_any = false;
        for trace in &capture.traces {
            if registry.claimants(trace).iter().any(|it| it.name == plugin.name) {
                trials.on(capture.trace(trace, &sample(&capture.chunks(trace)), &[]))?;
                claims_any = true;
            }
        }
        Ok(claims_any)
    }
}

/// The first bytes of the first queues.
fn sample<'c>(chunks: &[Chunk<'c>]) -> Vec<Chunk<'c>> {
    let start = |queue: &[Chunk<'c>]| -> Vec<_> {
        let shorten = |left: &mut usize, chunk: &Chunk<'c>| {
            let len = chunk.data.len().min(*left);
            (std::mem::replace(left, *left - len) > 0).then(|| cut(chunk, 0..len))
        };
        queue.iter().scan(SAMPLE_BYTES, shorten).collect()
    };
    chunks.chunk_by(|a, b| a.queue == b.queue).take(SAMPLE_QUEUES).flat_map(start).collect()
}

fn cut<'c>(chunk: &Chunk<'c>, bytes: std::ops::Range<usize>) -> Chunk<'c> {
    Chunk { data: Slice::new(chunk.data.as_slice().get(bytes).unwrap_or_default()), ..*chunk }
}

/// `bytes` with about one in `period` changed, the same on every run.
fn damaged(bytes: &[u8], period: u32) -> Vec<u8> {
    let noise = |place: usize| crc32fast::hash(&place.to_le_bytes()).wrapping_mul(0x9e37_79b1) >> 8;
    let change =
        |(place, &byte)| if (noise(place) >> 8) % period == 0 { noise(place) as u8 } else { byte };
    bytes.iter().enumerate().map(change).collect()
}

/// The first stream that two decodes disagree on.
fn first_change(found: Vec<Digested>, expected: &[Digested]) -> Option<String> {
    Some(found.into_iter().zip(expected).find(|(found, expected)| found != *expected)?.0.stream)
}

struct Trials<'t> {
    plugin: &'t Plugin,
    capture: &'t CaptureFile,
    code: &'t CodePaths,
    monitor: &'t dyn Monitor,
    run: &'t RunTrial<'t>,
}

impl Trials<'_> {
    fn without_a_capture(&self) -> Result<()> {
        let Plugin { descriptor, decoder, formats, .. } = self.plugin;
        let interfaces: Vec<_> =
            descriptor.interfaces.iter().map(|interface| interface.id().to_string()).collect();
        // A library that fails either of these two does not load, so here they only show the facts.
        self.trial("API version", |_| {
            Ok(format!("needs {}, has {API_VERSION}", descriptor.api_requirement))
        })?;
        self.trial("layout", |_| Ok(interfaces.join(", ")))?;
        for format in formats {
            self.trial(&format!("format {}", format.name), |this| {
                try_format(format, &PluginTask::new(&format.plugin, &this.capture.path))
            })?;
        }
        let Some(decoder) = decoder else { return Ok(()) };
        self.trial("matcher", |this| {
            match this.plugin.patterns().find(|pattern| glob::Pattern::new(pattern).is_err()) {
                Some(pattern) => Err(format!("`{pattern}` is no pattern")),
                None if decoder.matcher().pmus.is_empty() => Err("it names no PMU".to_owned()),
                None => Ok(this.plugin.patterns().collect::<Vec<_>>().join(", ")),
            }
        })?;
        let noise = damaged(&[0; 4096], 1);
        let chunks = [Chunk { data: Slice::new(&noise), ..Chunk::default() }];
        self.trial("nonsense", |this| {
            this.refuses_or_survives(Trace::default())?;
            this.refuses_or_survives(Trace {
                info: Slice::new(&noise),
                chunks: Slice::new(&chunks),
                ..Trace::default()
            })
        })
    }

    fn on(&self, trace: Trace<'_>) -> Result<()> {
        let chunks = trace.chunks.as_slice();
        let decodes = |this: &Self, chunks: &[Chunk<'_>]| {
            this.agrees(Trace { chunks: Slice::new(chunks), ..trace }).map(|_| String::new())
        };
        self.trial("schema", |this| {
            let schema =
                open_trace(this.plugin, &trace, Vec::new(), &this.capture.path, this.monitor)
                    .map_err(|error| error.to_string())?
                    .schema;
            Ok(format!("{} sources, {} tables", schema.sources.len(), schema.tables.len()))
        })?;
        self.trial("any threads, units and batches", |this| {
            let streams = this.agrees(trace)?;
            let counts = streams.iter().map(|it| format!("{}: {}", it.stream, it.items));
            Ok(Vec::from_iter(counts).join(", "))
        })?;
        self.trial("any columns", |this| {
            for half in [|it: &usize| it % 2 != 1, |it: &usize| it % 2 == 1] {
                let with = |asked| this.decode(&trace, TUNINGS[0], Columns { asked, hashed: half });
                if let Some(stream) = first_change(with(half)?, &with(|_| true)?) {
                    return Err(format!("{stream} changes when only some columns are asked for"));
                }
            }
            Ok(String::new())
        })?;
        self.trial("decoded share", |this| {
            // Packets need no code, so they prove nothing of a plugin that offers more.
            let streams = this.decode(&trace, TUNINGS[0], Columns::ALL)?;
            let main = streams.first().ok_or("it offers no flow, table or packets")?;
            let cause = main.worst_loss.as_ref().map(|it| format!(": {it}")).unwrap_or_default();
            match main.decoded_percent {
                Some(0.0) => Err(format!("nothing decodes to {}{cause}", main.stream)),
                Some(percent) => Ok(format!("{percent:.2}%{cause}")),
                None => Ok(format!("unknown, since the trace has gaps{cause}")),
            }
        })?;
        self.trial("empty trace", |this| {
            this.refuses_or_survives(Trace { chunks: Slice::EMPTY, ..trace })?;
            decodes(this, &chunks.iter().map(|chunk| cut(chunk, 0..0)).collect::<Vec<_>>())
        })?;
        self.trial("cut trace", |this| {
            [(0, 1), (0, 7), (3, 0), (5, 1001)].into_iter().try_fold(
                String::new(),
                |_, (head, tail)| {
                    let shorten = |chunk| cut(chunk, head..chunk.data.len().saturating_sub(tail));
                    decodes(this, &chunks.iter().map(shorten).collect::<Vec<_>>())
                },
            )
        })?;
        self.trial("damaged trace", |this| {
            [1000, 20, 1].into_iter().try_fold(String::new(), |_, period| {
                let data: Vec<_> =
                    chunks.iter().map(|chunk| damaged(&chunk.data, period)).collect();
                let chunks = chunks
                    .iter()
                    .zip(&data)
                    .map(|(chunk, data)| Chunk { data: Slice::new(data), ..*chunk });
                decodes(this, &chunks.collect::<Vec<_>>())
            })
        })?;
        self.trial("cut and damaged info", |this| {
            let info = trace.info.as_slice();
            let cuts = (0..info.len()).step_by(info.len() / 16 + 1).map(|len| info[..len].to_vec());
            cuts.chain([50, 10, 3].map(|period| damaged(info, period)))
                .try_fold(String::new(), |_, info| {
                    this.refuses_or_survives(Trace { info: Slice::new(&info), ..trace })
                })
        })
    }

    fn trial(&self, name: &str, work: impl Fn(&Self) -> Finding) -> Result<()> {
        (self.run)(name, &|| work(self))
    }

    fn decode(
        &self,
        trace: &Trace<'_>,
        (threads, unit_bytes, batch_len): (usize, u64, u64),
        columns: Columns,
    ) -> Result<Vec<Digested>, String> {
        let decode = || {
            let tuning = Tuning { threads, unit_bytes: Some(unit_bytes), batch_len };
            let machine = Machine::new(&self.capture.sideband, self.code, Default::default());
            let trace =
                open_trace(self.plugin, trace, Vec::new(), &self.capture.path, self.monitor)?;
            digest_all(
                &Input::new(self.capture, vec![trace], machine, tuning, self.monitor),
                columns,
            )
        };
        decode().map_err(|error| error.to_string())
    }

    /// Decodes in each tuning, and gives the one result.
    fn agrees(&self, trace: Trace<'_>) -> Result<Vec<Digested>, String> {
        let expected = self.decode(&trace, TUNINGS[0], Columns::ALL)?;
        for tuning @ (threads, unit_bytes, batch_len) in TUNINGS[1..].iter().copied() {
            if let Some(stream) =
                first_change(self.decode(&trace, tuning, Columns::ALL)?, &expected)
            {
                return Err(format!(
                    "{stream} changes with -j {threads} --unit-bytes {unit_bytes} --batch-len {batch_len}"
                ));
            }
        }
        Ok(expected)
    }

    /// A plugin may refuse to open a trace, but not by a panic.
    fn refuses_or_survives(&self, trace: Trace<'_>) -> Finding {
        let task = PluginTask::new(&self.plugin.name, &self.capture.path);
        match task.call(|| self.plugin.decoder.map_or(Ok(()), |it| it.open(&trace).map(drop))) {
            Err(reason) if reason.starts_with("panicked") => Err(reason),
            Err(_) => Ok(String::new()),
            Ok(()) => self.decode(&trace, TUNINGS[0], Columns::ALL).map(|_| String::new()),
        }
    }
}
