//! Captures that are compressed, or in a tar file.

use std::fs::{self, File};
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use hwtrace_tests::tool;

use super::*;

fn spinning() -> Case {
    ten_turns(START, |case, perf| _ = perf.mmap(&case.install("/prog", &looping(START, "spin"))))
}

fn gzip(bytes: &[u8], level: u32) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(level));
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

#[test]
fn a_capture_or_an_archive_is_read_however_it_is_compressed() {
    let case = spinning();
    case.run("archive -o run.tar").success().says("`hwtrace report -i run.tar`");
    for name in ["perf.data", "run.tar"] {
        if name == "run.tar" {
            fs::remove_dir_all(case.symfs()).unwrap();
        }
        let plain = fs::read(case.path(name)).unwrap();
        let (head, tail) = plain.split_at(100);
        let xz = case.run_tool(tool("xz"), ["-c", name]).success().stdout_bytes;
        let in_two_parts = [gzip(head, 6), gzip(tail, 6)].concat();
        for packed in [zstd::encode_all(&*plain, 3).unwrap(), in_two_parts, xz, plain.clone()] {
            let path = case.write("packed", packed);
            assert_eq!(report(&case, "symbol -i packed"), ["spin 30"]);
            let mut piped = case.hwtrace("report --format csv --sort symbol -i -");
            piped.args(case.symfs().exists().then_some("--symfs=symfs"));
            assert_eq!(
                rows(&Run::of(piped.stdin(File::open(path).unwrap())).success()),
                ["spin 30"]
            );
        }
    }
}

#[test]
fn a_file_that_is_cut_short_gives_what_is_whole_and_a_corrupt_one_nothing() {
    let case = spinning();
    let mut packed = gzip(&fs::read(case.data()).unwrap(), 0);
    case.write("cut", &packed[..packed.len() - 4]);
    case.run("report -i cut").exits(3).says("the compressed file is cut short").prints("spin");
    packed[1000] ^= 1;
    case.write("corrupt", packed);
    case.run("report -i corrupt").exits(1).says("cannot decompress corrupt");

    case.run("archive -o run.tar").success();
    let archive = fs::read(case.path("run.tar")).unwrap();
    case.write("cut.tar", &archive[..archive.len() - 2048]);
    case.run("report -i cut.tar").exits(3).says("the tar file is damaged: it ends inside run/");
}

#[test]
fn a_file_that_expands_without_end_is_refused() {
    let case = spinning();
    let mut zeros = fs::read(case.data()).unwrap();
    zeros.resize(32 << 20, 0);
    case.write("bomb", zstd::encode_all(&*zeros, 1).unwrap());
    case.run("report -i bomb").exits(1).says("expands past the limit");
}

#[test]
fn any_tar_file_of_one_capture_is_read_and_nothing_is_unpacked() {
    let (case, tar) = (spinning(), tool("tar"));
    fs::copy(case.data(), case.path("second.data")).unwrap();
    case.run_tool(&tar, "cPf one.tar --transform=s,^,../, perf.data").success();
    case.run_tool(&tar, "cf two.tar perf.data second.data").success();
    case.run_tool(&tar, "cf none.tar symfs").success();
    fs::remove_file(case.data()).unwrap();
    let mut report = case.hwtrace("report -i one.tar --symfs symfs");
    Run::of(report.env("TMPDIR", case.path("absent"))).success().prints("spin");
    case.run("report -i two.tar").exits(1).says("a tar file of 2 captures");
    case.run("report -i none.tar").exits(1).says("a tar file with no perf.data in it");
}
