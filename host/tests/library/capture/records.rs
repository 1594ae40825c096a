//! What single records mean.

use hwtrace_capture::{BuildId, Change, Map, MapKind, Task};
use hwtrace_plugin_api::Mode;
use hwtrace_tests::perf::{Attr, Mapping, TimeConv, misc, record};

use super::*;

const MMAP: u32 = 1;
const KSYMBOL: u32 = 17;

fn changes(write: impl FnOnce(&mut PerfData)) -> Vec<Change> {
    sound(header(), write).sideband.changes.into_iter().map(|timed| timed.change).collect()
}

fn maps(write: impl FnOnce(&mut PerfData)) -> Vec<Map> {
    let map = |change| if let Change::Map(map) = change { Some(map) } else { None };
    changes(write).into_iter().filter_map(map).collect()
}

#[test]
fn changes_are_sorted_by_time_and_then_by_file_order() {
    let changes = changes(|perf| _ = perf.time(9).comm("c").time(3).comm("a").exec("b"));
    let name = |change: &Change| match change {
        Change::Comm { name, exec, .. } => format!("{name} {exec}"),
        other => panic!("{other:?}"),
    };
    assert_eq!(Vec::from_iter(changes.iter().map(name)), ["a false", "b true", "c false"]);
}

#[test]
fn a_thread_forks_and_exits() {
    let changes = changes(|perf| _ = perf.thread(1, 2).fork(3, 4).exit());
    assert!(matches!(
        changes[..],
        [
            Change::Fork {
                task: Task { pid: 3, tid: 4 },
                parent: Task { pid: 1, tid: 2 },
                inherits_maps: true
            },
            Change::Exit { task: Task { pid: 1, tid: 2 } }
        ]
    ));
}

#[test]
fn each_cpu_notes_only_a_change_of_thread() {
    let capture = sound(header(), |perf| {
        perf.process(1).itrace_start().switch_to(2, 2).itrace_start().switch_out();
        perf.cpu(1).switch_in();
    });
    let runs = capture.sideband.changes.iter().map(|timed| match timed.change {
        Change::Runs { task } => (timed.cpu, task.tid),
        ref other => panic!("{other:?}"),
    });
    assert_eq!(Vec::from_iter(runs), [(0, 1), (0, 2), (1, 2)]);
}

#[test]
fn a_map_has_its_build_id_kind_and_mode() {
    let program =
        Mapping { build_id: vec![5; 8], file_offset: 64, ..Mapping::code("/p", 4096, 512) };
    let guest = Vec::new().u32(9).u32(9).words(&[1 << 63, 4096, 0]).c_string("[guest.kernel]", 8);
    let maps = maps(|perf| {
        perf.mmap_with_build_id(&program).mmap(&Mapping::data("[heap]", 1 << 20, 4096));
        perf.stamped(1, MMAP, misc::GUEST_KERNEL, guest);
    });
    let Map { start, len, offset, build_id, .. } = maps[0];
    assert_eq!((start, len, offset, build_id), (4096, 512, 64, BuildId::new(&[5; 8])));
    assert_eq!(
        Vec::from_iter(maps.iter().map(|map| (map.path.to_str().unwrap(), map.kind, map.mode))),
        [
            ("/p", MapKind::Code, Mode::USER),
            ("[heap]", MapKind::Data, Mode::USER),
            ("[guest.kernel]", MapKind::Code, Mode::GUEST_KERNEL)
        ]
    );
}

#[test]
fn a_short_build_id_may_be_padded_with_zeros() {
    let padded = Vec::from([3; 16]).align(20);
    let capture = sound(header(), |perf| _ = perf.build_id("/a", &padded).build_id("/b", &[3; 16]));
    let id = BuildId::new(&[3; 16]).unwrap();
    assert_eq!(capture.sideband.build_ids, [("/a".into(), id), ("/b".into(), id)]);
}

#[test]
fn the_kernel_makes_and_patches_code() {
    let symbol = Vec::new().u64(0xf000).u32(64).u16(1).u16(1).c_string("bpf_prog", 8);
    let changes = changes(|perf| {
        perf.stamped(1, KSYMBOL, 0, symbol).text_poke(0xf004, b"old", b"newer");
    });
    assert!(matches!(&changes[0],
        Change::KernelSymbol { address: 0xf000, len: 64, name, removed: true } if name == "bpf_prog"));
    assert!(matches!(&changes[1],
        Change::TextPoke { address: 0xf004, old, new } if old == b"old" && new == b"newer"));
}

#[test]
fn the_clock_comes_from_a_time_conv_of_either_size() {
    let time_of_5 = |write: &dyn Fn(&mut PerfData)| {
        let capture = sound(header(), write);
        capture.trace(&capture.traces[0], &[], &[]).clock.to_perf_time(5)
    };
    let raw = |words: &[u64]| {
        time_of_5(&|perf| _ = perf.record(record::TIME_CONV, 0, &Vec::new().words(words)))
    };
    let conversion = TimeConv { shift: 1, multiplier: 4, zero: 100 };
    assert_eq!(time_of_5(&|perf| _ = perf.time_conv(conversion)), Some(110));
    assert_eq!(raw(&[1, 4, 100]), Some(110));
    assert_eq!(raw(&[0, 1, 0, 0x200, 0xff, 0x101]), Some(0x205), "a counter of 8 bits");
    assert_eq!(raw(&[1, 4, 100, 0, 0, 0]), None, "the kernel gave no zero");
}

#[test]
fn a_sample_may_have_every_field() {
    let every = Attr { sample_type: (1 << 24) - 1, ..Attr::cycles(1) };
    let body = Vec::new()
        .words(&[1, 0x1b, 3 << 32 | 2, 4, 5, 1, 7, 8, 9])
        .words(&[2, 100, 1, 101, 2]) // A group of two counters with their ids.
        .words(&[2, 0xc1, 0xc2])
        .u32(4)
        .bytes(b"raw!")
        .words(&[1, 33, 0xf0, 0x70, 0, 44]) // One branch, with an index and a counter.
        .words(&[2, 0xa, 0xb])
        .words(&[8, 0x0201, 2])
        .words(&[10, 11, 12, 0, 13, 14, 15, 16, 8])
        .bytes(b"auxbytes");
    let mut bytes =
        bare_file(Header::new(vec![every]), |perf| _ = perf.record(record::SAMPLE, 0, &body));
    let attr = 104 + 8;
    for (offset, value) in [(32, 0b1100u64), (72, 1 << 17 | 1 << 19), (80, 0b101), (96, 0xff)] {
        bytes[attr + offset..][..8].copy_from_slice(&value.to_le_bytes());
    }

    let capture = open(&bytes).unwrap();
    let perf = capture.perf().unwrap();
    let mut records = perf.records();
    let s = records.next_record().unwrap().unwrap().sample(perf.attrs()).unwrap();
    assert_eq!((s.origin.pid, s.origin.tid, s.origin.cpu), (Some(2), Some(3), Some(8)));
    assert_eq!(
        [s.ip, s.origin.time, s.addr, s.origin.stream_id, s.period],
        [0x1b, 4, 5, 7, 9].map(Some)
    );
    assert_eq!((s.read.unwrap()[2].get(), s.callchain.unwrap()[1].get()), (101, 0xc2));
    let branches = s.branch_stack.unwrap();
    assert_eq!((branches.hw_idx, branches.entries[0].to.get()), (Some(33), 0x70));
    assert_eq!((s.regs_user.unwrap().values.len(), s.regs_intr.unwrap().values.len()), (2, 0));
    assert_eq!([s.weight, s.data_src, s.transaction], [10, 11, 12].map(Some));
    assert_eq!(
        [s.phys_addr, s.cgroup, s.data_page_size, s.code_page_size],
        [13, 14, 15, 16].map(Some)
    );
    assert_eq!([s.raw, s.stack_user, s.aux], [&b"raw!"[..], &[1, 2], b"auxbytes"].map(Some));
}
