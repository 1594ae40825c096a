//! Captures that a plugin reads from another container.

use std::path::Path;

use hwtrace_capture::{AnyImporter, Change, Map, MapKind, Task};
use hwtrace_plugin_api::{FileRange, Import, ImportRequest, Importer, ImporterTable, NO_ID};

use super::*;

struct Folder;

impl Importer for Folder {
    const FORMAT: &'static str = "folder";

    fn recognises(path: &Path) -> bool {
        path.is_dir()
    }

    fn import(path: &Path, import: &mut Import<'_>) -> hwtrace_plugin_api::Result<()> {
        import.info(b"settings"[..].into());
        import.queue(&FileRange::whole(&path.join("first")), NO_ID);
        import.queue(&FileRange::new(&path.join("second"), 2, 100), 3);
        import.thread(5, "core".into());
        import.memory(5, 0x8000, &FileRange::new(&path.join("image"), 4, 100));
        Ok(())
    }
}

fn import(files: &[(&str, &str)]) -> Result<CaptureFile> {
    let case = Case::new();
    files.iter().for_each(|(name, content)| _ = case.write(name, content));
    let (path, table) = (case.path(""), ImporterTable::of::<Folder>());
    CaptureFile::import(&ImportRequest::new(&path, &[], &[]), "vendor", AnyImporter::Plain(&table))
}

#[test]
fn ranges_are_clipped_to_their_files() {
    let capture =
        import(&[("first", "one"), ("second", "..two"), ("image", "0123456789")]).unwrap();
    assert_eq!(texts(&capture), ["one", "two"]);
    assert_eq!(capture.traces[0].importer.as_deref(), Some("vendor"));
    assert_eq!(*capture.trace(&capture.traces[0], &[], &[]).info, *b"settings");
    assert!(matches!(
        capture.sideband.changes[1].change,
        Change::Map(Map {
            task: Task { pid: 5, tid: 5 },
            start: 0x8000,
            len: 6,
            offset: 4,
            kind: MapKind::Raw,
            ..
        })
    ));
    assert!(capture.damage.is_empty());
    assert!(capture.notes[0].contains("image has only 6 of its "), "{:?}", capture.notes);
}

#[test]
fn a_whole_memory_image_gets_no_note() {
    let image = "x".repeat(104);
    let capture = import(&[("first", "one"), ("second", "..two"), ("image", &image)]).unwrap();
    assert!(capture.notes.is_empty(), "{:?}", capture.notes);
}

#[test]
fn a_missing_queue_is_damage_and_keeps_its_number() {
    let capture = import(&[("second", "..two")]).unwrap();
    assert_eq!(Vec::from_iter(chunks(&capture).iter().map(|c| (c.queue, c.cpu))), [(1, 3)]);
    assert!(capture.damage[0].contains("first"), "{:?}", capture.damage);
    assert!(capture.notes[0].contains("image is missing"), "{:?}", capture.notes);
}

#[test]
fn a_container_with_no_readable_trace_is_an_error() {
    let error = import(&[("first/inside", "")]).unwrap_err().to_string();
    assert!(error.ends_with("first: not a regular file"), "{error}");
}

#[test]
fn the_users_elf_file_gets_a_thread_if_the_importer_adds_none() {
    struct Bare;

    impl Importer for Bare {
        const FORMAT: &'static str = "bare";

        fn recognises(_: &Path) -> bool {
            false
        }

        fn import(path: &Path, import: &mut Import<'_>) -> hwtrace_plugin_api::Result<()> {
            import.queue(&FileRange::whole(path), NO_ID);
            Ok(())
        }
    }

    let (case, table) = (Case::new(), ImporterTable::of::<Bare>());
    let trace = case.write("trace", "bytes");
    let program = case.write("fw.elf", hwtrace_tests::Elf::new(0x1000, vec![1; 8]).to_bytes());
    let files = [hwtrace_plugin_api::ElfFile::new(&program, Some(0x5000))];
    let request = ImportRequest::new(&trace, &files, &[]);
    let capture = CaptureFile::import(&request, "vendor", AnyImporter::Plain(&table)).unwrap();
    let [name, map] = [0, 1].map(|index| &capture.sideband.changes[index].change);
    assert!(matches!(name, Change::Comm { name, .. } if name == "fw.elf"));
    assert!(matches!(map, Change::Map(Map { start: 0x5000, len: 8, kind: MapKind::Code, .. })));
}
