//! Where each thread was when its trace ended, with names and source lines.

use std::sync::Arc;

use hwtrace_capture::Result;
use hwtrace_engine::{DerivedColumn, Input, Place, Query, UNKNOWN};
use hwtrace_plugin_api::{Mode, NO_ADDRESS, NO_ID, NO_TIME, Whereabouts};

use crate::flow::TransferKind;
use crate::stacks::{StackEnd, StackEnds};

#[derive(Clone, Debug)]
pub struct Backtrace {
    /// This and the next two are `None` if the trace does not say.
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub cpu: Option<u32>,
    pub comm: Arc<str>,
    /// The thread's last timestamp, in nanoseconds.
    pub time: Option<u64>,
    /// The exception that the thread did not come back from. A fault is preferred to other kinds.
    pub exception: Option<ThreadException>,
    /// The innermost first.
    pub frames: Vec<BacktraceFrame>,
}

#[derive(Clone, Copy, Debug)]
pub struct ThreadException {
    /// `fault`, `syscall` or `interrupt`.
    pub kind: &'static str,
    /// The index of the frame that took it. The frames before that one are its handler's.
    pub frame: usize,
}

#[derive(Clone, Debug)]
pub struct BacktraceFrame {
    /// The instruction that ran last or took an exception, or else the address that a call returns to.
    pub ip: u64,
    /// This and the next two are `[unknown]` if they cannot be found.
    pub symbol: String,
    pub dso: String,
    pub srcline: String,
    /// Whether it was inlined into the next frame.
    pub inlined: bool,
    /// Whether it is from before a loss of trace or a switch of coroutines, and may be another by now.
    pub assumed: bool,
}

/// The threads that took a fault come first, and then those whose trace ends latest.
pub fn backtraces<'a>(input: &'a Input<'a>) -> Result<Query<'a, Vec<Backtrace>>> {
    let ends = StackEnds::new(input, input.flow_trace_for("backtrace")?);
    Ok(Query::of(ends).then(move |ends, _| {
        let mut ends = ends.finish();
        let has_fault =
            |end: &StackEnd| end.exceptions.iter().any(|it| it.kind == TransferKind::Fault);
        ends.sort_by_key(|end| std::cmp::Reverse((has_fault(end), end.moment.time)));
        let mut threads = input.tuning.map(&ends, |end| describe(input, end));
        threads.retain(|(_, has_chosen_code)| *has_chosen_code);
        if threads.is_empty() {
            return Err(input.nothing_selected());
        }
        Ok(threads.into_iter().map(|(thread, _)| thread).collect())
    }))
}

/// Also says whether any frame passes the code filters.
fn describe(input: &Input<'_>, end: &StackEnd) -> (Backtrace, bool) {
    let (machine, time) = (&input.machine, end.moment.time);
    let context = Place::new(machine, end.moment.context, None).context;
    // A kernel's context sees the user's code too, and the thread may have frames in both.
    let in_kernel = Whereabouts { time, cpu: context.cpu, tid: context.tid, mode: Mode::KERNEL };
    let views = [end.moment.context, machine.locate(&in_kernel).context];
    let stop = end.exceptions.iter().rfind(|it| it.kind == TransferKind::Fault);
    let (stop, mut exception) = (stop.or(end.exceptions.first()), None);
    let (mut frames, mut has_chosen_code) = (Vec::new(), false);

    for depth in (0..end.frames.len().max(1)).rev() {
        let callee = end.frames.get(depth + 1);
        let mut ip = callee.map_or(end.address, |callee| callee.returns_to);
        if ip == NO_ADDRESS {
            ip = end.frames.get(depth).map_or(0, |frame| frame.address);
        }
        // A call and a system call come back to the next instruction, which may be on another line.
        let taken = end.exceptions.iter().find(|it| it.depth.max(1) == depth + 1);
        let is_after = match taken {
            Some(exception) => exception.kind == TransferKind::SystemCall,
            None => callee.is_some_and(|it| !it.is_handler && it.returns_to != NO_ADDRESS),
        };
        if let Some(stop) = stop.filter(|it| it.depth.max(1) == depth + 1) {
            exception = Some(ThreadException { kind: stop.kind.name(), frame: frames.len() });
        }
        let places =
            views.map(|view| Place::new(machine, view, Some(ip.saturating_sub(is_after.into()))));
        let place = places[usize::from(places[0].mapping.is_none())];
        let (first, address) = (frames.len(), place.address.unwrap_or(ip));
        add_frames(place, ip, depth < end.assumed, &mut frames);
        has_chosen_code |= frames[first..].iter().any(|frame| {
            let name = || Some(frame.symbol.as_str()).filter(|&name| name != UNKNOWN);
            input.selection.admits_function(place.mapping, address, name)
        });
    }
    let [pid, tid, cpu] =
        [context.pid, context.tid, context.cpu].map(|it| (it != NO_ID).then_some(it));
    let (comm, time) = (context.comm.clone(), (time != NO_TIME).then_some(time));
    (Backtrace { pid, tid, cpu, comm, time, exception, frames }, has_chosen_code)
}

/// Adds the frame at `place`, after one for each function that is inlined there if those are shown.
fn add_frames(place: Place<'_>, ip: u64, assumed: bool, frames: &mut Vec<BacktraceFrame>) {
    let code = place.mapping.zip(place.address);
    let [dso, srcline] =
        [DerivedColumn::DSO, DerivedColumn::SRCLINE].map(|it| it.value(place).to_string());
    let symbol = code.and_then(|(mapping, address)| mapping.symbol(address));
    let symbol = symbol.map_or(UNKNOWN, |symbol| symbol.name).to_owned();
    let mut own = BacktraceFrame { ip, symbol, dso, srcline, inlined: false, assumed };
    let sources = code.filter(|(mapping, _)| mapping.shows_inlined).map(|(it, at)| it.frames(at));
    for [inner, outer] in sources.unwrap_or_default().array_windows() {
        let symbol = inner.function.as_deref().unwrap_or(UNKNOWN).to_owned();
        frames.push(BacktraceFrame { symbol, inlined: true, ..own.clone() });
        own.srcline =
            outer.file.as_ref().map_or(UNKNOWN.into(), |it| format!("{it}:{}", outer.line));
    }
    frames.push(own);
}
