//! Targets for ETMv3 and PTM: ETMCR, ETMCCER and ETMIDR, the code, and then trace.

use hwtrace_tests::Case;
use hwtrace_tests::bytes::Fields;
use hwtrace_tests::damage::Specimen;

use super::{Choice, Target, take_u32};

const ASYNC: &[u8] = &[0, 0, 0, 0, 0, 0x80];
const ETMCCER: u32 = 0x34c0_0000;
/// At 0x8000: nop; bl leaf; bne 0x8000; b .; leaf: nop; bx lr. Then T32: nop; bl; bx lr.
const CODE: [u32; 8] = [
    0xe1a0_0000,
    0xeb00_0001,
    0x1aff_fffc,
    0xeaff_fffe,
    0xe1a0_0000,
    0xe12f_ff1e,
    0xf000_bf00,
    0x4770_f800,
];
/// An IRQ whose vector is 0x8010.
const INTERRUPT: &[u8] = &[0x89, 0x80, 0x81, 0x80, 0x48, 14 << 1];

pub const ETM3: Target = Target {
    name: "etm3",
    seeds: || {
        let start = |low| [0x08, 0x21, low, 0x80, 0, 0];
        let trace = [ASYNC, &start(0), &[0x84; 4], &[0x05], INTERRUPT, &start(0x19), &[0x88]];
        vec![seed(0, 0x410c_f250, &trace.concat())]
    },
    run: |case, choice, input| decode(case, choice, "ETM3.5", input),
};

pub const PTM: Target = Target {
    name: "ptm",
    seeds: || {
        const RETURN_STACK: u32 = 1 << 29;
        let start = |low| [0x08, low, 0x80, 0, 0, 0x21];
        let trace = [ASYNC, &start(0), &[0xa4, 0x72, 0x01], INTERRUPT, &start(0x19), &[0x84]];
        vec![seed(RETURN_STACK, 0x411c_f312, &trace.concat())]
    },
    run: |case, choice, input| decode(case, choice, "PTM1.1", input),
};

fn seed(etmcr: u32, etmidr: u32, trace: &[u8]) -> Vec<u8> {
    let words = [etmcr, ETMCCER, etmidr].into_iter().chain(CODE);
    words.fold(Vec::new(), Fields::u32).bytes(trace)
}

fn decode(case: &Case, choice: Choice, model: &str, mut input: &[u8]) -> bool {
    let [etmcr, etmccer, etmidr] = [(); 3].map(|()| take_u32(&mut input));
    let code = CODE.map(|_| take_u32(&mut input).to_le_bytes());
    let program = hwtrace_tests::Elf::new(0x8000, code.concat());
    Specimen::ete().snapshot(case, &program, input);
    case.write(
        "snapshot/source.ini",
        format!(
            "[device]\nname=source\nclass=trace_source\ntype={model}\n[regs]\n\
             ETMCR={etmcr}\nETMCCER={etmccer}\nETMIDR={etmidr}\nETMTRACEIDR=0x10\n"
        ),
    );
    choice.run(case, "snapshot", choice.pick(&Specimen::Ete.commands()))
}
