//! Many inputs, counts files, and the choice of binaries and files.

use std::fs;

use hwtrace_tests::programs::random_program;
use hwtrace_tests::{Case, Elf, Random, workspace_root};

use super::{record_walk, rows};

fn program(seed: u64) -> Elf {
    random_program(0x40_0000, seed)
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// `a` and `b` trace one build under two names, and `c` another program.
fn three_captures() -> Case {
    let case = Case::new();
    record_walk(&case, "a.data", "prog", &program(1), 1);
    record_walk(&case, "b.data", "renamed", &program(1), 2);
    record_walk(&case, "c.data", "other", &program(2), 3);
    case
}

fn files_in(case: &Case, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(case.path(folder)).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names
}

#[test]
fn captures_of_one_build_add_up() {
    let case = three_captures();
    let profile =
        |inputs: &str| case.run(format!("profile --format llvm {inputs}")).success().stdout;
    let merged = profile("-i a.data -i b.data c.data --binary prog");
    for separator in ["-", "->"] {
        let mut sum = rows(&profile("a.data"), separator);
        for (pair, count) in rows(&profile("b.data"), separator) {
            *sum.entry(pair).or_default() += count;
        }
        assert!(sum.len() > 5);
        assert_eq!(rows(&merged, separator), sum);
    }
    assert_eq!(profile("a.data b.data --binary renamed"), merged);
    assert_eq!(
        profile(&format!("a.data b.data --binary {}", &hex(&program(1).build_id)[..12])),
        merged
    );
}

#[test]
fn grouping_and_order_have_no_effect_and_counts_convert_without_binaries() {
    let case = three_captures();
    case.every_path("profile a.data b.data c.data -o all.counts").success();
    let output = "[[output]]\ncommand = 'profile'\npath = '{stem}.counts'";
    case.write("fleet.toml", format!("symfs = 'symfs'\ninput = '*.data'\n{output}"));
    assert!(case.hwtrace("batch fleet.toml").output().unwrap().status.success());
    case.run("profile --config fleet.toml").success();
    case.run("profile c.counts b.data -o cb.counts").success();
    case.run("profile cb.counts a.counts -o regrouped.counts").success();
    let bytes = |name| fs::read(case.path(name)).unwrap();
    assert!(bytes("all.counts") == bytes("regrouped.counts"));
    assert!(bytes("all.counts") == bytes("merged.counts"));

    let formats = ["autofdo", "llvm", "bolt"];
    let profile =
        |format, inputs| case.run(format!("profile --format {format} --binary prog {inputs}"));
    let direct = formats.map(|format| profile(format, "a.data b.data").success().stdout);
    fs::remove_dir_all(case.symfs()).unwrap();
    assert_eq!(formats.map(|format| profile(format, "all.counts").success().stdout), direct);
}

#[test]
fn two_builds_of_one_name_stay_apart() {
    for keeps_id in [true, false] {
        let case = Case::new();
        for (name, seed) in [("old", 1), ("new", 2)] {
            let mut program = program(seed);
            program.build_id.retain(|_| keeps_id);
            record_walk(&case, "perf.data", "prog", &program, 1);
            case.run(format!("profile -o {name}.counts")).success();
        }
        let both = "profile old.counts new.counts --format bolt";
        case.run(format!("{both} --binary prog -o one")).exits(1).says("cannot mix prog (");
        assert!(!case.path("one").exists());
        case.run(format!("{both} -o out")).success();
        let names = files_in(&case, "out");
        assert!(
            names.len() == 2 && names.iter().all(|name| name.starts_with("prog@")),
            "{names:?}"
        );
        let old = case.run("profile old.counts --format bolt").success().stdout;
        assert_eq!(names.iter().filter(|name| case.read(format!("out/{name}")) == old).count(), 1);
    }
}

#[test]
fn names_from_a_capture_stay_inside_the_folder() {
    let case = Case::new();
    record_walk(&case, "a.data", "-x;$(y)\n", &program(1), 1);
    record_walk(&case, "b.data", "up/..hidden", &program(2), 1);
    case.run("profile a.data b.data --format autofdo -o out").success();
    assert_eq!(files_in(&case, "out"), ["_.hidden.autofdo", "_x___y__.autofdo"]);
    assert!(case.read("out/_x___y__.autofdo").ends_with("// /-x;$(y)\\n\n\n"));
}

#[test]
fn long_names_that_start_alike_never_share_a_file() {
    let case = Case::new();
    for seed in [1, 2] {
        record_walk(&case, "perf.data", &format!("{}{seed}", "x".repeat(130)), &program(seed), 1);
        case.run("profile --format llvm -o out").success();
    }
    assert_eq!(files_in(&case, "out").len(), 2);
}

#[test]
fn a_counts_file_keeps_every_name_of_a_build() {
    let case = Case::new();
    for number in 100..170 {
        record_walk(&case, &format!("{number}.data"), &format!("p{number}"), &program(1), 1);
    }
    let inputs = Vec::from_iter((100..170).map(|number| format!("{number}.data"))).join(" ");
    case.run(format!("profile {inputs} -o all.counts")).success();
    case.run("profile all.counts --format llvm --binary p169").success();
}

#[test]
fn a_binary_without_counts_is_an_error_with_the_reason() {
    let case = three_captures();
    let run = |rest: &str| case.run(format!("profile --format llvm {rest}"));
    run("a.data --binary porg").exits(1).says("did you mean `prog`");
    run("a.data --binary 0123456789abcdef").exits(1).says("is not in the input, which has prog (");
    run("a.data --pid 7").exits(1).says("passes the filters");
    run("a.data c.data").exits(1).says("cannot mix other (");
    run("a.data typo.data").exits(1).says("cannot read typo.data");
}

#[test]
fn what_counts_cannot_give_is_refused() {
    let case = three_captures();
    case.run("profile a.data -o a.counts").success();
    case.run("profile a.counts b.data -o a.counts").exits(2).says("is the input");
    case.run("profile a.counts --format llvm --pid 1000")
        .exits(2)
        .says("filters apply to captures");
    case.run("profile a.data b.data --format folded").exits(2).says("reads one capture");
    case.run("profile b.data --format llvm -o a.counts")
        .exits(2)
        .says("is a file; pick its binary");
    case.run("report -i a.counts").exits(2).says("holds only counts");
}

#[test]
fn a_bad_input_among_good_ones_is_left_out() {
    let case = three_captures();
    let stored = case.run("profile b.data --format counts").success().stdout_bytes;
    case.write("cut.counts", &stored[..stored.len() - 1]);
    case.run("profile cut.counts --format llvm").exits(1).says("cut short or damaged");
    let run =
        case.run("profile a.data cut.counts --format llvm").exits(3).says("cut.counts: left out");
    assert_eq!(run.stdout, case.run("profile a.data --format llvm").stdout);
    case.write("next.counts", [b"HWCOUNTS\x02", &stored[9..]].concat());
    case.run("profile next.counts --format llvm").exits(1).says("format version 2");
}

/// The checksum is put right, so that the damage reaches the parser and the formats.
#[test]
fn mutated_counts_give_a_profile_or_an_error() {
    let (case, mut random) = (Case::new(), Random::new(1));
    let stored = fs::read(workspace_root().join("tests/fixtures/version-1.counts")).unwrap();
    let mut codes = Vec::new();
    for format in ["autofdo", "llvm", "bolt", "lcov", "counts"].repeat(12) {
        let mut bytes = stored[..stored.len() - 4].to_vec();
        let place = 12 + random.below(bytes.len() as u64 - 12) as usize;
        bytes[place] = *random.pick(&[0, 1, 0x7f, 0x80, 0xff]);
        let mut checksum = flate2::Crc::new();
        checksum.update(&bytes);
        bytes.extend(checksum.sum().to_le_bytes());
        case.write("perf.data", bytes);
        codes.push(case.run(format!("profile --format {format} -o out/")).code);
    }
    codes.sort();
    codes.dedup();
    assert_eq!(codes, [Some(0), Some(1)]);
}

/// The fixture holds the demo's counts. Never make it again.
#[test]
fn format_version_1_still_opens() {
    let (case, fixtures) = (Case::new(), workspace_root().join("tests/fixtures"));
    fs::copy(fixtures.join("version-1.counts"), case.data()).unwrap();
    let formats = ["autofdo", "llvm", "bolt"];
    let profiles =
        formats.map(|format| case.run(format!("profile --format {format}")).success().stdout);
    assert_eq!(profiles.concat(), fs::read_to_string(fixtures.join("version-1.txt")).unwrap());
}

#[test]
fn an_output_that_is_named_as_a_file_never_becomes_a_folder() {
    let case = three_captures();
    case.run("profile a.data -o prog.llvm").success();
    assert_eq!(case.read("prog.llvm"), case.run("profile a.data --format llvm").stdout);
    case.run("profile a.data c.data -o both.llvm").exits(1).says("pick one with --binary");
    assert!(!case.path("both.llvm").exists());
}

#[test]
fn a_file_on_this_machine_picks_its_own_build() {
    let case = three_captures();
    let run = |rest: &str| case.run(format!("profile --format llvm {rest}"));
    assert_eq!(run("a.data c.data --binary ./symfs/prog").success().stdout, run("a.data").stdout);
    run("a.data --binary symfs/other").exits(1).says("is not a build in the input");
}
