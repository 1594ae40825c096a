//! The functions of a jitdump file, in an address space through time.

use hwtrace_tests::jitdump::JitDump;
use hwtrace_tests::{Elf, Random};

use super::*;

const MEMORY: std::ops::Range<u64> = 0x1000..0x1100;

#[test]
fn an_address_has_the_last_function_that_was_logged_there() {
    for seed in 1..20 {
        let (case, mut random, mut dump) = (Case::new(), Random::new(seed), JitDump::new(1, 0, 0));
        let memory = || Change::Map(map(PID, MEMORY.start, MEMORY.end - MEMORY.start, "//anon"));
        let mut changes =
            vec![(1, Change::Map(map(PID, 0x9000, 0x1000, "/jit-7.dump"))), (1, memory())];
        let mut logged = Vec::new();
        for number in 1..30 {
            let (time, start) = (10 * number, MEMORY.start + 4 * random.below(56));
            let code = vec![number as u8; 4 + 4 * random.below(8) as usize];
            logged.push((time, start..start + code.len() as u64, number));
            dump.load(time, &Elf::new(start, code).symbol(&format!("f{number}"), start, 0));
            // A change of protection maps the memory again, and must keep its functions.
            changes.extend((number % 3 == 0).then(|| (time + 1, memory())));
        }
        case.write("symfs/jit-7.dump", &dump.0);
        let machine = machine(&Sideband { is_monotonic: true, ..sideband(changes) }, &paths(&case));
        for (time, address) in
            logged.iter().flat_map(|it| MEMORY.step_by(4).map(|at| (it.0 + 5, at)))
        {
            let context = user(&machine, PID, time);
            let region = machine.region(context, address);
            let there = |it: &&(u64, std::ops::Range<u64>, u64)| it.1.contains(&address);
            match logged.iter().filter(there).rfind(|it| it.0 <= time) {
                Some(&(.., number)) => {
                    assert_eq!(symbol(&machine, context, address), Some(&*format!("f{number}")));
                    assert!(
                        !region.code.is_empty() && region.code.iter().all(|&it| it == number as u8)
                    );
                }
                None if logged.iter().any(|it| there(&it)) => {}
                None => assert!(region.code.is_empty()),
            }
            let ends = [region.start, region.last].map(|at| machine.region(context, at).id);
            assert_eq!(ends, [region.id; 2], "seed {seed}, {address:#x} at {time}");
        }
    }
}
