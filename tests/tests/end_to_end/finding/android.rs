//! What is particular to Android and simpleperf.

use hwtrace_tests::apk::package;
use hwtrace_tests::perf::{Mapping, PMU_TYPE, feature};
use hwtrace_tests::spe::{self, Record, encode};
use hwtrace_tests::tool;

use super::*;

const APK: &str = "/data/app/~~a1==/org.example/base.apk";
const ENTRY: &str = "lib/arm64-v8a/libspin.so";

fn library() -> Elf {
    Elf { relocatable: true, ..looping(START, "spin") }
}

/// An APK with the library after another, and the library's offset in it.
fn apk(is_deflated: bool) -> (Vec<u8>, u64) {
    let (other, own) = (looping(START, "other").to_bytes(), library().to_bytes());
    let other = [&other[..0x1000], &[0; 0x1000]].concat();
    let files =
        [("classes.dex", &b"dex"[..]), ("lib/arm64-v8a/libother.so", &other), (ENTRY, &own)];
    let (bytes, offsets) = package(&files, is_deflated);
    (bytes, offsets[2])
}

#[test]
fn a_library_is_read_from_its_apk_by_offset_or_by_name() {
    let ((bytes, offset), path) = (apk(false), format!("{APK}!/{ENTRY}"));
    let named = library().mapping(&path);
    let unchecked = Mapping { build_id: Vec::new(), ..named.clone() };
    let by_offset =
        Mapping { path: APK.into(), file_offset: offset + named.file_offset, ..unchecked.clone() };
    for mapping in [by_offset, unchecked, named] {
        for place in [APK, "/base.apk"] {
            let case = ten_turns(START, |_, perf| _ = perf.mmap(&mapping));
            case.run("report").exits(1).says("base.apk").says("not found");
            case.write(format!("symfs{place}"), &bytes);
            assert_eq!(
                report(&case, "dso,dso_path,symbol"),
                [format!("libspin.so {path} spin 30")]
            );

            case.run("archive -o run.tar").success();
            std::fs::remove_dir_all(case.symfs()).unwrap();
            assert_eq!(report(&case, "symbol -i run.tar"), ["spin 30"]);
        }
    }
}

#[test]
fn a_library_that_the_device_extracted_is_found_in_any_apk_by_its_build_id() {
    let case =
        ten_turns(START, |_, perf| _ = perf.mmap(&library().mapping("/data/lib/libspin.so")));
    case.write("symfs/outputs/app-release.apk", apk(true).0);
    assert_eq!(report(&case, "symbol"), ["spin 30"]);
}

#[test]
fn a_damaged_apk_is_named() {
    let case =
        ten_turns(START, |_, perf| _ = perf.mmap(&library().mapping(&format!("{APK}!/{ENTRY}"))));
    case.write("symfs/base.apk", &apk(false).0[..9000]);
    case.run("report").exits(1).says("not a valid APK");
}

#[test]
fn a_binary_cache_beside_the_capture_gives_code_and_symbols() {
    let (library, path) = (library(), "/system/lib64/libspin.so");
    let case = ten_turns(START, |_, perf| _ = perf.mmap(&library.mapping(path)));
    let id = hex(&library.build_id);
    case.write(format!("binary_cache/{id}/libspin.so"), library.to_bytes());
    case.write("binary_cache/build_id_list", format!("0x{id}={id}/libspin.so\n"));
    assert_eq!(report(&case, "symbol"), ["spin 30"]);
    case.run_tool(tool("tar"), "cf run.tar perf.data binary_cache").success();
    case.write("elsewhere/run.tar", std::fs::read(case.path("run.tar")).unwrap());
    assert_eq!(report(&case, "symbol -i elsewhere/run.tar"), ["spin 30"]);
    case.write(format!("binary_cache{path}"), Elf { symbols: Vec::new(), ..library }.to_bytes());
    assert_eq!(report(&case, "symbol"), ["spin 30"]);
}

#[test]
fn a_binary_cache_needs_its_list_and_its_capture_beside_it_and_gives_way_to_a_symfs() {
    let case = ten_turns(START, |_, perf| _ = perf.mmap(&library().mapping("/libspin.so")));
    case.write("binary_cache/libspin.so", library().to_bytes());
    case.run("report").exits(1).says("not found");
    case.write("binary_cache/build_id_list", "");
    assert_eq!(report(&case, "symbol"), ["spin 30"]);

    case.write("elsewhere/perf.data", std::fs::read(case.data()).unwrap());
    case.run("report -i elsewhere/perf.data").exits(1).says("not found");
    case.run("report --symfs elsewhere").exits(1).says("not found");
}

/// simpleperf records no PMU names, no `TIME_CONV` and no context switches.
#[test]
fn simpleperfs_spe_has_its_cpus_and_threads() {
    const SIMPLEPERF_META_INFO: u32 = 129;
    const MAGIC: u64 = 0x1010_1010_1010_1010;
    let (cortex_a520, cortex_x4) = (0x410f_d801, 0x410f_d821);
    let (case, header) = (Case::new(), spe::Setup::cpus(2).header());
    let header = header.without_feature(feature::PMU_MAPPINGS).without_feature(feature::CPUID);
    let header = header.feature(SIMPLEPERF_META_INFO, b"system_wide_collection\0false\0");
    let mut perf = header.create(case.data()).unwrap();
    let cpus = [[MAGIC, 0, cortex_a520, 0, 0], [MAGIC, 1, cortex_x4, 1, 1024]];
    perf.auxtrace_info(4, &[&[1, u64::from(PMU_TYPE) << 32 | 2, 0], cpus.as_flattened()].concat());
    perf.cpu(1).time(1).exec("app").mmap(&case.install("/libspin.so", &library())).fork(1000, 1001);
    perf.time(2).itrace_start();
    for (time, tid, count) in [(100, 1000, 1), (200, 1001, 2), (300, 1000, 4)] {
        let records = vec![Record::load(START, 0x9000).at(time); count];
        perf.time(time).thread(1000, tid).trace(&encode(&records), 0);
    }
    perf.finish().unwrap();
    assert_eq!(report(&case, "tid,symbol"), ["1000 spin 5", "1001 spin 2"]);
    case.run("info").success().prints("1 of Cortex-X4");
}
