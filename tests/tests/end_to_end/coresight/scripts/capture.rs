//! Turns the `[capture]` of a script into a perf.data.

use std::fs;

use anyhow::{Context, Result, bail};
use hwtrace_tests::Case;
use hwtrace_tests::coresight::Packets;
use hwtrace_tests::perf::{Mapping, PerfData, aux_flag};

use super::packets;
use super::script::Script;

pub struct Capture {
    /// The sink's bytes, if the case is only packets and one program, and OpenCSD can judge it.
    pub for_opencsd: Option<Vec<u8>>,
}

impl Capture {
    pub fn write(script: &Script, case: &Case) -> Result<Self> {
        let mut writer = Writer {
            script,
            case,
            perf: script.setup.create(case.data())?,
            packets: Packets::new(),
            pieces: Vec::new(),
            mappings: script.programs.iter().map(|(path, elf)| case.install(path, elf)).collect(),
        };
        if !script.capture.statements().any(|words| words[0] == "mmap") {
            writer.perf.exec("prog");
            for mapping in &writer.mappings {
                writer.perf.mmap(mapping);
            }
        }
        writer.perf.itrace_start().time(1000);

        let mut only_packets = script.programs.len() == 1 && !script.opencsd_differs;
        for words in script.capture.statements() {
            only_packets &= writer.statement(&words).with_context(|| words.join(" "))?;
        }
        let sink = script.setup.sink_bytes(writer.perf.stamp.cpu, writer.packets.bytes());
        if !sink.is_empty() {
            writer.aux(0);
        }
        writer.perf.finish()?;
        Ok(Self { for_opencsd: only_packets.then_some(sink) })
    }
}

struct Writer<'a> {
    script: &'a Script,
    case: &'a Case,
    perf: PerfData,
    packets: Packets,
    /// AUX records that wait for their AUXTRACE record.
    pieces: Vec<Vec<u8>>,
    mappings: Vec<Mapping>,
}

impl Writer<'_> {
    /// Returns whether the statement was a packet.
    fn statement(&mut self, words: &[&str]) -> Result<bool> {
        let value = |word| self.script.labels.resolve(word);
        match *words {
            ["cpu", cpu] => _ = self.perf.cpu(cpu.parse()?),
            ["time", time] => _ = self.perf.time(value(time)?),
            ["process", pid] => _ = self.perf.process(pid.parse()?),
            ["exec", name] => _ = self.perf.exec(name),
            ["fork", pid] => _ = self.perf.fork(pid.parse()?, pid.parse()?),
            ["thread", pid, tid] => _ = self.perf.fork(pid.parse()?, tid.parse()?),
            ["switch", pid] => _ = self.perf.switch_to(pid.parse()?, pid.parse()?),
            ["mmap", path] => {
                let mapping = self.mappings.iter().find(|mapping| mapping.path == path);
                self.perf.mmap(mapping.context("no such program")?);
            }
            ["remove", path] => fs::remove_file(self.case.path(format!("symfs{path}")))?,
            ["poke", address, old, new] => {
                let opcode = |word| value(word).map(|opcode| (opcode as u32).to_le_bytes());
                self.perf.text_poke(value(address)?, &opcode(old)?, &opcode(new)?);
            }
            ["snapshot", copies] => self.snapshot(copies.parse()?),
            ["piece"] => self.piece(),
            ["aux"] => self.aux(0),
            ["aux", flag] => self.aux(flag_named(flag)?),
            _ => {
                packets::send(&mut self.packets, words, self.script, self.perf.stamp.tid)?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn piece(&mut self) {
        let trace = std::mem::take(&mut self.packets).take();
        self.pieces.push(self.script.setup.sink_bytes(self.perf.stamp.cpu, &trace));
    }

    /// An AUX record that gives the end of its data, which perf copies out `copies` times.
    fn snapshot(&mut self, copies: usize) {
        self.piece();
        let data = std::mem::take(&mut self.pieces).concat();
        let (size, flags) = (data.len() as u64, self.script.setup.aux_flags());
        let place = self.perf.reserve(size);
        self.perf.aux(place.offset + size, size, flags | aux_flag::OVERWRITE);
        for _ in 0..copies {
            self.perf.auxtrace(place, &data);
        }
    }

    fn aux(&mut self, flags: u64) {
        self.piece();
        let pieces = Vec::from_iter(self.pieces.iter().map(Vec::as_slice));
        self.perf.traces(&pieces, self.script.setup.aux_flags() | flags);
        self.pieces.clear();
    }
}

fn flag_named(name: &str) -> Result<u64> {
    Ok(match name {
        "truncated" => aux_flag::TRUNCATED,
        "partial" => aux_flag::PARTIAL,
        "collision" => aux_flag::COLLISION,
        _ => bail!("unknown flag `{name}`"),
    })
}
