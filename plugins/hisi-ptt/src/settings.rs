//! What was traced: the event's terms, the user's options, and what follows from them.

use hwtrace_plugin_api::{
    Description, OptionSpec, OptionType, Result, Str, Trace, bad_option, queues,
};

use crate::entry::{EntryFormat, bits};
use crate::first_entries::FirstEntries;
use crate::time::TimeEncoding;

pub const OPTIONS: &[OptionSpec<'_>] = &[
    OptionSpec::new("format", OptionType::TEXT, "4dw or 8dw, if the entries do not show which"),
    OptionSpec::new("direction", OptionType::INTEGER, "The direction term of a raw buffer, 0 to 3"),
    OptionSpec::new("root_bus", OptionType::TEXT, "The root ports' bus in hex, as lspci gives it"),
    OptionSpec::new(
        "time",
        OptionType::TEXT,
        "counter or delta, in place of what the entries show",
    ),
];

pub const TYPES: [&str; 3] = ["posted", "non-posted", "completion"];
const NON_POSTED_AND_COMPLETION: u32 = 0b110;

impl EntryFormat {
    pub(crate) fn from_option(name: Str<'_>) -> Result<Self> {
        match &*name.text().to_lowercase() {
            "4dw" => Ok(Self::FourDw),
            "8dw" => Ok(Self::EightDw),
            name => Err(bad_option(format!("format is {name:?}; use 4dw or 8dw"))),
        }
    }
}

/// The terms of a `hisi_ptt` event, from its attr's `config`.
#[derive(Clone, Copy)]
struct Terms {
    filter: u32,
    direction: u32,
    types: u32,
    format: EntryFormat,
}

impl Terms {
    fn new(config: u64) -> Self {
        let (low, high) = (config as u32, (config >> 32) as u32);
        Self {
            filter: bits(low, 19, 0),
            direction: bits(low, 23, 20),
            types: bits(low, 31, 24),
            format: if bits(high, 3, 0) == 1 { EntryFormat::EightDw } else { EntryFormat::FourDw },
        }
    }

    fn describe_filter(self) -> String {
        let value = bits(self.filter, 15, 0);
        let meaning = if bits(self.filter, 19, 19) == 1 {
            format!("root ports {}", list((0..16).filter(|port| value >> port & 1 == 1)))
        } else {
            format!("requester {:02x}:{:02x}.{}", value >> 8, bits(value, 7, 3), value & 7)
        };
        format!("{:#07x} ({meaning})", self.filter)
    }

    fn describe_types(self) -> String {
        let traced = TYPES.iter().enumerate().filter(|(bit, _)| self.types >> bit & 1 == 1);
        format!("{} ({})", self.types, list(traced.map(|(_, name)| name)))
    }
}

fn list(items: impl Iterator<Item = impl ToString>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The requests whose completions are also in the trace, when both directions are captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatchedRequests {
    /// Requests from devices. The host's requests are traced too, but their completions are not.
    Devices,
    /// Requests from the host. Devices' requests are not traced, though their completions are.
    Host,
}

pub struct TraceSettings {
    pub format: EntryFormat,
    /// The second word of `AUXTRACE_INFO`, unless it is absent or 0. Other values mean that the
    /// header words are not laid out as PCIe's.
    pub unknown_pattern: Option<u64>,
    pub time_encoding: TimeEncoding,
    terms: Option<Terms>,
    direction: Option<u32>,
    /// The root bus for each queue, since each traced PTT has a queue of its own.
    pub root_buses: Vec<u8>,
    /// The format that the entries show.
    detected: Option<EntryFormat>,
    /// Why `time_encoding` was chosen, in words for the user.
    time_encoding_cause: &'static str,
}

impl TraceSettings {
    pub fn new(trace: &Trace<'_>) -> Result<Self> {
        let terms = trace.config(0).map(Terms::new);
        let detected = trace.chunks.iter().find_map(|chunk| EntryFormat::detect(&chunk.data));
        let format = match trace.option("format") {
            Some(name) => EntryFormat::from_option(name)?,
            // 4DW is the term's default and has no marker, so any sign of 8DW outweighs it.
            None if terms.is_some_and(|terms| terms.format == EntryFormat::EightDw) => {
                EntryFormat::EightDw
            }
            None => detected.unwrap_or(EntryFormat::FourDw),
        };
        let direction = option(trace, "direction", "0 to 3", |text| {
            text.parse().ok().filter(|&direction| direction <= 3)
        })?;
        let root_bus = option(trace, "root_bus", "00 to ff", |text| {
            u8::from_str_radix(text.trim_start_matches("0x"), 16).ok()
        })?;
        let time_encoding = option(trace, "time", "counter or delta", |text| match text {
            "counter" => Some(TimeEncoding::Counter),
            "delta" => Some(TimeEncoding::Delta),
            _ => None,
        })?;
        let sample = |queue| FirstEntries::new(&trace.chunks.as_slice()[queue], format);
        let samples: Vec<_> = queues(&trace.chunks).map(sample).collect();
        let (time_encoding, time_encoding_cause) =
            match (time_encoding, samples.iter().find_map(FirstEntries::time_encoding)) {
                (Some(chosen), _) => (chosen, "as the option says"),
                (None, Some(shown)) => (shown, "as the entries show"),
                (None, None) => (TimeEncoding::Delta, "since the entries do not decide"),
            };
        let root_bus = |sample: &FirstEntries| root_bus.or_else(|| sample.root_bus()).unwrap_or(0);
        Ok(Self {
            format,
            unknown_pattern: trace.info_words().get(1).copied().filter(|&pattern| pattern != 0),
            time_encoding,
            terms,
            direction: direction.or(terms.map(|terms| terms.direction)),
            root_buses: samples.iter().map(root_bus).collect(),
            detected,
            time_encoding_cause,
        })
    }

    /// The requests that the table of transactions has, if there can be one.
    pub fn matched(&self) -> Option<MatchedRequests> {
        self.matching().ok().filter(|_| self.unknown_pattern.is_none())
    }

    /// Which requests the recording's terms let be matched with completions, or why none.
    fn matching(&self) -> Result<MatchedRequests, &'static str> {
        let types = self.terms.map_or(NON_POSTED_AND_COMPLETION, |terms| terms.types);
        match (self.format, self.direction) {
            (EntryFormat::EightDw, _) => {
                Err("8DW captures one direction. Record with format=0 and direction=2 or 3")
            }
            (_, None) => Err("a raw buffer does not say its direction. Set the direction option"),
            (_, Some(0 | 1 | 4..)) => {
                Err("one direction was captured. Record with direction=2 or 3")
            }
            _ if types & NON_POSTED_AND_COMPLETION != NON_POSTED_AND_COMPLETION => {
                Err("the type term leaves out requests or completions. Record with type=6 or 7")
            }
            (_, Some(2)) => Ok(MatchedRequests::Devices),
            (_, Some(3)) => Ok(MatchedRequests::Host),
        }
    }

    pub fn describe(&self, description: &mut Description<'_>) {
        let mut fact = |name: &str, value: String| description.fact(name.into(), (*value).into());
        if let Some(terms) = self.terms {
            fact("filter", terms.describe_filter());
            fact("type", terms.describe_types());
        }
        fact("direction", self.describe_direction());
        match self.terms.map(|terms| terms.format).filter(|&format| format != self.format) {
            Some(other) => fact("format", format!("{} (the event says {other})", self.format)),
            None => fact("format", self.format.to_string()),
        }
        match self.unknown_pattern {
            Some(pattern) => fact("pattern", format!("{pattern} (unknown)")),
            None => fact("time", self.describe_time()),
        }
        for note in self.notes() {
            description.note((*note).into());
        }
    }

    fn describe_direction(&self) -> String {
        let Some(direction) = self.direction else { return "unknown".to_owned() };
        let meaning = match (self.format, direction) {
            (EntryFormat::FourDw, 0) => "inbound",
            (_, 1) => "outbound",
            (EntryFormat::FourDw, 2) => "outbound, and inbound requests and class B completions",
            (EntryFormat::FourDw, 3) => "outbound, and inbound class A completions",
            (EntryFormat::EightDw, 2) => "inbound requests and class B completions",
            (EntryFormat::EightDw, 3) => "inbound class A completions",
            _ => "reserved",
        };
        format!("{direction} ({meaning})")
    }

    fn describe_time(&self) -> String {
        let time_encoding = match self.time_encoding {
            TimeEncoding::Counter => "a counter",
            TimeEncoding::Delta => "the ticks since the last TLP",
        };
        format!("{time_encoding}, {}", self.time_encoding_cause)
    }

    fn notes(&self) -> Vec<String> {
        if let Some(pattern) = self.unknown_pattern {
            return vec![format!(
                "This capture has data pattern {pattern}, whose header words are not plain PCIe, \
                 so its entries are kept as raw words. Record with pattern=0 to decode them."
            )];
        }
        if (self.format, self.detected) == (EntryFormat::EightDw, Some(EntryFormat::FourDw)) {
            return vec![
                "The entries do not look like 8DW. Try the option hisi-ptt.format=4dw.".into(),
            ];
        }
        let matching = match self.matching() {
            Err(reason) => {
                format!("Matching requests with completions is not possible: {reason}.")
            }
            Ok(MatchedRequests::Devices) => format!(
                "direction=2 leaves out the completions of the host's own requests (bus {}, \
                 configuration and I/O), so those are not counted as unanswered. If the root \
                 ports are on another bus, set the option hisi-ptt.root_bus.",
                list(self.root_buses.iter().map(|bus| format!("{bus:02x}")))
            ),
            Ok(MatchedRequests::Host) => {
                "direction=3 leaves out devices' requests, so only the host's are matched.".into()
            }
        };
        let other = if self.time_encoding == TimeEncoding::Delta { "counter" } else { "delta" };
        let time = format!(
            "The time field is read as {}. The option hisi-ptt.time={other} reads it the other way.",
            self.describe_time()
        );
        let overruns = "The driver cannot report overruns, so a busy link can lose TLPs unseen. \
                        A narrower filter or type makes that less likely.";
        let mut notes = vec![matching, overruns.into(), time];
        if self.format == EntryFormat::FourDw {
            let limit = match self.time_encoding {
                TimeEncoding::Counter => "wraps every 2048 ticks",
                TimeEncoding::Delta => "holds at most 2047 ticks",
            };
            notes.push(format!(
                "4DW time {limit}, so it is ambiguous wherever the link was idle for that long: \
                 times and latencies are lower bounds."
            ));
            notes.push("4DW does not carry poison, traffic class, attributes or PASID.".into());
        }
        notes
    }
}

fn option<T>(
    trace: &Trace<'_>,
    name: &str,
    choices: &str,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<Option<T>> {
    let Some(value) = trace.option(name) else { return Ok(None) };
    let parsed = parse(&value.text().to_lowercase());
    parsed.map(Some).ok_or_else(|| bad_option(format!("{name} is {value}; use {choices}")))
}
