//! Address spaces through time.

use hwtrace_plugin_api::Residence;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn maps(time: u64, pid: u32, start: u64, len: u64, path: &str) -> (u64, Change) {
    (time, Change::Map(map(pid, start, len, path)))
}

#[test]
fn a_map_recorded_after_its_trace_is_seen() {
    let machine =
        bare_machine([maps(1, PID, 0x1000, 0x1000, "/a"), maps(50, PID, 0x3000, 0x1000, "/b")]);
    let residence = machine.locate(&at(PID, 2, Mode::USER));
    assert_eq!((residence.from, residence.until), (0, u64::MAX));
    assert_eq!(dso(&machine, residence.context, 0x3000), Some("b"));
}

#[test]
fn trace_dated_after_an_exec_finds_the_program_before_it() {
    let machine = bare_machine([
        maps(1, PID, 0x1000, 0x2000, "/sh"),
        (10, comm(task(PID), "ls", true)),
        maps(11, PID, 0x2000, 0x2000, "/ls"),
    ]);
    let seen =
        |time| [0x1000, 0x2000, 0x3000].map(|at| dso(&machine, user(&machine, PID, time), at));
    assert_eq!(seen(5), ["sh", "sh", "ls"].map(Some));
    assert_eq!(seen(10), ["sh", "ls", "ls"].map(Some));
}

#[test]
fn a_fork_copies_the_maps_of_that_moment_and_shares_their_regions() {
    let machine = bare_machine([
        maps(1, PID, 0x1000, 0x1000, "/a"),
        (2, fork(task(8), task(PID))),
        (3, fork(task(9), task(8))),
        (3, Change::Fork { task: task(10), parent: task(PID), inherits_maps: false }),
        maps(4, PID, 0x3000, 0x1000, "/later"),
    ]);
    let [parent, grandchild, stranger] = [PID, 9, 10].map(|tid| user(&machine, tid, 5));
    assert_eq!(machine.region(parent, 0x1000).id, machine.region(grandchild, 0x1800).id);
    assert_eq!(dso(&machine, grandchild, 0x3000), None);
    assert_eq!(dso(&machine, stranger, 0x1000), None);
}

#[test]
fn regions_without_code_are_as_wide_as_they_can_be() {
    let case = Case::new();
    let short = Map { kind: MapKind::Raw, ..map(PID, 0x9000, 0x1000, case.write("raw", [1; 16])) };
    let changes = [maps(1, PID, 0x1000, 0x2000, "/absent"), (1, Change::Map(short))];
    let machine = machine(&Sideband { is_imported: true, ..sideband(changes) }, &paths(&case));
    let context = machine.locate(&at(PID, 1, Mode::GUEST_KERNEL)).context;
    let bounds = |address| {
        let region = machine.region(context, address);
        (region.start, region.last, region.code.len(), machine.mapping_of(region.id).is_some())
    };
    assert_eq!(bounds(0x2000), (0x1000, 0x2fff, 0, true));
    assert_eq!(bounds(0x5000), (0x3000, 0x8fff, 0, false));
    assert_eq!(bounds(0x9008), (0x9000, 0x900f, 16, true));
    assert_eq!(bounds(0x9010), (0x9010, 0x9fff, 0, true));
    assert_eq!(bounds(u64::MAX), (0xa000, u64::MAX, 0, false));
}

#[test]
fn anonymous_memory_that_grows_or_is_mapped_again_needs_no_new_context() {
    let heap = |pages| Map { kind: MapKind::Data, ..map(PID, 0x1000, pages * 0x1000, "[heap]") };
    let grown = (1..50).map(|pages| (pages, Change::Map(heap(pages))));
    let code = |page: u64| maps(100 + page, PID, (0x100 + page) << 12, 0x1000, "//anon");
    let reserved = maps(99, PID, 0x10_0000, 0x10_0000, "//anon");
    let machine = bare_machine(grown.chain([reserved]).chain((0..50).map(code)));
    let Residence { context, from, until, .. } = machine.locate(&at(PID, 2, Mode::USER));
    assert_eq!((from, until), (0, u64::MAX));
    let names = [0x3_1fff, 0x3_2000, 0x1f_ffff].map(|address| dso(&machine, context, address));
    assert_eq!(names, [Some("[heap]"), None, Some("[JIT] tid 7")]);
    assert!(machine.mappings().len() < 5);
}

/// A search through the versions, or through the data maps, would take minutes.
#[test]
fn lookups_stay_quick_among_many_versions_and_data_maps() {
    const COUNT: u64 = 30_000;
    let data =
        |start, path| Change::Map(Map { kind: MapKind::Data, ..map(PID, start, 0x1000, path) });
    let step = |step: u64| {
        let swapped = data(0x2000, ["/even", "/odd"][step as usize % 2]);
        [(step, swapped), (step, data(step << 16, "//anon"))]
    };
    let code = maps(1, PID, 0x1000, 0x1000, "/code");
    let machine = bare_machine([code].into_iter().chain((2..COUNT).flat_map(step)));
    for time in 2..COUNT {
        let context = user(&machine, PID, time);
        assert_eq!(dso(&machine, context, 0x2000), Some(["even", "odd"][time as usize % 2]));
        assert_eq!(dso(&machine, context, (COUNT - 1) << 16), Some("anon"));
        let around = machine.binaries_around(context, time << 16).map(|mapping| &*mapping.name);
        assert_eq!(Vec::from_iter(around), ["code"]);
    }
}

const ADDRESSES: usize = 40;

/// A map of `len` bytes at `start` from an offset in one file, or an exec.
fn edits() -> impl Strategy<Value = Vec<Option<(u64, u64, u64)>>> {
    vec(proptest::option::weighted(0.9, (0..30_u64, 0..10_u64, 0..200_u64)), 0..16)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(100)
    })]

    #[test]
    fn an_address_that_a_version_lacks_has_what_the_nearest_one_has(
        programs in vec((0..30_u64, 1..10_u64), 1..24),
    ) {
        let changes = (0..).zip(&programs).flat_map(|(time, &(start, len))| {
            let mapped = maps(time + 1, PID, start, len, &format!("/{time}"));
            [(time + 1, comm(task(PID), "next", true)), mapped]
        });
        let machine = bare_machine(changes);
        for (now, address) in (0..programs.len()).flat_map(|now| (0..40).map(move |at| (now, at))) {
            let holds = |&it: &usize| (programs[it].0..programs[it].0 + programs[it].1).contains(&address);
            let nearest = (0..programs.len()).filter(holds).min_by_key(|it| it.abs_diff(now));
            let found = dso(&machine, user(&machine, PID, now as u64 + 1), address);
            prop_assert_eq!(found.map(String::from), nearest.map(|it| it.to_string()));
        }
    }

    #[test]
    fn regions_hold_what_was_mapped_and_keep_their_promises(edits in edits()) {
        // Each byte of the file is its own offset.
        let file = Case::new();
        let path = file.write("bytes", Vec::from_iter(0..=255_u8));
        let change = |edit: &Option<_>| match *edit {
            Some((start, len, offset)) => {
                Change::Map(Map { offset, kind: MapKind::Raw, ..map(PID, start, len, &path) })
            }
            None => comm(task(PID), "next", true),
        };
        let machine = bare_machine((1..).zip(edits.iter().map(change)));

        let mut memory = [None; ADDRESSES];
        let mut regions = std::collections::HashMap::new();
        for (time, edit) in (1..).zip(&edits) {
            match *edit {
                Some((start, len, offset)) => {
                    (0..len).for_each(|i| memory[(start + i) as usize] = Some((offset + i) as u8));
                }
                None => memory = [None; ADDRESSES],
            }
            let residence = machine.locate(&at(PID, time, Mode::USER));
            prop_assert!((residence.from..residence.until).contains(&time));
            for edge in [residence.from, residence.until - 1] {
                prop_assert_eq!(machine.locate(&at(PID, edge, Mode::USER)), residence);
            }
            for (address, expected) in (0..).zip(memory) {
                let region = machine.region(residence.context, address);
                prop_assert!((region.start..=region.last).contains(&address));
                for edge in [region.start, region.last] {
                    prop_assert_eq!(machine.region(residence.context, edge).id, region.id);
                }
                let content = (region.start, region.last, region.code.to_vec());
                prop_assert_eq!(&*regions.entry(region.id).or_insert(content.clone()), &content);
                if expected.is_some() {
                    let found = region.code.get((address - region.start) as usize);
                    prop_assert_eq!(found.copied(), expected);
                }
            }
        }
    }
}
