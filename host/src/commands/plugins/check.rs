//! `hwtrace plugins check`: tests a plugin library against the ABI's rules.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use hwtrace_plugin_api::{API_VERSION, Chunk, Slice, Trace};

use super::digest::{Digested, digest_all};
use crate::capture::Capture;
use crate::code::CodePaths;
use crate::engine::{Input, OpenTrace, Tuning};
use crate::job::{Outcome, abort, open_capture};
use crate::machine::Machine;
use crate::plugin::{Plugin, Registry};
use crate::text::printable;
use crate::{Error, Result};

/// Only this much of each queue is decoded, since each trial decodes it many times.
const SAMPLE_BYTES: usize = 64 << 10;
const SAMPLE_QUEUES: usize = 8;
const PATIENCE: Duration = Duration::from_secs(60);
/// Threads, unit bytes and batch lengths. The others must give what the first gives.
const TUNINGS: [(usize, u64, u64); 4] =
    [(1, 1 << 30, 4096), (1, 4099, 1), (2, 16384, 7), (4, 257, 100)];

#[derive(clap::Args)]
pub struct Settings {
    /// The plugin's shared library
    file: PathBuf,
    /// A capture that the plugin decodes; without one, its decoder gets only nonsense
    #[arg(short, long, value_name = "CAPTURE")]
    input: Option<PathBuf>,
    /// Look for the traced binaries under this folder
    #[arg(long, value_name = "DIR")]
    symfs: Option<PathBuf>,
}

pub fn run(settings: Settings) -> Result<Outcome> {
    let unusable = |reason| Error::Input(format!("{}: {reason}", settings.file.display()));
    let mut registry = Registry::default();
    Plugin::load(&settings.file)
        .map_err(unusable)?
        .into_iter()
        .for_each(|plugin| registry.add(plugin));
    let capture =
        settings.input.as_ref().map(|path| open_capture(path, None, &registry)).transpose()?;
    let capture = capture.unwrap_or_default();
    let code = CodePaths { symfs: settings.symfs, ..CodePaths::default() };
    let (mut failures, mut decoded) = (0, false);
    for plugin in registry.plugins() {
        let mut trials = Trials { plugin, capture: &capture, code: &code, failures: 0 };
        trials.without_a_capture()?;
        for trace in capture
            .traces
            .iter()
            .filter(|trace| registry.claimants(trace).iter().any(|it| it.name == plugin.name))
        {
            trials.on(capture.trace(trace, &sample(&capture.chunks(trace)), &[]))?;
            decoded = true;
        }
        failures += trials.failures;
    }
    match settings.input {
        _ if failures > 0 => Err(unusable(format!("{failures} of the checks failed"))),
        Some(input) if !decoded => {
            Err(unusable(format!("it claims no trace in {}", input.display())))
        }
        Some(_) => Ok(Outcome::default()),
        None => Ok(Outcome {
            notes: vec!["give a capture with -i to check decoding too".to_owned()],
            ..Outcome::default()
        }),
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

struct Trials<'t> {
    plugin: &'t Plugin,
    capture: &'t Capture,
    code: &'t CodePaths,
    failures: usize,
}

type Finding = Result<String, String>;

impl Trials<'_> {
    fn without_a_capture(&mut self) -> Result<()> {
        let Plugin { name, version, descriptor, decoder, .. } = self.plugin;
        let interfaces: Vec<_> =
            descriptor.interfaces.iter().map(|interface| interface.id().to_string()).collect();
        writeln!(io::stdout(), "{} {version}", printable(name))?;
        // Loading has checked these two.
        self.trial("API version", |_| {
            Ok(format!("needs {}, has {API_VERSION}", descriptor.api_requirement))
        })?;
        self.trial("layout", |_| Ok(interfaces.join(", ")))?;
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

    fn on(&mut self, trace: Trace<'_>) -> Result<()> {
        let chunks = trace.chunks.as_slice();
        let decodes = |this: &Self, chunks: &[Chunk<'_>]| {
            this.agrees(Trace { chunks: Slice::new(chunks), ..trace }).map(|_| String::new())
        };
        self.trial("schema", |this| {
            let schema = OpenTrace::open(this.plugin, &trace, Vec::new())
                .map_err(|error| error.to_string())?
                .schema;
            Ok(format!("{} sources, {} tables", schema.sources.len(), schema.tables.len()))
        })?;
        self.trial("any threads, units and batches", |this| match this.agrees(trace)? {
            streams if streams.iter().all(|stream| stream.items == 0) => {
                Err("nothing decodes".to_owned())
            }
            streams => Ok(streams
                .iter()
                .map(|it| format!("{}: {}", it.stream, it.items))
                .collect::<Vec<_>>()
                .join(", ")),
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

    /// Names the trial first, so that a crash or a hang shows which it was.
    fn trial(&mut self, name: &str, work: impl FnOnce(&Self) -> Finding) -> Result<()> {
        let mut out = io::stdout();
        write!(out, "  {name:32}")?;
        out.flush()?;
        let (working, watchdog) = mpsc::channel::<()>();
        std::thread::spawn(move || {
            if watchdog.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                abort("\nhwtrace: the plugin has not answered for a minute\n");
            }
        });
        let finding = work(self);
        drop(working);
        self.failures += usize::from(finding.is_err());
        let line = finding
            .map_or_else(|fault| format!("FAILED  {fault}"), |detail| format!("ok      {detail}"));
        Ok(writeln!(out, "{}", printable(line.trim_end()))?)
    }

    fn decode(
        &self,
        trace: &Trace<'_>,
        (threads, unit_bytes, batch_len): (usize, u64, u64),
    ) -> Result<Vec<Digested>, String> {
        let decode = || {
            let tuning =
                Tuning { threads, unit_bytes: Some(unit_bytes), batch_len, show_progress: false };
            let machine = Machine::new(&self.capture.sideband, self.code, Default::default());
            digest_all(&Input::new(
                self.capture,
                vec![OpenTrace::open(self.plugin, trace, Vec::new())?],
                machine,
                tuning,
            ))
        };
        decode().map_err(|error| error.to_string())
    }

    /// Decodes in each tuning, and gives the one result.
    fn agrees(&self, trace: Trace<'_>) -> Result<Vec<Digested>, String> {
        let expected = self.decode(&trace, TUNINGS[0])?;
        for tuning @ (threads, unit_bytes, batch_len) in TUNINGS[1..].iter().copied() {
            if let Some((found, _)) = self
                .decode(&trace, tuning)?
                .iter()
                .zip(&expected)
                .find(|(found, expected)| found != expected)
            {
                return Err(format!(
                    "{} changes with -j {threads} --unit-bytes {unit_bytes} --batch-len {batch_len}",
                    found.stream
                ));
            }
        }
        Ok(expected)
    }

    /// A plugin may refuse to open a trace, but not by a panic.
    fn refuses_or_survives(&self, trace: Trace<'_>) -> Finding {
        match self.plugin.decoder.open(&trace).map(drop) {
            Err(reason) if reason.starts_with("panicked") => Err(reason),
            Err(_) => Ok(String::new()),
            Ok(()) => self.decode(&trace, TUNINGS[0]).map(|_| String::new()),
        }
    }
}
