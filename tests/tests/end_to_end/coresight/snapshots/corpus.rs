//! Every snapshot in the corpus, against OpenCSD's listing of it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::path::PathBuf;

use hwtrace_tests::{Case, Elf, Run, corpus, hwtrace};

use super::opencsd::{Flow, Listing, Packet, Packets, Range, hex};

/// Too long to decode more than once.
const LARGE: &str = "bugfix-exact-match";
/// Their memory images do not match all of their trace.
const WRONG_IMAGE: [&str; 2] = ["infrastructure", "juno_r1_1"];
/// They hold no code that the trace runs.
const NO_IMAGE: [&str; 6] = [
    "a55-test-tpiu",
    "event_test",
    "init-short-addr",
    "juno-ret-stck",
    "juno-uname-001",
    "tme_tcancel",
];
const SOFTWARE_TRACE: [&str; 6] = [
    "itm_only_csformat",
    "itm_only_raw",
    "stm-issue-27",
    "stm_only",
    "stm_only-2",
    "stm_only-juno",
];
/// ETMCCER says that its timestamps are in Gray code, which OpenCSD prints as if it were binary.
const GRAY_TIMESTAMPS: &str = "Snowball";
/// A return is taken and an exception follows, with no address between them. OpenCSD goes on after
/// the return, through every branch and table up to the exception's address, with no atom for any.
const INVENTED: (&str, Range) =
    ("ete_ip", Range { start: 0x1a_a948, end: 0x1b_37f4, instructions: 9131 });
/// The lines of our listing that are no whole packet.
const NOT_PACKETS: [&str; 4] =
    ["I_NOT_SYNC", "I_INCOMPLETE_EOT", "Before the first A-sync", "Cut short"];
const RANGES: &str = "export --table ranges --format csv";

struct Snapshot {
    corpus: PathBuf,
    name: String,
}

fn snapshots(wanted: impl Fn(&str) -> bool) -> Vec<Snapshot> {
    let corpus = corpus();
    let folders = corpus.join("snapshots").read_dir().unwrap();
    let names: BTreeSet<_> =
        folders.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    let chosen = names.into_iter().filter(|name| wanted(name));
    let chosen: Vec<_> = chosen.map(|name| Snapshot { corpus: corpus.clone(), name }).collect();
    assert!(!chosen.is_empty());
    chosen
}

fn is_small_instruction_trace(name: &str) -> bool {
    name != LARGE && !SOFTWARE_TRACE.contains(&name)
}

impl Snapshot {
    fn run(&self, command: &str) -> Run {
        let mut args: Vec<_> = command.split(' ').chain(["-i"]).map(PathBuf::from).collect();
        args.push(self.corpus.join("snapshots").join(&self.name));
        hwtrace(args)
    }

    fn expected(&self) -> Listing {
        Listing::read(&self.corpus.join(format!("snapshots-expected/{}.txt.gz", self.name)))
    }

    fn flow(&self) -> Flow {
        let csv = self.run(RANGES).stdout;
        let mut rows = csv.lines();
        let header: Vec<_> = rows.next().unwrap_or_default().split(',').collect();
        let columns = ["trace_id", "start", "end", "instructions"]
            .map(|name| header.iter().position(|&column| column == name));
        let mut flow = Flow::default();
        for row in rows {
            let cells: Vec<_> = row.split(',').collect();
            let [id, start, end, count] = columns.map(|column| cells[column.unwrap()]);
            let instructions = count.parse().unwrap();
            flow.push(
                id.parse().unwrap(),
                Range { start: hex(start), end: hex(end), instructions },
            );
        }
        flow
    }
}

fn dumped_packets(dump: &str, of_software: bool) -> Packets<'_> {
    let (mut packets, mut id, mut is_software) = (Packets::new(), 0, false);
    for line in dump.lines() {
        if let Some((_, heading)) = line.split_once("trace ID ") {
            is_software = line.contains("ITM") || line.contains("STM");
            id = hex(heading.split([':', ',']).next().unwrap());
        } else if let Some((_, mut meaning)) = line.split_once(": ") {
            let mut bytes = Vec::new();
            while meaning.starts_with(' ') && meaning.as_bytes()[1].is_ascii_hexdigit() {
                let Some(byte) = meaning.get(1..4).and_then(|cell| cell.strip_suffix(' ')) else {
                    break;
                };
                bytes.push(hex(byte));
                meaning = &meaning[3..];
            }
            if is_software == of_software && !NOT_PACKETS.contains(&meaning.trim()) {
                packets.entry(id).or_default().push(Packet { bytes, meaning: meaning.trim() });
            }
        }
    }
    packets
}

fn same_packet(snapshot: &str, ours: &Packet, theirs: &Packet) -> bool {
    let words = || ours.meaning.split(|letter: char| !letter.is_ascii_alphanumeric());
    let numbers = || words().filter(|word| word.starts_with("0x")).map(hex);
    let as_traced = |time: u64| if snapshot == GRAY_TIMESTAMPS { time ^ time >> 1 } else { time };
    ours.bytes == theirs.bytes
        && theirs.address().is_none_or(|address| numbers().any(|ours| ours == address))
        && theirs.timestamp().is_none_or(|time| numbers().any(|ours| as_traced(ours) == time))
        && theirs.cycles().is_none_or(|cycles| words().any(|word| word == cycles))
        && theirs.atoms().is_none_or(|atoms| words().any(|word| word == atoms))
}

/// The first difference of each trace ID.
fn differences<T: Debug>(
    name: &str,
    [ours, theirs]: [&BTreeMap<u64, Vec<T>>; 2],
    same: impl Fn(&T, &T) -> bool,
) -> Vec<String> {
    let ids: BTreeSet<_> = ours.keys().chain(theirs.keys()).collect();
    let first_difference = |id| {
        let [ours, theirs] = [ours, theirs].map(|all| all.get(id).map_or(&[][..], Vec::as_slice));
        let agreed = ours.iter().zip(theirs).take_while(|(one, other)| same(one, other)).count();
        let (ours, theirs) = (ours.get(agreed), theirs.get(agreed));
        (ours.is_some() || theirs.is_some())
            .then(|| format!("{name}, ID {id:#x}, item {agreed}: {ours:x?}, OpenCSD {theirs:x?}"))
    };
    ids.into_iter().filter_map(first_difference).collect()
}

#[track_caller]
fn assert_none(differences: impl Iterator<Item = String>) {
    let differences: Vec<_> = differences.collect();
    assert!(differences.is_empty(), "\n{}", differences.join("\n"));
}

fn range_differences(snapshot: &Snapshot) -> Vec<String> {
    let expected = snapshot.expected().flow((snapshot.name == INVENTED.0).then_some(INVENTED.1));
    assert!(!expected.0.is_empty(), "OpenCSD has no ranges for {}", snapshot.name);
    differences(&snapshot.name, [&snapshot.flow().0, &expected.0], Range::eq)
}

#[test]
fn sound_images_give_opencsd_ranges() {
    let sound = |name: &str| !WRONG_IMAGE.contains(&name) && !NO_IMAGE.contains(&name);
    let snapshots = snapshots(|name| is_small_instruction_trace(name) && sound(name));
    assert_none(snapshots.iter().flat_map(range_differences));
}

#[test]
fn the_large_snapshot_gives_opencsd_ranges() {
    assert_none(snapshots(|name| name == LARGE).iter().flat_map(range_differences));
}

#[test]
fn packets_equal_opencsd_packets() {
    assert_none(snapshots(is_small_instruction_trace).iter().flat_map(|snapshot| {
        let (dump, listing) = (snapshot.run("dump").success().stdout, snapshot.expected());
        let same = |ours: &_, theirs: &_| same_packet(&snapshot.name, ours, theirs);
        differences(&snapshot.name, [&dumped_packets(&dump, false), &listing.packets(false)], same)
    }));
}

#[test]
fn tiny_units_change_nothing() {
    assert_none(snapshots(is_small_instruction_trace).iter().flat_map(|snapshot| {
        let differs = |command: &&str| {
            let usual = snapshot.run(command);
            let tiny = snapshot.run(&format!("{command} --unit-bytes 100 --batch-len 50"));
            (usual.code, usual.stdout, usual.stderr) != (tiny.code, tiny.stdout, tiny.stderr)
        };
        [RANGES, "dump"].into_iter().filter(differs).map(|it| format!("{}: {it}", snapshot.name))
    }));
}

#[test]
fn a_wrong_image_is_reported_and_not_walked() {
    for snapshot in snapshots(|name| WRONG_IMAGE.contains(&name)) {
        snapshot.run(RANGES).success().says("kernel_dump.bin does not fit the trace");
        let (ours, walked) = (snapshot.flow(), snapshot.expected().flow(None));
        assert!((1..walked.instructions() / 2).contains(&ours.instructions()), "{}", snapshot.name);
    }
}

#[test]
fn snapshots_without_code_give_no_ranges() {
    for snapshot in snapshots(|name| NO_IMAGE.contains(&name)) {
        assert!(snapshot.expected().flow(None).0.is_empty(), "{}", snapshot.name);
        snapshot.run(RANGES).exits(1);
    }
}

#[test]
fn software_trace_gives_opencsd_elements() {
    for snapshot in snapshots(|name| SOFTWARE_TRACE.contains(&name) || WRONG_IMAGE.contains(&name))
    {
        let is_itm = snapshot.name.starts_with("itm");
        let (filter, ticks) = if is_itm { (" --where kind==write", "irq") } else { ("", "ticks") };
        // No write has an `irq`, so that column stands in for the times which are not compared.
        let columns = format!("--columns master,port,value,{ticks}{filter}");
        let csv = snapshot.run(&format!("export --table records --format csv {columns}")).success();
        let ours = Vec::from_iter(csv.stdout.lines().skip(1));
        assert_eq!(ours, snapshot.expected().software_elements(), "{}", snapshot.name);
    }
}

#[test]
fn software_trace_gives_opencsd_packets() {
    for snapshot in snapshots(|name| SOFTWARE_TRACE.contains(&name)) {
        let names = |packets: Packets<'_>| {
            let all = packets.into_values().flatten();
            let names =
                all.filter_map(|it| it.meaning.trim().split([':', ' ']).next().map(String::from));
            // The formatter's padding ends in half a byte, which OpenCSD does not always list.
            Vec::from_iter(names.filter(|name| !name.contains("NOTSYNC") && name != "NULL"))
        };
        let (dump, listing) = (snapshot.run("dump").success().stdout, snapshot.expected());
        assert_eq!(
            names(dumped_packets(&dump, true)),
            names(listing.packets(true)),
            "{}",
            snapshot.name
        );
    }
}

/// `infrastructure` is the ETMv4 trace of `juno_r1_1`, in files that call its trace units ETE. That
/// has no packet for an exception return, so the label changes what the bytes decode to.
#[test]
fn a_raw_buffer_with_a_snapshots_registers_decodes_as_the_snapshot() {
    let (case, folder) = (Case::new(), corpus().join("snapshots/infrastructure"));
    let kernel = std::fs::read(folder.join("kernel_dump.bin")).unwrap();
    case.write("kernel", Elf::new(0xffff_ffc0_0008_1000, kernel).to_bytes());
    std::fs::copy(folder.join("cstrace.bin"), case.path("buffer")).unwrap();
    let units = [("infrastructure", "ete", 0x4100_fff0), ("juno_r1_1", "etm4", 0x4100_f403)];
    let totals = units.map(|(name, protocol, idr1)| {
        let raw = case.run(format!(
            "report --format json -i buffer --elf kernel --plugin-option cs-etm.protocol={protocol} \
             --plugin-option cs-etm.registers=TRCCONFIGR=0xc1,TRCIDR0=0x28000ea1,TRCIDR1={idr1},\
             TRCIDR2=0x488,TRCIDR8=0"
        ));
        let snapshot = snapshots(|it| it == name)[0].run("report --format json");
        let [raw, snapshot] =
            [raw, snapshot].map(|run| run.success().json()["totals"]["instructions"].as_u64());
        assert_eq!(raw, snapshot, "{name}");
        raw
    });
    assert!(totals[0] < totals[1], "{totals:?}");
}
