//! perf's names for the flags of a branch, and of an entry in a branch stack.

use hwtrace_analysis::flow::BranchFlags as F;
use hwtrace_analysis::itrace::BranchRecord;

use crate::encode::Encode;

const WIDTH: usize = 21;
/// The letter of each bit, for flags that have no name.
const LETTERS: &str = "bcrosyiABExghDtmn";

pub fn write_branch_flags(out: &mut Vec<u8>, flags: F) {
    let mut text = name(flags);
    if text.is_empty() {
        let set = LETTERS.chars().zip(0..).filter(|(_, bit)| flags.0 >> bit & 1 == 1);
        text = set.map(|(letter, _)| letter).collect();
    }
    out.text(&format!("  {text:WIDTH$} "));
}

fn name(flags: F) -> String {
    let kinds = [
        (F::NONE, "jmp"),
        (F::CONDITIONAL, "jcc"),
        (F::CALL, "call"),
        (F::RETURN, "return"),
        (F::CALL | F::SYSTEM, "syscall"),
        (F::RETURN | F::SYSTEM, "sysret"),
        (F::CALL | F::INTERRUPT, "int"),
        (F::CALL | F::ASYNC | F::INTERRUPT, "hw int"),
        (F::RETURN | F::INTERRUPT, "iret"),
        (F::ASYNC, "async"),
        (F::TRANSACTION_ABORT, "tx abrt"),
    ];
    let ends = [(F::TRACE_BEGIN, "tr strt "), (F::TRACE_END, "tr end  ")];
    let outcomes = [(F::MISPREDICTED, "miss"), (F::NOT_TAKEN, "not_taken")];
    let present = |words: [(F, &'static str); 2]| {
        words.into_iter().filter(|(flag, _)| flags.intersects(*flag)).map(|(_, word)| word)
    };
    let others = F::TRACE_BEGIN | F::TRACE_END | F::MISPREDICTED | F::NOT_TAKEN | F::IN_TRANSACTION;
    let kind = kinds.into_iter().find(|(kind, _)| (*kind | F::BRANCH).0 == flags.0 & !others.0);
    let mut text: String = present(ends).take(1).chain(kind.map(|(_, word)| word)).collect();
    let outcomes: Vec<_> = present(outcomes).collect();
    if !outcomes.is_empty() {
        text += &format!("/{}/", outcomes.join(","));
    }
    if flags.intersects(F::IN_TRANSACTION) {
        text = format!("{text:0$} (x)", WIDTH - 4);
    }
    text
}

pub fn write_entry_flags(out: &mut Vec<u8>, flags: u64) {
    use BranchRecord as B;
    if flags == 0 {
        return out.text("/-/-/-/0//- ");
    }
    let has = |bits| flags & bits != 0;
    out.text(match (has(B::PREDICTED), has(B::MISPREDICTED | B::NOT_TAKEN)) {
        (true, _) => "/P",
        (false, true) => "/M",
        (false, false) => "/-",
    });
    out.text(if has(B::NOT_TAKEN) { "N" } else { "" });
    out.text(if has(B::IN_TRANSACTION) { "/X" } else { "/-" });
    out.text(if has(B::ABORT) { "/A/" } else { "/-/" });
    out.decimal((flags >> B::CYCLES_SHIFT) as u16);
    out.push(b'/');
    out.text(B::TYPES.get((flags >> B::TYPE_SHIFT & 0xf) as usize).unwrap_or(&""));
    out.text("/- ");
}
