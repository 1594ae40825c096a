//! The start of a line: its thread, time, period and event.

use hwtrace_analysis::itrace::TraceSample;
use hwtrace_capture::text::printable;
use hwtrace_plugin_api::{ContextId, Mode};
use hwtrace_program::machine::{Context, Machine};

use super::fields::ScriptFields;
use super::layout::LineLayout;
use super::options::{ScriptOptions, TimeBase};
use super::text_cache::TextCache;
use crate::encode::Encode;

/// With more sources and events than this, some share a cached prefix.
const MAX_PREFIXES: usize = 1 << 10;

/// What times are counted from.
#[derive(Clone, Copy)]
enum TimeOrigin {
    Boot,
    First(Option<u64>),
    Previous(Option<u64>),
}

/// The last prefix for one event from one source. Most lines start as the one before did.
#[derive(Clone, Default)]
struct CachedPrefix {
    /// Its event, context and period.
    key: Option<(usize, ContextId, u64)>,
    time: u64,
    text: Vec<u8>,
    /// Where its time starts and ends.
    time_span: (usize, usize),
}

#[derive(Clone)]
pub struct PrefixWriter<'a> {
    machine: &'a Machine,
    nanoseconds: bool,
    origin: TimeOrigin,
    events: usize,
    last: Vec<CachedPrefix>,
    threads: TextCache<(usize, ContextId)>,
}

impl<'a> PrefixWriter<'a> {
    pub fn new(machine: &'a Machine, options: &ScriptOptions, events: usize) -> Self {
        let origin = match options.time_base {
            TimeBase::Clock => TimeOrigin::Boot,
            TimeBase::FirstLine => TimeOrigin::First(None),
            TimeBase::PreviousLine => TimeOrigin::Previous(None),
        };
        let (last, threads) = Default::default();
        Self { machine, nanoseconds: options.ns, origin, events, last, threads }
    }

    #[inline]
    pub fn of(&mut self, layout: &LineLayout<'_>, sample: &TraceSample<'_>) -> &[u8] {
        let time = if layout.fields.has(ScriptFields::TIME) { self.shown(sample.time) } else { 0 };
        let slot = (sample.source * self.events + sample.event) % MAX_PREFIXES;
        let key = Some((sample.event, sample.ip.context, sample.period));
        match self.last.get(slot) {
            Some(prefix) if prefix.key == key && prefix.time == time => {}
            Some(prefix) if prefix.key == key => self.change_time(slot, time),
            _ => self.make(slot, layout, sample, time),
        }
        &self.last[slot].text
    }

    pub fn release(&mut self) {
        self.threads.release();
    }

    /// Writes the prefix of a sideband record.
    pub fn write_plain(
        &mut self,
        out: &mut Vec<u8>,
        fields: ScriptFields,
        context: ContextId,
        time: u64,
    ) {
        if let Some(context) = self.machine.context(context) {
            write_thread(out, fields, context, false);
        }
        if fields.has(ScriptFields::TIME) {
            write_time(out, self.shown(time), self.nanoseconds);
        }
    }

    /// A time from its origin, in the unit that is printed.
    #[inline]
    fn shown(&mut self, time: u64) -> u64 {
        let origin = match &mut self.origin {
            TimeOrigin::Boot => 0,
            TimeOrigin::First(first) => *first.get_or_insert(time),
            TimeOrigin::Previous(previous) => previous.replace(time).unwrap_or(time),
        };
        let time = time.saturating_sub(origin);
        if self.nanoseconds { time } else { time / 1000 }
    }

    fn change_time(&mut self, slot: usize, time: u64) {
        let CachedPrefix { text, time_span: (start, end), time: old, .. } = &mut self.last[slot];
        let len = text.len();
        write_time(text, time, self.nanoseconds);
        if text.len() - len == *end - *start {
            text.copy_within(len.., *start);
            text.truncate(len);
        } else {
            let new = text.split_off(len);
            let old = *start..std::mem::replace(end, *start + new.len());
            text.splice(old, new);
        }
        *old = time;
    }

    fn make(&mut self, slot: usize, layout: &LineLayout<'_>, sample: &TraceSample<'_>, time: u64) {
        if slot >= self.last.len() {
            self.last.resize_with(slot + 1, CachedPrefix::default);
        }
        let (prefix, fields, context) = (&mut self.last[slot], layout.fields, sample.ip.context);
        (prefix.key, prefix.time) = (Some((sample.event, context, sample.period)), time);
        let text = &mut prefix.text;
        text.clear();
        self.threads.write(text, (sample.event, context), |text| {
            if let Some(context) = self.machine.context(context) {
                write_thread(text, fields, context, layout.shows_call_chain);
            }
        });
        prefix.time_span.0 = text.len();
        if fields.has(ScriptFields::TIME) {
            write_time(text, time, self.nanoseconds);
        }
        prefix.time_span.1 = text.len();
        if fields.has(ScriptFields::PERIOD) {
            text.right_aligned(10, |text| text.decimal(sample.period));
            text.push(b' ');
        }
        if fields.has(ScriptFields::EVENT) {
            text.text(&layout.name);
            text.text(": ");
        }
    }
}

fn write_thread(out: &mut Vec<u8>, fields: ScriptFields, context: &Context, unpadded: bool) {
    let [pid, tid, cpu] = [context.pid, context.tid, context.cpu].map(u32::cast_signed);
    if fields.has(ScriptFields::COMM) {
        out.right_aligned(if unpadded { 0 } else { 16 }, |out| out.text(&printable(&context.comm)));
        out.push(b' ');
    }
    out.text(&match (fields.has(ScriptFields::PID), fields.has(ScriptFields::TID)) {
        (true, true) => format!("{pid:7}/{tid:<7} "),
        (true, false) => format!("{pid:7} "),
        (false, true) => format!("{tid:7} "),
        (false, false) => String::new(),
    });
    if fields.has(ScriptFields::CPU) {
        out.text(&format!("[{cpu:03}] "));
    }
    if fields.has(ScriptFields::MISC) {
        out.text(match context.mode {
            Mode::KERNEL => "K     ",
            Mode::USER => "U     ",
            Mode::HYPERVISOR => "H     ",
            Mode::GUEST_KERNEL => "G     ",
            Mode::GUEST_USER => "g     ",
            _ => "      ",
        });
    }
}

#[inline]
fn write_time(out: &mut Vec<u8>, time: u64, nanoseconds: bool) {
    let (second, (seconds, fraction)) = match nanoseconds {
        true => (1_000_000_000, (time / 1_000_000_000, time % 1_000_000_000)),
        false => (1_000_000, (time / 1_000_000, time % 1_000_000)),
    };
    out.right_aligned(5, |out| out.decimal(seconds));
    // Adding a leading 1 pads the fraction with zeros, and the point then overwrites it.
    let point = out.len();
    out.decimal(second + fraction);
    out[point] = b'.';
    out.text(": ");
}
