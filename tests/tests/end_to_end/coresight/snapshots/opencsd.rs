//! Reading what OpenCSD's `trc_pkt_lister` printed for a snapshot.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::read_to_string;
use std::path::Path;

use flate2::read::GzDecoder;

/// Instructions that ran one after another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub start: u64,
    pub end: u64,
    pub instructions: u64,
}

/// The ranges of each trace ID. Those that adjoin are joined, since decoders cut them differently.
#[derive(Debug, Default)]
pub struct Flow(pub BTreeMap<u64, Vec<Range>>);

impl Flow {
    pub fn instructions(&self) -> u64 {
        self.0.values().flatten().map(|range| range.instructions).sum()
    }

    pub fn push(&mut self, trace_id: u64, range: Range) {
        let ranges = self.0.entry(trace_id).or_default();
        match ranges.last_mut() {
            Some(last) if last.end == range.start => {
                (last.end, last.instructions) = (range.end, last.instructions + range.instructions);
            }
            _ => ranges.push(range),
        }
    }
}

pub fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap_or_else(|_| panic!("hex: {text}"))
}

fn between<'a>(text: &'a str, before: &str, after: char) -> Option<&'a str> {
    text.split_once(before)?.1.split(after).next()
}

/// The master, port, value and ticks of the STM or ITM record on a line, as CSV. The DWT's packets
/// and the ITM's times are not covered.
pub fn software_element(line: &str) -> Option<String> {
    let number = |text: Option<&str>| {
        text.filter(|it| !it.contains('?')).map_or(String::new(), |it| hex(it).to_string())
    };
    if let Some((_, write)) = line.split_once("ELEM_ITMTRACE(") {
        let port = number(Some(between(write, "ITM_SWIT (ch: ", ';')?));
        return Some(format!(",{port},{:#x},", hex(between(write, "Data: ", ')')?)));
    }
    let (_, element) = line.split_once("ELEM_SWTRACE(")?;
    let has_port = !element.contains("Freq");
    let [master, port] = [("Ma:", ';'), ("Ch:", ')')]
        .map(|(key, end)| number(between(element, key, end).filter(|_| has_port)));
    let value = between(element, ") 0x", ';').map_or(String::new(), |it| format!("{:#x}", hex(it)));
    Some(format!("{master},{port},{value},{}", number(between(element, "TS=", ']'))))
}

/// Each trace ID and what follows it on its line.
fn lines(text: &str) -> impl Iterator<Item = (u64, &str)> {
    text.lines().filter_map(|line| {
        let (id, rest) = line.split_once("; ID:")?.1.split_once("; ")?;
        Some((hex(id), rest))
    })
}

#[derive(Debug)]
pub struct Packet<'a> {
    pub bytes: Vec<u64>,
    pub meaning: &'a str,
}

impl Packet<'_> {
    /// The address in one of OpenCSD's packets, if all of it is known.
    pub fn address(&self) -> Option<u64> {
        let digits = between(self.meaning, "Addr=0x", ';')?.split([' ', ',']).next()?;
        (!digits.contains('?')).then(|| hex(digits))
    }

    /// The time in one of OpenCSD's packets.
    pub fn timestamp(&self) -> Option<u64> {
        let text =
            ["TS=0x", "Updated val = 0x"].iter().find_map(|key| between(self.meaning, key, ';'));
        text?.split(' ').next().map(hex)
    }

    /// The cycle count in one of OpenCSD's ETMv3 and PTM packets.
    pub fn cycles(&self) -> Option<&str> {
        between(self.meaning, "Cycles=", ';').map(str::trim)
    }

    /// The atoms in one of OpenCSD's packets, without ETMv3's waits.
    pub fn atoms(&self) -> Option<String> {
        let is_atoms = |word: &&str| word.chars().all(|atom| "ENW".contains(atom));
        let atoms = self.meaning.split("; ").nth(1).map(str::trim).filter(is_atoms)?;
        Some(atoms.replace('W', "")).filter(|atoms| !atoms.is_empty())
    }
}

pub type Packets<'a> = BTreeMap<u64, Vec<Packet<'a>>>;

pub struct Listing(String);

impl Listing {
    pub fn software_elements(&self) -> Vec<String> {
        self.0.lines().filter_map(software_element).collect()
    }

    pub fn read(path: &Path) -> Self {
        Self(read_to_string(GzDecoder::new(File::open(path).unwrap())).unwrap())
    }

    /// Every range but `faulty`, which must occur once.
    pub fn flow(&self, mut faulty: Option<Range>) -> Flow {
        let range = |text: &str| {
            let text = text.strip_prefix("OCSD_GEN_TRC_ELEM_INSTR_RANGE(exec range=")?;
            let (start, text) = text.split_once(':')?;
            let (end, text) = text[1..].split_once(']')?;
            let instructions = between(text, "(", ')')?.parse().ok()?;
            Some(Range { start: hex(start), end: hex(end), instructions })
        };
        let mut flow = Flow::default();
        for (id, text) in lines(&self.0) {
            if let Some(range) = range(text)
                && faulty.take_if(|faulty| *faulty == range).is_none()
            {
                flow.push(id, range);
            }
        }
        assert_eq!(faulty, None, "OpenCSD does not have this range");
        flow
    }

    /// The whole packets of each source of software trace, or else of instruction trace.
    pub fn packets(&self, of_software: bool) -> Packets<'_> {
        const NOT_PACKETS: [&str; 4] = ["I_NOT_SYNC", "NOTSYNC", "I_INCOMPLETE", "INCOMPLETE"];
        let mut packets = Packets::new();
        for buffer in self.0.split("=== buffer") {
            let software: Vec<u64> = (buffer.lines())
                .filter(|line| line.contains("printer STM") || line.contains("printer ITM"))
                .filter_map(|line| line.rsplit(' ').next().map(hex))
                .collect();
            // In a buffer without frames, only the decoded lines have the right ID.
            let only_id = lines(buffer).find(|(_, text)| text.starts_with("OCSD_GEN"));
            for (id, text) in lines(buffer).filter(|(id, _)| software.contains(id) == of_software) {
                let Some((bytes, meaning)) = text.split_once("];\t") else { continue };
                if !NOT_PACKETS.iter().any(|name| meaning.starts_with(name)) {
                    let id = only_id.filter(|_| id == 0).map_or(id, |(id, _)| id);
                    let bytes = bytes[1..].split_whitespace().map(hex).collect();
                    packets.entry(id).or_default().push(Packet { bytes, meaning });
                }
            }
        }
        packets
    }
}
