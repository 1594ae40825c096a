use super::*;

fn a64(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn t32(halves: &[u16]) -> Vec<u8> {
    halves.iter().flat_map(|half| half.to_le_bytes()).collect()
}

#[test]
fn scan_stops_after_the_first_waypoint() {
    // nop; wfi; bl .-8
    let code = a64(&[0xd503_201f, 0xd503_207f, 0x97ff_fffe]);
    let found = scan(&code, 0x1000, Isa::A64, Waypoints::default());
    assert_eq!((found.instructions, found.bytes), (3, 12));
    assert_eq!(found.waypoint, Instruction::direct(Branch::CALL, 0x1000, Isa::A64));

    let found = scan(&code, 0x1000, Isa::A64, Waypoints { waits: true, ..Waypoints::default() });
    assert_eq!((found.instructions, found.waypoint), (2, Instruction::of(InstructionKind::Wait)));
}

#[test]
fn scan_counts_neither_an_invalid_opcode_nor_half_an_instruction() {
    let found = scan(&a64(&[0xd503_201f, 0x1234]), 0, Isa::A64, Waypoints::default());
    assert_eq!((found.instructions, found.stop), (1, StopReason::InvalidOpcode));
    let found = scan(&t32(&[0xbf00, 0xf000]), 0, Isa::T32, Waypoints::default());
    assert_eq!((found.instructions, found.bytes, found.stop), (1, 2, StopReason::EndOfCode));
}

#[test]
fn it_block_makes_only_its_own_instructions_conditional() {
    let (nop, itt_eq, bx_lr) = (0xbf00, 0xbf04, 0x4770);
    let outcome = |halves: &[u16]| {
        let found = scan(&t32(halves), 0, Isa::T32, Waypoints::default());
        let StopReason::Waypoint { may_fall_through } = found.stop else { panic!("{found:?}") };
        (found.waypoint.conditional, may_fall_through)
    };
    assert_eq!(outcome(&[nop, nop, itt_eq, nop, bx_lr]), (true, true));
    assert_eq!(outcome(&[nop, itt_eq, nop, nop, bx_lr]), (false, false));
    // An interrupt can return to the middle of an IT block.
    assert_eq!(outcome(&[nop, bx_lr]), (false, true));
}
