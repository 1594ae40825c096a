//! Each thread's last stack, for a terminal or for programs.

use std::io::{self, Write};

use hwtrace_analysis::backtrace::{Backtrace, BacktraceFrame, ThreadException, backtraces};
use hwtrace_capture::Result;
use hwtrace_capture::text::{printable, seconds};
use hwtrace_engine::{Health, Input, Query, UNKNOWN, Value};
use serde_json::json;

use crate::destination::Destination;
use crate::summary::{problems_json, write_after};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BacktraceFormat {
    Text,
    Json,
}

pub fn backtrace<'a>(
    input: &'a Input<'a>,
    format: BacktraceFormat,
    mut out: Destination,
) -> Result<Query<'a, ()>> {
    Ok(backtraces(input)?.then(move |threads, health| {
        match format {
            BacktraceFormat::Text => threads.iter().try_for_each(|it| write_text(it, &mut out)),
            BacktraceFormat::Json => write_json(&threads, health, &mut out),
        }?;
        out.commit()
    }))
}

fn write_text(thread: &Backtrace, out: &mut dyn Write) -> io::Result<()> {
    let heading = [
        Some(thread.tid.map_or("An unknown thread".to_owned(), |tid| format!("Thread {tid}"))),
        thread.tid.map(|_| format!("({})", printable(&thread.comm))),
        thread.cpu.map(|cpu| format!("on CPU {cpu}")),
        thread.time.map(|time| format!("at {}", seconds(time))),
    ];
    let ending = match thread.exception {
        Some(ThreadException { kind, frame }) => format!("{kind} in frame #{frame}"),
        None => "running".to_owned(),
    };
    writeln!(out, "{}: {ending}", Vec::from_iter(heading.into_iter().flatten()).join(" "))?;
    for (index, frame) in thread.frames.iter().enumerate() {
        let BacktraceFrame { ip, symbol, dso, srcline, inlined, assumed } = frame;
        let when = |is_so: bool, text| if is_so { text } else { "" };
        let source = if srcline == UNKNOWN { String::new() } else { format!(" at {srcline}") };
        let (inlined, assumed) = (when(*inlined, " (inlined)"), when(*assumed, " (assumed)"));
        let line = format!("#{index:<3} {ip:#018x} {symbol}{source} ({dso}){inlined}{assumed}");
        writeln!(out, "{}", printable(&line))?;
    }
    writeln!(out)
}

fn write_json(threads: &[Backtrace], health: &Health, out: &mut dyn Write) -> io::Result<()> {
    let frame = |BacktraceFrame { ip, symbol, dso, srcline, inlined, assumed }: &BacktraceFrame| {
        json!({
            "ip": Value::Hex(*ip), "symbol": symbol, "srcline": srcline, "dso": dso,
            "inlined": inlined, "assumed": assumed,
        })
    };
    write!(out, "{{\"threads\":[")?;
    for (index, Backtrace { pid, tid, cpu, comm, time, exception, frames }) in
        threads.iter().enumerate()
    {
        let thread = json!({
            "pid": pid, "tid": tid, "comm": &**comm, "cpu": cpu, "time": time,
            "exception": exception.map(|it| json!({ "kind": it.kind, "frame": it.frame })),
            "frames": Vec::from_iter(frames.iter().map(frame)),
        });
        write_after(if index == 0 { "" } else { "," }, &thread, out)?;
    }
    write_after("],\"problems\":", &problems_json(health), out)?;
    writeln!(out, "}}")
}
