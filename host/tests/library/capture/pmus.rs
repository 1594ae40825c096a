//! Which events, info records and buffers make up each trace.

use hwtrace_tests::perf::feature;

use super::*;

/// Each trace as `pmu/info type: chunks`.
fn summary(header: Header, write: impl FnOnce(&mut PerfData)) -> Vec<String> {
    let capture = open(&bare_file(header, write)).unwrap();
    assert_eq!(capture.damage, [""; 0]);
    let mut texts = texts(&capture).into_iter();
    let line = |trace: &hwtrace_capture::AuxTrace| {
        let chunks: Vec<_> = texts.by_ref().take(capture.chunks(trace).len()).collect();
        format!("{}/{}: {}", trace.pmu, trace.info_type.unwrap_or(0), chunks.join(" "))
    };
    capture.traces.iter().map(line).collect()
}

#[test]
fn pmus_of_one_kind_share_a_trace_with_or_without_names() {
    let write = |perf: &mut PerfData| {
        perf.auxtrace_info(4, &[9]).trace(b"big", 0).aux_event(2).cpu(4).trace(b"little", 0);
    };
    let header = header().pmu("vendor_1", 0);
    assert_eq!(summary(header.clone(), write), ["vendor_0/4: big little"]);
    assert_eq!(summary(header.without_feature(feature::PMU_MAPPINGS), write), ["/4: big little"]);
}

#[test]
fn pmus_with_different_terms_share_a_trace_only_if_its_info_covers_both() {
    let traces = |info: &[u64]| {
        summary(header().pmu("vendor_1", 1), |perf| {
            perf.auxtrace_info(4, info).trace(b"big", 0).aux_event(2).cpu(4).trace(b"little", 0);
        })
    };
    assert_eq!(traces(&[9]), ["vendor_0/4: big", "vendor_1/4: little"]);
    assert_eq!(traces(&[9, 0, 0, 0, 0, 10]), ["vendor_0/4: big little"]);
}

#[test]
fn an_info_goes_to_the_pmu_that_it_names_even_beside_a_chance_match() {
    let traces = summary(header().pmu("other", 0), |perf| {
        // The first is for PMU 10 and has 9 CPUs.
        perf.auxtrace_info(3, &[2, 10 << 32 | 9]).auxtrace_info(4, &[9]);
        perf.trace(b"first", 0).aux_event(2).cpu(1).trace(b"second", 0);
    });
    assert_eq!(traces, ["vendor_0/4: first", "other/3: second"]);
}

#[test]
fn two_pmus_on_one_cpu_keep_their_own_buffers() {
    let traces = summary(header().pmu("other", 0), |perf| {
        perf.auxtrace_info(3, &[9]).auxtrace_info(4, &[10]);
        for (event, offset, text) in [(2, 0, b"x1"), (0, 0, b"a1"), (0, 2, b"a2"), (2, 2, b"x2")] {
            perf.aux_event(event).aux(offset, 2, 0).auxtrace(at(offset), text);
        }
    });
    assert_eq!(traces, ["vendor_0/3: a1 a2", "other/4: x1 x2"]);
}

#[test]
fn a_pmu_that_only_counts_is_no_trace() {
    let header = Header::aux("counter", 0).pmu("tracer", 0);
    let traces =
        summary(header, |perf| _ = perf.auxtrace_info(4, &[10]).auxtrace(at(0), b"12345678"));
    assert_eq!(traces, ["tracer/4: 12345678"]);
}

#[test]
fn a_trace_with_no_info_record_has_its_name() {
    assert_eq!(summary(header(), |perf| _ = perf.trace(b"bytes", 0)), ["vendor_0/0: bytes"]);
}

#[test]
fn the_plugin_is_told_the_info_attr_and_hardware_ids() {
    let info = Vec::from_iter(9..8000);
    let bytes = bare_file(Header::aux("vendor_0", 0xc0f), |perf| {
        perf.auxtrace_info(3, &info).cpu(300).hardware_id(0x10).cpu(2).hardware_id(0x12);
    });
    let capture = open(&bytes).unwrap();
    let trace = capture.trace(&capture.traces[0], &[], &[]);
    assert_eq!((trace.info_words(), trace.config(0)), (info, Some(0xc0f)));
    assert_eq!(trace.cpu_id, "0x00000000410fd4f0");
    let ids: Vec<_> = trace.hardware_ids.iter().map(|id| (id.cpu, id.id)).collect();
    assert_eq!(ids, [(300, 0x10), (2, 0x12)]);
}
