//! The capture's records about threads and memory, as perf prints them.

use hwtrace_capture::BuildId;
use hwtrace_capture::perf::layout::{self, misc, record};
use hwtrace_capture::perf::{Body, Record, record_name};
use zerocopy::FromBytes;

use super::options::ScriptOptions;

/// `PERF_RECORD_MISC_SWITCH_OUT_PREEMPT`.
const PREEMPTED: u16 = 1 << 14;
const MAP_SHARED: u32 = 1;

pub fn is_shown(options: &ScriptOptions, kind: u32) -> bool {
    match kind {
        record::MMAP | record::MMAP2 => options.show_mmap_events,
        record::COMM | record::FORK | record::EXIT => options.show_task_events,
        record::SWITCH | record::SWITCH_CPU_WIDE => options.show_switch_events,
        record::LOST => options.show_lost_events,
        _ => false,
    }
}

pub fn describe(record: &Record<'_>, body: Body<'_>) -> String {
    let text = String::from_utf8_lossy;
    let id = |id: zerocopy::little_endian::U32| id.get().cast_signed();
    let details = match body {
        Body::Mmap { map, build_id, filename, .. } => {
            let [start, len, offset] =
                [map.start, map.len, map.pgoff].map(|word| match word.get() {
                    0 => "0".to_owned(),
                    word => format!("{word:#x}"),
                });
            let (file, access) = file_and_access(record, build_id);
            let (pid, tid, path) = (id(map.pid), id(map.tid), text(filename));
            format!(" {pid}/{tid}: [{start}({len}) @ {offset}{file}]: {access} {path}")
        }
        Body::Comm { thread, comm } => {
            let exec = if record.has(misc::COMM_EXEC) { " exec" } else { "" };
            format!("{exec}: {}:{}/{}", text(comm), id(thread.pid), id(thread.tid))
        }
        Body::Fork(task) | Body::Exit(task) => {
            format!("({}:{}):({}:{})", id(task.pid), id(task.tid), id(task.ppid), id(task.ptid))
        }
        Body::Switch { next_prev } => {
            let (way, side) = match (record.has(misc::SWITCH_OUT), record.has(PREEMPTED)) {
                (false, _) => ("IN", "prev"),
                (true, false) => ("OUT", "next"),
                (true, true) => ("OUT preempt", "next"),
            };
            let other =
                next_prev.map(|it| format!("  {side} pid/tid: {:5}/{:<5}", id(it.pid), id(it.tid)));
            format!(" {way:11}{}", other.unwrap_or_default())
        }
        Body::Lost(count) => format!(" lost {count}"),
        _ => String::new(),
    };
    format!("PERF_RECORD_{}{details}", record_name(record.kind).unwrap_or_default())
}

fn file_and_access(record: &Record<'_>, build_id: &[u8]) -> (String, String) {
    let after_map = size_of::<layout::EventHeader>() + size_of::<layout::Mmap>();
    let more = layout::Mmap2::ref_from_prefix(&record.bytes[after_map..]).ok();
    let Some((more, _)) = more.filter(|_| record.kind == record::MMAP2) else {
        return (String::new(), if record.has(misc::MMAP_DATA) { "r" } else { "x" }.into());
    };
    let word = |index: usize| u64::from_le_bytes(more.identity.as_chunks().0[index]);
    let file = match BuildId::new(build_id) {
        Some(id) => format!(" <{id}>"),
        None => format!(" {:02x}:{:02x} {} {}", word(0) as u32, word(0) >> 32, word(1), word(2)),
    };
    let allowed = |(letter, bit)| if more.prot.get() >> bit & 1 == 1 { letter } else { '-' };
    let sharing = if more.flags.get() & MAP_SHARED == 0 { 'p' } else { 's' };
    (file, "rwx".chars().zip(0u32..).map(allowed).chain([sharing]).collect())
}
