//! Tests the plugin through its ABI, where every event and problem can be checked.

mod host;

use host::{CHUNK_TIME, CODE_START, Logged, PID, RAW, Setup, TRACE_ID};
use hwtrace_plugin_api::{Event, EventKind, NO_ADDRESS, ProblemKind, Product};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const NOP: u32 = 0xd503_201f;
/// Its blocks end at 0x1008 (`b.ne 0x1000`), 0x100c (`bl 0x1014`), 0x1014 (`b 0x1000`),
/// 0x101c (`ret`), 0x1020 (`b 0x2020`) and before a zero opcode.
const PROGRAM: [u32; 10] =
    [NOP, 0x54ff_ffe1, 0x9400_0003, NOP, 0x17ff_fffc, NOP, 0xd65f_03c0, 0x1400_0401, NOP, 0];
const ASYNC: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x80];
const E: u8 = 0xf7;
const N: u8 = 0xf6;

fn code() -> Vec<u8> {
    PROGRAM.iter().flat_map(|opcode| opcode.to_le_bytes()).collect()
}

fn address_packet(header: u8, address: u64) -> Vec<u8> {
    vec![header, (address >> 2 & 0x7f) as u8, (address >> 9) as u8, 0, 0]
}

fn address(address: u64) -> Vec<u8> {
    address_packet(0x9a, address)
}

/// A-sync, Trace Info, and an address with its context.
fn sync(address: u64) -> Vec<u8> {
    [&ASYNC[..], &[1, 0], &address_packet(0x82, address), &[0xb0], &PID.to_le_bytes()].concat()
}

fn step(start: u64, end: u64, taken: bool) -> Logged {
    Logged::Step { start, end, taken }
}

fn event(kind: EventKind, value: u64, address: u64) -> Logged {
    Logged::Event(Event::new(kind, value).at(address))
}

/// The log for `packets`, without the initial time and context events.
fn flow(packets: &[&[u8]]) -> Vec<Logged> {
    RAW.decode(&code(), &packets.concat()).split_off(2)
}

fn count_steps(items: &[Logged]) -> usize {
    items.iter().filter(|item| matches!(item, Logged::Step { .. })).count()
}

fn problems(items: &[Logged]) -> Vec<(ProblemKind, u64, u64)> {
    let problem = |item: &Logged| match *item {
        Logged::Problem { kind, bytes, address, .. } => Some((kind, bytes, address)),
        _ => None,
    };
    items.iter().filter_map(problem).collect()
}

#[test]
fn missing_code_is_one_problem_that_costs_the_bytes_until_code_is_back() {
    let lost = [&[E, N][..], &address(0x3000), &[E]].concat();
    let items = flow(&[&sync(0x101c), &[E], &lost, &address(0x1000), &[E]]);
    let problem = Logged::Problem {
        kind: ProblemKind::NO_CODE,
        count: 1,
        file_offset: 25,
        bytes: 8,
        address: 0x2020,
    };
    let expected = [
        step(0x101c, 0x1020, true),
        event(EventKind::GAP, 0, 0x2020),
        problem,
        step(0x1000, 0x1008, true),
        event(EventKind::GAP, 0, 0x1000),
    ];
    assert_eq!(items, expected);
}

#[test]
fn an_address_that_does_not_join_shows_wrong_code_even_after_a_loop() {
    let items = flow(&[&sync(0x1000), &[E], &address(0x100c), &[E]]);
    assert_eq!(problems(&items), [(ProblemKind::WRONG_CODE, 0, 0x1000)]);
    assert!(items.contains(&step(0x100c, 0x1014, true)));
}

#[test]
fn broadcast_and_corrected_addresses_are_no_sign_of_wrong_code() {
    let items = flow(&[&sync(0x1000), &[E], &address(0x1000), &address(0x100c), &[E]]);
    assert_eq!(problems(&items), []);
}

#[test]
fn an_indirect_branch_without_a_target_shows_wrong_code() {
    let items = flow(&[&sync(0x1014), &[E, E, N], &address(0x1000)]);
    assert_eq!(problems(&items), [(ProblemKind::WRONG_CODE, 2, 0x1018)]);
}

#[test]
fn an_exception_past_a_branch_with_no_atom_shows_wrong_code() {
    let items = flow(&[&sync(0x1000), &[0x06, 0x1d], &address(0x1010)]);
    assert_eq!(problems(&items), [(ProblemKind::WRONG_CODE, 5, 0x1004)]);
    assert_eq!(count_steps(&items), 0);
}

#[test]
fn exceptions_are_classed_by_their_number() {
    for (number, kind) in
        [(2, EventKind::SYSTEM_CALL), (14, EventKind::INTERRUPT), (12, EventKind::FAULT)]
    {
        let items = flow(&[&sync(0x1000), &[0x06, number << 1 | 1], &address(0x1004)]);
        assert_eq!(items[..2], [step(0x1000, 0x1004, false), event(kind, number.into(), 0x1004)]);
    }
}

#[test]
fn a_q_element_with_a_branch_inside_has_no_path() {
    let q = |count, next| [&address_packet(0xaa, next)[..], &[count]].concat();
    let items = flow(&[&sync(0x1000), &q(2, 0x1000), &q(3, 0x1014)]);
    assert_eq!(items[..2], [step(0x1000, 0x1008, true), event(EventKind::UNTRACED, 3, 0x1000)]);
}

#[test]
fn the_first_timestamp_dates_what_comes_before_it() {
    let time_of = |last: &[u8]| RAW.decode(&code(), &[&sync(0x1000), &[E][..], last].concat());
    assert_eq!(time_of(&[0x02, 99])[0], event(EventKind::TIME, 99, NO_ADDRESS));
    assert_eq!(time_of(&[0x02, 0])[0], event(EventKind::TIME, CHUNK_TIME, NO_ADDRESS));
}

#[test]
fn decoding_stops_at_the_first_sync_after_the_time_window() {
    let data = [10, 20, 30].map(|time| [&sync(0x1000)[..], &[0x02, time, E]].concat()).concat();
    let items = Setup { until: 15, ..RAW }.decode(&code(), &data);
    assert_eq!(count_steps(&items), 2);
}

#[test]
fn padding_is_no_problem() {
    let items = flow(&[&[0x70; 9], &sync(0x1000), &[E], &[0; 30], &sync(0x1000), &[E, 0x70, 0, 0]]);
    assert_eq!(items[..2], [step(0x1000, 0x1008, true), step(0x1000, 0x1008, true)]);
    assert_eq!(problems(&items), []);
}

#[test]
fn a_chunk_above_2_gib_decodes_to_its_end() {
    const TWO_GIB: usize = 1 << 31;
    let tail = [&sync(0x1000)[..], &[0x70; 4072], &sync(0x101c), &[E, E]].concat();
    // The zeros before it are never touched, so they take no memory.
    let mut data = vec![0; TWO_GIB - 4096 + tail.len()];
    data[TWO_GIB - 4096..].copy_from_slice(&tail);
    let last_unit = Setup { unit_bytes: TWO_GIB as u64, skipped_units: 1, ..RAW };
    let items = last_unit.decode(&code(), &data);
    assert!(items.contains(&step(0x101c, 0x1020, true)));
    let last_byte = data.len() as u64 - 1;
    let Some(Logged::Problem { file_offset, .. }) = items.last() else { panic!("{items:?}") };
    assert_eq!(*file_offset, last_byte);
}

/// Frames that each start with an ID, with a frame of padding after every third.
fn frames(stream: &[u8]) -> Vec<u8> {
    let mut frames = Vec::new();
    for (index, data) in stream.chunks(14).enumerate() {
        let mut frame = [0x70; 16];
        frame[1..=data.len()].copy_from_slice(data);
        frame[15] = (1..8).map(|nth| (frame[2 * nth] & 1) << nth).sum();
        (1..8).for_each(|nth| frame[2 * nth] &= !1);
        frame[0] = TRACE_ID << 1 | 1;
        frames.extend(frame);
        frames.extend(1u128.to_le_bytes().repeat(usize::from(index % 3 == 0)));
    }
    frames
}

/// A packet that is most likely valid, though not for the code at hand.
fn random_packet() -> impl Strategy<Value = Vec<u8>> {
    let target =
        || prop_oneof![9 => (0..10u64).prop_map(|nth| CODE_START + 4 * nth), 1 => Just(0x3000)];
    let timed_sync = |(target, time)| [&sync(target)[..], &[0x02, time]].concat();
    prop_oneof![
        200 => (0xc0..=0xffu8).prop_map(|header| vec![header]),
        100 => target().prop_map(address),
        20 => (0x90..=0x92u8).prop_map(|header| vec![header]),
        20 => (target(), 1..128u8).prop_map(timed_sync),
        10 => target().prop_map(|to| [&[0x06, 0x1d][..], &address(to)].concat()),
        10 => target().prop_map(|from| address_packet(0xb6, from)),
        5 => Just(vec![0x04]),
        5 => any::<[u8; 2]>().prop_map(Vec::from),
    ]
}

fn random_trace() -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(random_packet(), 1000).prop_map(|packets| packets.concat())
}

/// Thousands of turns round [`PROGRAM`], with timestamps, cycle counts and a rare stray packet.
fn long_run() -> impl Strategy<Value = Vec<u8>> {
    let piece = |packet: Vec<u8>| {
        let timing = prop_oneof![(1..128u8).prop_map(|time| vec![0x02, time]), Just(vec![0x11])];
        prop_oneof![3000 => Just(vec![]), 300 => timing, 2 => random_packet()]
            .prop_map(move |extra| [&packet[..], &extra].concat())
    };
    // The last is 24 E atoms.
    let spins = prop_oneof![9 => Just(vec![]), 9 => Just(vec![E]), 1 => Just(vec![0xd4; 3])];
    let turn = (spins, [vec![N], vec![E], vec![E], address(0x100c), vec![E]].map(piece));
    prop::collection::vec(turn, 1500).prop_map(|turns| {
        let turns = turns.into_iter().flat_map(|(spins, rest)| [spins, rest.concat()]);
        [sync(0x1000)].into_iter().chain(turns).flatten().collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..ProptestConfig::default()
    })]

    #[test]
    fn units_and_batches_change_nothing_even_in_a_damaged_trace(
        stream in random_trace(),
        (return_stack, is_framed, lists) in any::<(bool, bool, bool)>(),
        (unit_bytes, batch_len) in (3..300u64, 1..50u64),
    ) {
        let product = if lists { Product::PACKETS } else { Product::FLOW };
        let whole = Setup { return_stack, is_framed, product, ..RAW };
        let data = if is_framed { frames(&stream) } else { stream };
        let expected = whole.decode(&code(), &data);
        let split = Setup { unit_bytes, batch_len, ..whole }.decode(&code(), &data);
        let agreed = expected.iter().zip(&split).take_while(|(one, other)| one == other).count();
        prop_assert!(expected.len() > 200);
        prop_assert_eq!(expected.get(agreed), split.get(agreed), "item {}", agreed);
    }

    /// Branch broadcast makes the decoder follow each packet as it reads it, and changes no result.
    #[test]
    fn lanes_give_what_a_single_walk_does(data in long_run()) {
        let expected = Setup { branch_broadcast: true, batch_len: 1, ..RAW }.decode(&code(), &data);
        let found = RAW.decode(&code(), &data);
        let agreed = expected.iter().zip(&found).take_while(|(one, other)| one == other).count();
        prop_assert!(count_steps(&expected) > 1000);
        prop_assert_eq!(expected.get(agreed), found.get(agreed), "item {}", agreed);
    }

    #[test]
    fn speculation_survives_any_commits_and_cancels(
        resolutions in prop::collection::vec((0xc0..=0xffu8, 0x2d..=0x3fu8, 0..4u8), 200),
        speculation in prop_oneof![1..40u64, Just(u32::MAX.into())],
    ) {
        let mut data = sync(0x1000);
        data.extend(resolutions.iter().flat_map(|&(atoms, header, count)| [atoms, header, 0x71 + count]));
        data.extend([&sync(0x1000)[..], &[E, 0x2d, 1]].concat());
        let items = Setup { speculation, ..RAW }.decode(&code(), &data);
        prop_assert!(count_steps(&items) > 0);
    }
}
