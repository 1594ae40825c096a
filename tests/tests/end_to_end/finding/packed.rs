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
        let padded = [gzip(&plain, 6), vec![0; 512]].concat();
        let mut long = zstd::Encoder::new(Vec::new(), 3).unwrap();
        long.window_log(31).and_then(|()| long.write_all(&plain)).unwrap();
        let [first, second] = [head, tail].map(|part| zstd::encode_all(part, 3).unwrap());
        let skipped = b"\x50\x2a\x4d\x18\x01\0\0\0x".to_vec();
        let frames = [skipped, first, second, vec![0; 512]].concat();
        for packed in [long.finish().unwrap(), frames, in_two_parts, padded, xz, plain.clone()] {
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
    let xz = case.run_tool(tool("xz"), "-c perf.data").success().stdout_bytes;
    // The last 32 bytes are the checksum and the index, so this cuts the compressed bytes.
    case.write("cut", &xz[..xz.len() - 48]);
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
    case.run("report -i none.tar").exits(1).says("a tar file with no perf.data in it; unpack it");
}

#[test]
fn a_tar_file_with_a_sparse_file_has_to_be_unpacked() {
    let case = spinning();
    File::create(case.path("holes")).unwrap().set_len(1 << 20).unwrap();
    for format in ["gnu", "pax"] {
        case.run_tool(tool("tar"), format!("cSf run.tar -H {format} holes perf.data")).success();
        case.run("report -i run.tar").exits(1).says("a file is sparse; unpack it");
    }
}

#[test]
fn a_raw_buffer_that_is_packed_or_piped_is_told_so() {
    let (case, raw) = (spinning(), "report --elf symfs/prog -i");
    for (bytes, advice) in [
        (&gzip(b"trace", 6)[..], "is compressed, and is not a perf.data"),
        (b"BZh91AY&SY", "is a bzip2 file; unpack it"),
        (b"PK\x03\x04", "is a zip file; unpack it"),
    ] {
        case.write("packed", bytes);
        case.run(format!("{raw} packed")).exits(1).says(advice);
    }
    let trace = File::open(case.write("trace.bin", [0x80; 16])).unwrap();
    Run::of(case.hwtrace(format!("{raw} -")).stdin(trace)).exits(1).says("it cannot be a pipe");
}
