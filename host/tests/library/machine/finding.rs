//! Where binaries are looked for, and which files are refused.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use hwtrace_capture::{BuildId, Inode};
use hwtrace_program::code::{BinaryCache, Missing, MissingCause};
use hwtrace_tests::Elf;

use super::*;

fn program(byte: u8) -> Elf {
    Elf::new(0x40_1000, vec![byte; 16]).symbol("main", 0x40_1000, 16)
}

fn id(elf: &Elf) -> Option<BuildId> {
    BuildId::new(&elf.build_id)
}

/// Where the build-ID cache keeps the file `name` of `elf`.
fn cached(elf: &Elf, name: &str) -> String {
    let hex = id(elf).unwrap().to_string();
    format!("cache/.build-id/{}/{}/{name}", &hex[..2], &hex[2..])
}

/// The file that is used for `recorded`, within the folder of `case`.
fn find(case: &Case, recorded: impl AsRef<Path>, id: Option<BuildId>) -> Result<String, Missing> {
    let mut sideband = sideband([(1, Change::Map(map(PID, 0x1000, 0x1000, &recorded)))]);
    sideband.build_ids.extend(id.map(|id| (recorded.as_ref().into(), id)));
    let machine = machine(&sideband, &paths(case));
    let image = machine.mappings().next().unwrap().image().map_err(Missing::clone)?;
    Ok(image.path().strip_prefix(case.path("")).unwrap().display().to_string())
}

#[test]
fn places_are_tried_in_order() {
    let (case, elf) = (Case::new(), program(1));
    let recorded = case.path("own/app");
    let nested = format!("symfs{}", recorded.display());
    for place in ["own/app", "symfs/app", &nested, &cached(&elf, "elf")] {
        case.write(place, elf.to_bytes());
        assert_eq!(find(&case, &recorded, id(&elf)).as_deref(), Ok(place));
    }
}

#[test]
fn with_a_symfs_an_unchecked_local_file_is_not_used() {
    let case = Case::new();
    let recorded = case.write("own/app", program(1).to_bytes());
    assert_eq!(find(&case, recorded, None).unwrap_err().cause, MissingCause::NotFound);
}

#[test]
fn another_build_is_refused_with_both_ids_and_the_search_goes_on() {
    let (case, traced, other) = (Case::new(), program(1), program(2));
    case.install("/opt/app", &other);
    let message = find(&case, "/opt/app", id(&traced)).unwrap_err().to_string();
    for part in
        [id(&traced).unwrap().to_string(), id(&other).unwrap().to_string(), "--symfs".into()]
    {
        assert!(message.contains(&part), "{message}");
    }
    case.write("symfs/app", traced.to_bytes());
    assert_eq!(find(&case, "/opt/app", id(&traced)).as_deref(), Ok("symfs/app"));
}

#[test]
fn another_architecture_is_refused() {
    let case = Case::new();
    case.install("/app", &program(1));
    let mut sideband = sideband([(1, Change::Map(map(PID, 0x1000, 0x1000, "/app")))]);
    sideband.architecture = Some(object::Architecture::X86_64);
    let machine = machine(&sideband, &paths(&case));
    let missing = machine.mappings().next().unwrap().image().unwrap_err();
    assert!(matches!(missing.cause, MissingCause::OtherArchitecture { .. }), "{missing}");
}

#[test]
fn a_deleted_file_is_looked_for_under_its_name() {
    let case = Case::new();
    case.install("/app", &program(1));
    assert_eq!(find(&case, "/app (deleted)", None).as_deref(), Ok("symfs/app"));
}

#[test]
fn a_path_cannot_climb_out_of_the_symfs() {
    let case = Case::new();
    case.install("/lib/other", &program(2));
    case.write("outside", program(1).to_bytes());
    for recorded in ["/../outside", "../outside", "/lib/../../outside"] {
        assert_eq!(find(&case, recorded, None).unwrap_err().cause, MissingCause::NotFound);
    }
}

#[test]
fn a_fifo_is_refused_without_waiting() {
    let case = Case::new();
    build(&case, "mkfifo", "symfs/pipe");
    let message = find(&case, "/pipe", None).unwrap_err().to_string();
    assert!(message.contains("not a regular file"), "{message}");
}

#[test]
fn the_vdso_comes_from_the_cache() {
    let (case, elf) = (Case::new(), program(1));
    assert!(find(&case, "[vdso]", id(&elf)).unwrap_err().to_string().contains("--buildid-dir"));
    case.write(cached(&elf, "vdso"), elf.to_bytes());
    assert_eq!(find(&case, "[vdso]", id(&elf)), Ok(cached(&elf, "vdso")));
}

#[test]
fn captures_share_a_library_s_images() {
    let (case, library) = (Case::new(), Arc::new(BinaryCache::default()));
    case.install("/app", &program(1));
    let machines = [0x1000, 0x5000].map(|start| {
        let sideband = sideband([(1, Change::Map(map(PID, start, 0x1000, "/app")))]);
        Machine::new(&sideband, &paths(&case), library.clone())
    });
    let [first, second] =
        machines.each_ref().map(|m| m.mappings().next().unwrap().image().unwrap());
    assert!(std::ptr::eq(first, second));
}

#[test]
fn a_mistyped_path_is_refused_by_its_option() {
    let case = Case::new();
    let sound = CodePaths { vmlinux: Some(case.write("vmlinux", "")), ..CodePaths::default() };
    sound.check().unwrap();
    let error = CodePaths { kallsyms: Some(case.path("absent")), ..sound }.check().unwrap_err();
    assert!(error.to_string().starts_with("cannot read --kallsyms "), "{error}");
}

/// A map of `pages` of the file with this inode number.
fn map_of(pid: u32, path: impl AsRef<Path>, number: u64, pages: std::ops::Range<u64>) -> Map {
    let (offset, inode) = (pages.start << 12, Some(Inode { number, ..Inode::default() }));
    Map { offset, inode, ..map(pid, 0x40_1000, (pages.end - pages.start) << 12, path) }
}

/// A program whose code starts in the second page of its file.
fn with_pages(pages: usize, function: &str) -> Elf {
    Elf::new(0x40_1000, vec![1; (pages << 12) - 0x800]).symbol(function, 0x40_1000, 16)
}

#[test]
fn without_a_build_id_the_map_must_fit_the_file_s_segments() {
    let case = Case::new();
    case.install("/app", &with_pages(3, "main"));
    let maps =
        [(1..4, true), (2..3, true), (0..4, true), (1..5, false), (4..5, false), (0..2, false)];
    for (pages, fits) in maps {
        let change = Change::Map(map_of(PID, "/app", 1, pages.clone()));
        let machine = machine(&sideband([(1, change)]), &paths(&case));
        let fault = machine.mappings().next().unwrap().image().err().map(Missing::to_string);
        assert_eq!(fault.is_none(), fits, "{pages:?}");
        assert!(
            fault.is_none_or(|it| it.contains("segments do not fit") && it.contains("--symfs"))
        );
    }
}

#[test]
fn the_traced_file_is_refused_once_it_is_modified_but_a_newer_copy_is_not() {
    let case = Case::new();
    let path = case.write("app", with_pages(1, "main").to_bytes());
    let file = path.metadata().unwrap();
    let (major, minor) = (libc::major(file.dev()), libc::minor(file.dev()));
    let fault = |number, recorded: SystemTime, symfs: Option<&str>| {
        let inode = Some(Inode { major, minor, number, generation: 0 });
        let change = Change::Map(Map { inode, ..map_of(PID, &path, 0, 1..2) });
        let sideband = Sideband { modified: Some(recorded), ..sideband([(1, change)]) };
        let machine =
            machine(&sideband, &CodePaths { symfs: symfs.map(Into::into), ..paths(&case) });
        machine.mappings().next().unwrap().image().err().map(Missing::to_string)
    };
    let written = file.modified().unwrap();
    let (before, after) = (written - Duration::from_secs(1), written + Duration::from_secs(1));
    assert!(fault(file.ino(), before, None).unwrap().contains("modified after the recording"));
    assert_eq!(fault(file.ino(), after, None), None);
    assert_eq!(fault(file.ino() + 1, before, None), None);
    assert_eq!(fault(file.ino(), before, Some("/")), None);
}

#[test]
fn two_files_at_one_path_each_get_the_listed_build_that_fits() {
    let (case, builds) = (Case::new(), [with_pages(1, "old"), with_pages(3, "new")]);
    let maps = [map_of(7, "/app", 1, 1..2), map_of(8, "/app", 2, 1..4), map_of(9, "/app", 3, 1..6)];
    let mut sideband = sideband(maps.map(|map| (1, Change::Map(map))));
    for elf in &builds {
        case.write(cached(elf, "elf"), elf.to_bytes());
        sideband.build_ids.push(("/app".into(), id(elf).unwrap()));
    }
    let machine = machine(&sideband, &paths(&case));
    let names = [7, 8, 9].map(|pid| symbol(&machine, user(&machine, pid, 1), 0x40_1000));
    assert_eq!(names, [Some("old"), Some("new"), None]);
}
