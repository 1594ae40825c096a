//! ETMv3 and PTM, in the cases that the corpus lacks.

use hwtrace_tests::coresight::frames;
use hwtrace_tests::perf::Header;
use hwtrace_tests::{Case, Elf};

use super::folder::{ASYNC, PROGRAM, PTM_1_1, RANGES, folder, ranges};

const ETM_3_5: u32 = 0x410c_f250;
const RETURN_STACK: u32 = 1 << 29;
const DATA_VALUES_AND_ADDRESSES: u32 = 0b1100;
const PERIODIC: u8 = 0x01;
const TRACE_ON: u8 = 0x21;
const OVERFLOW: u8 = 0x41;

/// An address in the program, by its low byte.
fn branch(low: u8) -> [u8; 1] {
    [low >> 1 | 1]
}

/// An IRQ whose vector is 0x8010.
fn interrupt(cancels: bool) -> [u8; 6] {
    [0x89, 0x80, 0x81, 0x80, 0x48, 14 << 1 | u8::from(cancels) << 5]
}

fn ptm_isync(low: u8, info: u8) -> [u8; 6] {
    [0x08, low, 0x80, 0, 0, info]
}

fn ptm_atoms(atoms: &str) -> [u8; 1] {
    [0x80 | atoms.bytes().fold(1, |bits, atom| bits << 1 | u8::from(atom == b'N')) << 1]
}

fn etm3_isync(low: u8, info: u8) -> [u8; 6] {
    [0x08, info, low, 0x80, 0, 0]
}

fn etm3_atoms(atoms: &str) -> Vec<u8> {
    atoms.bytes().map(|atom| if atom == b'E' { 0x84 } else { 0xc0 }).collect()
}

#[track_caller]
fn check(etmidr: u32, etmcr: u32, trace: &[&[u8]], expected: &str, message: &str) {
    let run = folder(etmidr, etmcr, &[&[ASYNC], trace].concat()).every_path(RANGES).success();
    assert_eq!(ranges(&run), expected);
    assert_eq!(run.stderr.is_empty(), message.is_empty(), "{}", run.stderr);
    run.says(message);
}

#[test]
fn ptm_atom_on_a_return_pops_the_return_stack() {
    let trace: &[&[u8]] = &[&ptm_isync(0, TRACE_ON), &ptm_atoms("EENE")];
    check(PTM_1_1, RETURN_STACK, trace, "8000-8008 8010-8018 8008-800c 800c-8010", "");
}

#[test]
fn ptm_waypoint_update_ends_the_range_before_an_interrupt() {
    let trace: &[&[u8]] = &[&ptm_isync(0, TRACE_ON), &[0x72, 0x01], &interrupt(false), &branch(4)];
    check(PTM_1_1, 0, trace, "8000-8004 8010-8018", "");
}

#[test]
fn ptm_stops_at_an_untaken_call_and_resumes_at_the_next_address() {
    let trace: &[&[u8]] =
        &[&ptm_isync(0, TRACE_ON), &ptm_atoms("NEE"), &branch(8), &ptm_atoms("NE")];
    check(PTM_1_1, 0, trace, "8008-800c 800c-8010", "not taken");
}

#[test]
fn ptm_skips_from_a_bad_packet_to_the_next_sync() {
    let (isync, atom) = (ptm_isync(0, PERIODIC), ptm_atoms("E"));
    let trace: &[&[u8]] = &[&isync, &atom, &[0x10], &branch(8), &atom, ASYNC, &isync, &atom];
    check(PTM_1_1, 0, trace, "8000-8008 8000-8008", "reserved packet header");
}

#[test]
fn ptm_reports_an_overflow() {
    let trace: &[&[u8]] =
        &[&ptm_isync(0, TRACE_ON), &ptm_atoms("E"), &ptm_isync(8, OVERFLOW), &ptm_atoms("E")];
    check(PTM_1_1, 0, trace, "8000-8008 8008-800c", "overflow");
}

#[test]
fn etm3_has_an_atom_for_every_instruction() {
    let trace: &[&[u8]] =
        &[&etm3_isync(0, TRACE_ON), &etm3_atoms("EEEE"), &branch(8), &etm3_atoms("NE")];
    check(ETM_3_5, 0, trace, "8000-8008 8010-8018 8008-800c 800c-8010", "");
}

#[test]
fn etm3_exception_cancels_the_last_instruction() {
    for (cancels, expected) in [(true, "8000-8004 8010-8014"), (false, "8000-8008 8010-8014")] {
        let trace: &[&[u8]] =
            &[&etm3_isync(0, TRACE_ON), &etm3_atoms("EE"), &interrupt(cancels), &etm3_atoms("E")];
        check(ETM_3_5, 0, trace, expected, "");
    }
}

#[test]
fn etm3_flow_passes_over_data_packets() {
    let store: &[u8] = &[0x2a, 0x81, 0x01, 0xcd, 0xab];
    let trace: &[&[u8]] = &[&etm3_isync(0, TRACE_ON), &etm3_atoms("E"), store, &etm3_atoms("E")];
    check(ETM_3_5, DATA_VALUES_AND_ADDRESSES, trace, "8000-8008", "");
}

#[test]
fn etm3_sync_that_does_not_join_shows_wrong_code() {
    let (first, second) = (etm3_isync(0, TRACE_ON), etm3_isync(8, PERIODIC));
    let trace: &[&[u8]] = &[&first, &etm3_atoms("EE"), ASYNC, &second, &etm3_atoms("E")];
    check(ETM_3_5, 0, trace, "8000-8008 8008-800c", "where the code does not");
}

#[test]
fn perf_data_finds_the_thread_above_the_asid() {
    const CONTEXT_IDS: u64 = 3 << 14;
    const CS_ETM_INFO: u32 = 3;
    let context_id = (1000 << 8 | 0x2a_u32).to_le_bytes();
    let (ptm, etm3) = (ptm_isync(0, TRACE_ON), etm3_isync(0, TRACE_ON));
    for (etmidr, trace) in [
        (PTM_1_1, [ASYNC, &ptm, &context_id, &ptm_atoms("E")].concat()),
        (ETM_3_5, [ASYNC, &etm3[..1], &context_id, &etm3[1..], &etm3_atoms("EE")].concat()),
    ] {
        let case = Case::new();
        let mut perf = Header::aux("cs_etm", CONTEXT_IDS).create(case.data()).unwrap();
        let cpu = [0x3030_3030_3030_3030, 0, 4, CONTEXT_IDS, 0x10, 0, etmidr.into()];
        perf.auxtrace_info(CS_ETM_INFO, &[&[1, 1, 0][..], &cpu].concat());
        let program = Elf::new(0x8000, PROGRAM.map(u32::to_le_bytes).concat());
        case.capture(perf, &program, &frames(&[(0x10, &trace)]), 0);
        assert_eq!(case.ranges().0[&0x10], [(0x8000, 0x8008)]);
    }
}

#[test]
fn an_interrupt_follows_the_last_instruction_that_completed() {
    let (isync, atoms) = (etm3_isync(0, TRACE_ON), etm3_atoms("EE"));
    let case = folder(ETM_3_5, 0, &[ASYNC, &isync, &atoms, &interrupt(true), &etm3_atoms("E")]);
    case.run("export --table transfers --format csv -i .")
        .success()
        .prints("0x8000,0x8010,interrupt");
}

#[test]
fn random_bytes_decode_the_same_in_any_units() {
    let mut state = 1u32;
    let mut random = move || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 24) as u8
    };
    for (etmidr, etmcr) in
        [(PTM_1_1, RETURN_STACK), (PTM_1_1, 0x1000), (ETM_3_5, 0), (ETM_3_5, 0x100c)]
    {
        let isync = if etmidr == PTM_1_1 { ptm_isync } else { etm3_isync };
        let mut trace = Vec::new();
        for _ in 0..3000 {
            match random() % 16 {
                0 => trace.extend(ASYNC),
                1 | 2 => trace.extend(isync(random() % 6 * 4, PERIODIC)),
                3 => trace.push(random()),
                4 | 5 => trace.extend(branch(random() % 6 * 4)),
                _ => trace.push(0x84),
            }
        }
        let case = folder(etmidr, etmcr, &[&trace]);
        assert!(case.every_path(RANGES).success().stdout.lines().count() > 100);
        case.every_path("dump -i .").success();
    }
}
