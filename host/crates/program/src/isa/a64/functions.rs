//! Where functions start in code that has neither symbols nor unwind tables.

use super::branch::{distance_of, is_call, is_unconditional_branch};
use super::encoding::{
    B, BL, BR, BRK, BTI_C, INSTRUCTION_SIZE, IP0, IP1, NO_CODE, NOP, PACIASP, PACIBSP,
    PUSH_FRAME_RECORD, rn,
};
use crate::isa::memory::words;

/// The offset of each function in `code`, in order.
///
/// A function starts at the target of each call. Those that are only called through a pointer show
/// as code that the function before can neither run on into nor jump to. In doubt, two functions
/// stay joined, since a false start would put a call that never happened on the stacks.
pub(crate) fn function_starts(code: &[u8]) -> Vec<u64> {
    let len = code.len() as u64;
    let instructions = || (0..).step_by(INSTRUCTION_SIZE as usize).zip(words(code));
    let target = |at: u64, word| Some(at.wrapping_add(distance_of(word)?)).filter(|&it| it < len);
    let calls = instructions().filter(|&(_, word)| BL.matches(word));
    let mut called = Vec::from_iter(calls.filter_map(|(at, word)| target(at, word)));
    called.sort_unstable();
    called.dedup();

    let (mut called, mut starts) = (called.into_iter().peekable(), Vec::new());
    // Of the function so far: how far its jumps go, and whether it may have a jump table.
    let (mut reach, mut has_table, mut runs_on) = (None, false, false);
    for (at, word) in instructions() {
        let is_called = called.next_if_eq(&at).is_some();
        // Code that is built without BTI has a `nop` in its place, so a first one may well run.
        if !is_called && !runs_on && (word == NO_CODE || word == NOP && at > 0) {
            continue;
        }
        if is_called || !runs_on && reach < Some(at) && (!has_table || is_prologue(word)) {
            starts.push(at);
            (reach, has_table) = (None, false);
        }
        let next_called = called.peek().copied().unwrap_or(len);
        let is_tail_call = |&to: &u64| {
            to >= next_called
                || B.matches(word) && words(&code[to as usize..]).next().is_some_and(is_prologue)
        };
        reach = reach.max(target(at, word).filter(|to| !is_tail_call(to)));
        // Compilers make indirect tail calls through the two scratch registers.
        has_table |= BR.matches(word) && ![IP0, IP1].contains(&rn(word));
        runs_on = is_call(word) || !is_unconditional_branch(word) && !BRK.matches(word);
    }
    starts
}

fn is_prologue(word: u32) -> bool {
    [BTI_C, PACIASP, PACIBSP].contains(&word) || PUSH_FRAME_RECORD.matches(word)
}

#[cfg(test)]
mod tests {
    use hwtrace_tests::Elf;

    use super::function_starts;

    /// Asserts that the functions start at just the labels with no dot.
    #[track_caller]
    fn finds_the_labels(source: &str) {
        let elf = Elf::assemble(0, source);
        let labels = Vec::from_iter(elf.symbols.iter().map(|symbol| symbol.address));
        assert_eq!(function_starts(&elf.code), labels);
    }

    #[test]
    fn calls_and_code_that_nothing_reaches_start_functions() {
        finds_the_labels("one: bl three; ret; nop 2\ntwo: svc; bl one\nthree: ret");
    }

    #[test]
    fn jumps_keep_a_function_whole_unless_they_leave_it() {
        finds_the_labels("one: b.ne .late; ret\n.late: b three\ntwo: bl three; ret\nthree: ret");
    }

    #[test]
    fn the_cases_of_a_jump_table_are_not_functions() {
        finds_the_labels("one: br\n.first: svc; ret\n.second: ret\ntwo: word 0xa9bf7bfd; ret");
    }
}
