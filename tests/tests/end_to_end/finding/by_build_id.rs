//! Binaries that lie anywhere under `--symfs`.

use std::os::unix::fs::symlink;

use super::*;

fn moved_away(program: &Elf) -> Case {
    ten_turns(START, |_, perf| _ = perf.mmap(&program.mapping("/opt/server")))
}

#[test]
fn a_binary_is_found_under_any_name_and_before_a_wrong_one() {
    let program = looping(START, "elsewhere");
    let case = moved_away(&program);
    case.install("/opt/server", &Elf::assemble(START, "wrong: nop; b wrong"));
    symlink(".", case.path("symfs/opt/loop")).unwrap();
    case.run("report").exits(1).says("has another build ID");
    case.install("/a/stripped", &Elf { symbols: Vec::new(), ..program.clone() });
    assert_eq!(report(&case, "symbol"), ["fn_0x400000 30"]);
    case.install("/out/obj/arm64/renamed", &program);
    assert_eq!(report(&case, "dso,symbol"), ["server elsewhere 30"]);
}

#[test]
fn only_a_missing_binary_starts_a_search_and_a_batch_sees_what_it_would_find() {
    let program = looping(START, "spin");
    let case = ten_turns(START, |case, perf| {
        perf.mmap(&case.install("/prog", &program))
            .mmap(&looping(0x9000, "idle").mapping("/unused"));
    });
    case.write("symfs/deep/down/notes", "");
    let config =
        "input = 'perf.data'\nsymfs = 'symfs'\n[[output]]\ncommand = 'report'\npath = 'out.csv'";
    case.write("job.toml", config);
    let batch = || Run::of(&mut case.hwtrace("batch job.toml")).success();
    let has_walked = || {
        let stamp: serde_json::Value =
            serde_json::from_str(&case.read(".hwtrace/out.csv.stamp")).unwrap();
        stamp
            .to_string()
            .contains(&serde_json::to_string(b"deep/down").unwrap().replace(['[', ']'], ""))
    };
    batch();
    assert!(!has_walked());
    std::fs::remove_file(case.path("symfs/prog")).unwrap();
    case.install("/deep/stripped", &Elf { symbols: Vec::new(), ..program.clone() });
    batch();
    assert!(has_walked() && case.read("out.csv").contains("fn_0x400000"));
    case.install("/deep/down/whole", &program);
    batch();
    assert!(case.read("out.csv").contains("spin"));
}
