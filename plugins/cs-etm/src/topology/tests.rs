use hwtrace_plugin_api::{HardwareId, Trace};

use super::*;

const ETM4_MAGIC: u64 = 0x4040_4040_4040_4040;

/// Version 1 info, for CPUs whose header gives the trace ID `0x10 + cpu`.
fn info(cpus: u64) -> Vec<u64> {
    let block = |cpu| [ETM4_MAGIC, cpu, 7, 0x40, 0x8000_0010 + cpu, 0, 0x4100_f420, 0x88, 0, 0];
    [1, cpus, 0].into_iter().chain((0..cpus).flat_map(block)).collect()
}

fn open(words: &[u64], ids: &[HardwareId], chunks: &[Chunk<'_>]) -> Result<Topology, String> {
    let info: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let (info, hardware_ids, chunks) = (info[..].into(), ids.into(), chunks.into());
    let trace = Trace { info, hardware_ids, chunks, ..Trace::default() };
    Topology::of_perf(&trace).map_err(|error| error.to_string())
}

fn chunk(cpu: u32, time: u64) -> Chunk<'static> {
    Chunk { data: [0; 16][..].into(), cpu, queue: cpu, time, tid: NO_ID, ..Chunk::default() }
}

fn stream_ids(topology: &Topology) -> Vec<(usize, u8, u32)> {
    let stream_id =
        |source: &TraceSource| (source.buffer, source.stream_id, topology.units[source.unit].cpu);
    topology.sources.iter().map(stream_id).collect()
}

#[test]
fn info_cut_anywhere_is_refused() {
    let words = info(2);
    for len in 0..words.len() {
        assert!(open(&words[..len], &[], &[]).err().unwrap().contains("cut short"), "{len}");
    }
}

#[test]
fn newer_versions_are_refused_by_name() {
    assert!(open(&[3, 0, 0], &[], &[]).err().unwrap().contains("version 3"));
    let id = HardwareId { id: 1 << 60, cpu: 0, tid: 0 };
    assert!(open(&info(1), &[id], &[]).err().unwrap().contains("version 1.0"));
}

#[test]
fn queues_that_share_a_sink_are_one_buffer_in_time_order() {
    let topology = open(&info(2), &[], &[chunk(0, 10), chunk(0, 30), chunk(1, 20)]).unwrap();
    assert_eq!(stream_ids(&topology), [(0, 0x10, 0), (0, 0x11, 1)]);
    let parts: Vec<_> = topology.buffers[0].parts(8..40).collect();
    assert_eq!(parts, [(0, 8..16), (2, 0..16), (1, 0..8)]);
}

#[test]
fn hardware_ids_replace_the_header_and_leave_out_idle_cpus() {
    let id = |cpu, sink: u64| HardwareId { id: 1 << 56 | sink << 8 | 5, cpu, tid: 0 };
    let topology = open(&info(3), &[id(0, 1), id(2, 2)], &[chunk(0, 1), chunk(2, 1)]).unwrap();
    assert_eq!(stream_ids(&topology), [(0, 5, 0), (1, 5, 2)]);
}

#[test]
fn a_thread_that_moves_between_cpus_is_one_source() {
    let chunks = [1, 0].map(|closing_cpu| Chunk { cpu: NO_ID, closing_cpu, ..chunk(0, 0) });
    let topology = open(&info(2), &[], &chunks).unwrap();
    let source = &topology.sources[0];
    assert_eq!(source.stream_id, OWN_STREAM);
    assert_eq!(chunks.map(|chunk| topology.unit(source, &chunk).cpu), [1, 0]);
    assert_eq!(chunks.map(|chunk| topology.buffers[0].own_id(&chunk)), [Some(0x11), Some(0x10)]);
}

#[test]
fn raw_trace_from_an_unlisted_cpu_is_not_guessed_at() {
    let topology = open(&info(1), &[], &[Chunk { flags: 0x100, ..chunk(9, 0) }]).unwrap();
    let config = &topology.units[topology.sources[0].unit].config;
    assert!(matches!(config, UnitConfig::Undecoded { .. }));
}
