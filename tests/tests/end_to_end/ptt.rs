//! HiSilicon PTT traces, end to end. All traffic here is modelled, except the corpus's entries.

use hwtrace_tests::perf::{Header, PMU_TYPE, aux_flag};
use hwtrace_tests::ptt::{Format, Tlp};
use hwtrace_tests::{Case, Random, args, captures, corpus};
use serde_json::{Value, json};

const HOST: u16 = 0x0080;
const DISK: u16 = 0x0100;
const NIC: u16 = 0x8209;

/// The `config` of an event that traces root port 0.
fn terms(format: u64, direction: u64, types: u64) -> u64 {
    format << 32 | types << 24 | direction << 20 | 0x8_0001
}

/// A capture with one AUX record for each buffer and its flags.
fn capture_of(config: u64, info: &[u64], buffers: &[(Vec<u8>, u64)]) -> Case {
    let case = Case::new();
    let mut perf = Header::aux("hisi_ptt0_2", config).create(case.data()).unwrap();
    perf.auxtrace_info(6, info);
    for (buffer, flags) in buffers {
        perf.trace(buffer, *flags);
    }
    perf.finish().unwrap();
    case
}

fn buffers(config: u64, buffers: &[(Vec<u8>, u64)]) -> Case {
    capture_of(config, &[PMU_TYPE.into()], buffers)
}

fn capture(format: Format, tlps: &[Tlp]) -> Case {
    let case = Case::new();
    format.capture(&case, tlps);
    case
}

/// A handful of entries cannot show that their time field is a counter.
const AS_COUNTER: &str = "--plugin-option hisi-ptt.time=counter";

/// For each row of a table, the values of `columns` between spaces, with `-` for an absent one.
#[track_caller]
fn rows(case: &Case, table: &str, columns: &str) -> Vec<String> {
    let run =
        case.every_path(format!("export --table {table} --format jsonl {AS_COUNTER}")).success();
    let cells = |line| {
        let row: Value = serde_json::from_str(line).unwrap();
        let cells = columns.split(' ').map(|column| match &row[column] {
            Value::Null => "-".to_owned(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        });
        cells.collect::<Vec<_>>().join(" ")
    };
    run.stdout.lines().map(cells).collect()
}

/// Any header, from its first byte and later words.
fn header(fmt_and_type: u8, length: u16, words: [u32; 3]) -> Tlp {
    Tlp { fmt: fmt_and_type >> 5, kind: fmt_and_type & 0x1f, length, words, ..Tlp::default() }
}

fn message(routing: u8, code: u32, dw2: u32) -> Tlp {
    header(0x30 | routing, 0, [u32::from(DISK) << 16 | code, dw2, 0])
}

/// A completion that carries `length` words of the `due` bytes still owed to `read`.
fn part(read: &Tlp, length: u16, due: u32, lower_address: u32) -> Tlp {
    let whole = read.completion(0);
    Tlp { length, words: [due, whole.words[1] & !0x7f | lower_address, 0], ..whole }
}

fn refusal(request: &Tlp, status: u32) -> Tlp {
    let whole = request.completion(0);
    Tlp { fmt: 0, length: 0, words: [whole.words[0] | status << 13, whole.words[1], 0], ..whole }
}

#[test]
fn standard_captures_equal_their_truth() {
    let folder = captures();
    for name in ["ptt-4dw.data", "ptt-8dw.data"] {
        let truth = std::fs::read(folder.join(format!("{name}.truth.json"))).unwrap();
        let truth: Value = serde_json::from_slice(&truth).unwrap();
        let line = args!["report", "--sort", "type", "--format", "json", "-i", folder.join(name)];
        let report = Case::new().run_loaded(line).success().json();
        assert_eq!(report["totals"]["tlps"], truth["entries"]);
        assert_eq!(report["totals"]["payload_bytes"], truth["payload_bytes"]);
        let rows = report["rows"].as_array().unwrap();
        assert_eq!(rows.len(), 3);
        for row in rows {
            assert_eq!(row["tlps"], truth[row["type"].as_str().unwrap()]);
        }
    }
}

#[test]
fn real_entries_decode_from_raw_buffers() {
    let corpus = corpus();
    let dump = |name| {
        let path = corpus.join("ptt").join(name);
        Case::new().every_path(args!["dump", "--input-format", "ptt", "-i", path]).success()
    };
    dump("4dw-cpld.bin").prints(
        "94208768 00000040 51010040 00000000  CplD requester=51:00.1 completer=00:00.0 tag=0 \
         length=16 status=SC byte_count=64 lower_address=0x40 flags=so stamp=1896",
    );
    dump("8dw-tail.bin").prints(
        "00000000 60008001 01001e0f 000000c6 60010040 00d194c5  MWr requester=01:00.0 tag=30 \
         address=0xc660010040 length=1 first_be=0xf last_be=0x0 tc=0 flags=digest stamp=13735109",
    );
}

#[test]
fn report_groups_by_type_whatever_the_address_width() {
    let read = Tlp::read(DISK, 1, 0x1000, 8);
    let writes = [Tlp::write(DISK, 0x2000, 4), Tlp::write(NIC, 1 << 40, 1024)];
    for format in [Format::Dw4, Format::Dw8] {
        let case = capture(format, &[read, writes[0], writes[1], read.completion(0)]);
        let report = case.every_path("report --format json").success().json();
        assert_eq!(report["totals"]["tlps"], 4);
        assert_eq!(report["totals"]["payload_bytes"], 16 + 4096 + 32);
        let first = json!({"type": "MWr", "tlps": 2, "payload_bytes": 16 + 4096, "errors": 0,
            "read_bytes": 0, "written_bytes": 16 + 4096, "requested_bytes": 0});
        assert_eq!(report["rows"][0], first);

        let line = ["report", "--format", "json", "--sort", "page", "--where"];
        let filtered = case.run([&line[..], &["requester == 82:01.1"]].concat()).success().json();
        assert_eq!(filtered["totals"]["tlps"], 1);
        assert_eq!(filtered["rows"][0]["page"], "0x10000000000");
    }
}

#[test]
fn the_hottest_pages_keep_their_share_of_all_pages() {
    let pages = (1..=16).chain([9, 9, 9, 4]);
    let writes: Vec<_> = pages.map(|page| Tlp::write(DISK, page << 12, 1)).collect();
    let case = capture(Format::Dw8, &writes);
    case.every_path("report --limit 1")
        .prints("20.00%     4             16  0x9000\n# and 15 more");
    let report = case.run("report --limit 1 --sort page --format json").json();
    assert_eq!(report["rows"].as_array().unwrap().len(), 16);
}

#[test]
fn script_and_dump_name_the_same_fields() {
    let hinted = Tlp { hints: true, prefix: 0x9180_002a, ..Tlp::read(NIC, 0x2a5, 0x1002, 2) };
    let lines = [
        (
            hinted,
            "MRd requester=82:01.1 tag=677 address=0x1000 length=2 tc=0 hint=target \
             steering_tag=0xff pasid=42 flags=privileged",
        ),
        (
            header(0x44, 1, [0x0080_030f, 0x8209_0104, 0]),
            "CfgWr0 requester=00:10.0 completer=82:01.1 tag=3 register=0x104 length=1 \
             first_be=0xf last_be=0x0",
        ),
        (header(0x4e, 4, [0x0100_0400, 0x40, 0]), "CAS requester=01:00.0 tag=4 address=0x40"),
        (message(4, 0x20, 0), "Msg requester=01:00.0 tag=0 message=Assert_INTA routing=local"),
        (
            message(2, 0x7f, 0x8209_19e5),
            "message=Vendor_Defined_1 routing=by_id destination=82:01.1 vendor=0x19e5",
        ),
    ];
    let case = capture(Format::Dw8, &lines.map(|(tlp, _)| tlp));
    for command in ["script", "dump"] {
        let run = case.every_path(command).success();
        lines.iter().fold(run, |run, (_, line)| run.prints(line));
    }
}

#[test]
fn fields_that_4dw_drops_are_absent() {
    let (write, columns) = ([Tlp::write(DISK, 0x1000, 1)], "tc poisoned no_snoop so");
    assert_eq!(rows(&capture(Format::Dw4, &write), "records", columns), ["- - - false"]);
    assert_eq!(rows(&capture(Format::Dw8, &write), "records", columns), ["0 false false -"]);
}

#[test]
fn an_unknown_type_keeps_its_words() {
    let case = capture(Format::Dw8, &[header(0x1f, 1, [0xa, 0xb, 0xc])]);
    let found = rows(&case, "records", "type requester dw0 dw1 dw2 dw3");
    assert_eq!(found, ["unknown - 0x1f000001 0xa 0xb 0xc"]);
    case.run("script").success().prints("word0=0x1f000001 word1=0xa word2=0xb word3=0xc");
}

#[test]
fn errors_are_named_and_a_retry_is_none() {
    let read = Tlp::read(DISK, 1, 0x1000, 1);
    let mut buffer = Format::Dw8.encode(&[
        Tlp::write(DISK, 0x1000, 1),
        refusal(&read, 1),
        refusal(&read, 2),
        refusal(&read, 4),
        message(0, 0x33, 0),
    ]);
    buffer[9] |= 0x40; // EP, in the first header
    let case = buffers(terms(1, 2, 7), &[(buffer, 0)]);
    let errors = ["poisoned", "unsupported_request", "-", "completer_abort", "ERR_FATAL"];
    assert_eq!(rows(&case, "records", "error"), errors);
    case.every_path("report").success().prints("Errors").prints("completer_abort");
    assert_eq!(case.run("report --where error --format json").json()["totals"]["tlps"], 4);
}

#[test]
fn a_zero_tail_is_not_traffic() {
    for (term, format) in [(0, Format::Dw4), (1, Format::Dw8)] {
        let buffer = [format.encode(&[Tlp::write(DISK, 0x1000, 1)]), vec![0; 200]].concat();
        let case =
            buffers(terms(term, 1, 1), &[(vec![0; 64], 0), (buffer.clone(), 0), (buffer, 0)]);
        let report = case.every_path("report --format json").success().json();
        assert_eq!((&report["totals"]["tlps"], &report["problems"]), (&json!(2), &json!([])));
    }
}

#[test]
fn damaged_entries_are_reported_and_the_rest_decode() {
    let mut buffer = Format::Dw8.encode(&[1, 2, 3, 4].map(|n| Tlp::write(DISK, 0x1000, n)));
    buffer[32 + 3] = 0;
    buffer.truncate(3 * 32 + 16);
    let case = buffers(terms(1, 1, 1), &[(buffer, 0)]);
    assert_eq!(rows(&case, "records", "length time_ambiguous"), ["1 -", "3 lost_trace"]);
    case.run("report").success().says("lacks its marker").says("ends inside an entry");
}

#[test]
fn time_unwraps_across_buffers_and_marks_long_steps() {
    let at = |format: Format, times: [u32; 2]| {
        (format.encode(&times.map(|time| Tlp::write(DISK, 0x1000, 1).at(time))), 0)
    };
    let case = buffers(terms(0, 0, 1), &[at(Format::Dw4, [2000, 2040]), at(Format::Dw4, [8, 7])]);
    let found = rows(&case, "records", "ticks stamp time_ambiguous");
    assert_eq!(found, ["2000 2000 -", "2040 2040 -", "2056 8 -", "4103 7 long_step"]);
    case.run(format!("report {AS_COUNTER}")).success().prints("wraps every 2048 ticks");

    let case = buffers(terms(1, 1, 1), &[at(Format::Dw8, [u32::MAX, 4])]);
    assert_eq!(rows(&case, "records", "ticks time_ambiguous"), ["4294967295 -", "4294967300 -"]);
}

#[test]
fn split_completions_match_across_buffers_and_wraps() {
    let long = Tlp::read(DISK, 0x105, 0x1000, 32).at(2000);
    let short = Tlp::read(DISK, 0x005, 0x2000, 1).at(2010);
    let other = Tlp::read(NIC, 0x105, 0x3000, 1).at(2020);
    let first = [long, short, other, part(&long, 16, 128, 0).at(2040)];
    let second = [short.completion(0).at(12), part(&long, 16, 64, 0x40).at(52)];
    let case =
        buffers(terms(0, 2, 7), &[&first[..], &second].map(|it| (Format::Dw4.encode(it), 0)));
    let columns = "tag outcome completions payload_bytes first_latency latency waited outstanding \
                   own_outstanding";
    let expected = [
        "5 completed 1 4 50 50 - 2 2",
        "261 completed 2 128 40 100 - 1 1",
        "261 still_open 0 0 - - 80 3 1",
    ];
    assert_eq!(rows(&case, "transactions", columns), expected);

    let report = case
        .every_path(format!("report --table transactions --format json {AS_COUNTER}"))
        .success()
        .json();
    let totals = ["in_flight", "latency_max", "outstanding_max"].map(|it| &report["totals"][it]);
    assert_eq!(totals, [1, 100, 3]);
    case.run("report").success().prints("latency_p99").prints("still_open");
}

/// The disk reads 32 bytes and writes 16. Of its other reads, two get no answer, one is refused and
/// one is in flight at the end. The NIC only asks.
fn faulty_disk() -> Case {
    let read = |tag| Tlp::read(DISK, tag, 0x1000, 8);
    let (reused, overdue) = (read(1).at(10), read(2).at(11));
    let early = [reused, overdue, read(1).at(20), read(1).completion(0).at(60)];
    let late = [read(3).at(900), refusal(&read(3), 1).at(910), Tlp::write(DISK, 0x1000, 4).at(920)];
    let last = [read(4).at(990), Tlp::read(NIC, 1, 0x2000, 100).at(1000)];
    capture(Format::Dw4, &[&early[..], &late, &last].concat())
}

#[test]
fn the_report_leads_with_what_failed_and_keeps_what_was_in_flight_apart() {
    let case = faulty_disk();
    let report = case.every_path(format!("report --format json {AS_COUNTER}")).success().json();
    assert_eq!(["unanswered", "failed", "in_flight"].map(|it| &report["totals"][it]), [2, 1, 2]);
    let sentences = [
        "01:00.0 got no answer to 2 of its 5 requests.",
        "01:00.0 got an error for 1 of its 5 requests.",
        "Requests that were merely in flight when the capture ended: 2.",
    ];
    assert_eq!(report["notes"].as_array().unwrap()[..3], sentences);
    let text =
        case.run(format!("report {AS_COUNTER}")).success().prints("# In ticks: latency_p50").stdout;
    let titles = Vec::from_iter(text.split("\n\n").skip(1).filter_map(|it| it.lines().next()));
    assert_eq!(
        titles[..2],
        ["# Latency by requester, in ticks", "# Transactions that did not complete"]
    );

    let traffic = report["sections"].as_array().unwrap().iter();
    let traffic = traffic.filter(|it| it["title"] == "Traffic by requester").map(|it| &it["rows"]);
    let row = |requester, read, written, requested, tlps| {
        json!({"requester": requester, "payload_bytes": read + written, "read_bytes": read,
            "written_bytes": written, "requested_bytes": requested, "tlps": tlps})
    };
    assert_eq!(
        Vec::from_iter(traffic),
        [&json!([row("01:00.0", 32, 16, 160, 8), row("82:01.1", 0, 0, 400, 1)])]
    );
}

const DEVICES: &str = "0000:01:00.0 144d:a808 driver=nvme name=nvme0 bar0=0x80000000-0x80003fff\n";

#[test]
fn saved_devices_are_named_by_their_ids_and_their_addresses() {
    let case = faulty_disk();
    case.write("perf.data.pci", DEVICES);
    let sentence =
        "# 01:00.0 (nvme0 [144d:a808], driver nvme) got no answer to 2 of its 5 requests.";
    case.every_path(format!("report {AS_COUNTER}")).success().prints(sentence);
    let report =
        case.run("report --where driver==nvme --sort device --format json").success().json();
    assert_eq!(
        [&report["rows"][0]["device"], &report["totals"]["tlps"]],
        [&json!("nvme0 [144d:a808]"), &json!(8)]
    );
    case.run("archive -o all.tar").success().says("archived: the PCI devices");
    case.write("perf.data.pci", "01:00.0\n");
    case.run("report").exits(1).says("perf.data.pci: line 1 is not a PCI device");
    case.run(format!("report -i all.tar {AS_COUNTER}")).success().prints(sentence);
    case.run_tool("tar", "-xf all.tar").success();
    case.run(format!("report -i all {AS_COUNTER}")).success().prints(sentence);

    let polls =
        [0x8000_3010, 0x8000_4000].map(|address| Tlp::read(HOST, address as u16 >> 12, address, 1));
    let case = buffers(terms(0, 3, 7), &[(Format::Dw4.encode(&polls), 0)]);
    case.write("perf.data.pci", DEVICES);
    let run =
        case.run("report").success().prints("The host got no answer to 1 of its 1 requests.\n");
    run.prints("1 of its 1 requests (to BAR 0 of 01:00.0 nvme0 [144d:a808], driver nvme).\n");
}

#[test]
fn dump_takes_a_condition_and_script_takes_columns() {
    let case = faulty_disk();
    let all = case.run("dump").success().stdout;
    let wanted = all.lines().filter(|line| line.starts_with(". ...") || line.contains(" tag=3 "));
    let some = case.every_path("dump --where tag==3").success().stdout;
    assert_eq!((Vec::from_iter(some.lines()), some.lines().count()), (wanted.collect(), 3));
    case.run("dump --where tag==77").exits(1);
    case.run("dump --demo --where tag==3").exits(2).says("leave out --where");

    let line = |fields| {
        case.every_path(format!("script --where requester==82:01.1 -F {fields}")).success().stdout
    };
    assert_eq!(line("tag,type,requested_bytes"), "tag=1 type=MRd requested_bytes=400\n");
    let changed = line("-tag,+page");
    assert!(
        changed.contains("requester=82:01.1 address=") && changed.ends_with(" page=0x2000\n"),
        "{changed}"
    );
    case.run("script -F reqester").exits(2).says("did you mean `requester`?");
}

#[test]
fn an_unaligned_read_ends_with_its_last_byte() {
    let read = Tlp::read(DISK, 1, 0x103c, 2);
    let case = capture(Format::Dw4, &[read, part(&read, 1, 4, 0x3e), part(&read, 1, 2, 0x40)]);
    assert_eq!(rows(&case, "transactions", "outcome completions"), ["completed 2"]);
}

#[test]
fn each_way_that_a_transaction_ends_is_told_apart() {
    let read = |tag| Tlp::read(DISK, tag, 0x1000, 1);
    let before = [read(1), refusal(&read(1), 1), read(2), Tlp::write(DISK, 0x1000, 1), read(2)];
    let after = [read(2).completion(0), read(3)];
    let encoded = [(&before[..], aux_flag::TRUNCATED), (&after, 0)];
    let case = buffers(terms(0, 2, 7), &encoded.map(|(it, flags)| (Format::Dw4.encode(it), flags)));
    let expected = [
        "1 failed UR false",
        "2 tag_reused - true",
        "2 trace_lost - false",
        "2 no_request SC false",
        "3 still_open - true",
    ];
    assert_eq!(rows(&case, "transactions", "tag outcome status unanswered"), expected);
    case.run("report").success().says("the AUX buffer was full");
    let report = case.run("report --format json").success().says("the AUX buffer was full");
    assert!(!report.stderr.contains('%'), "{}", report.stderr);
    assert!(report.says("has a gap of unknown size").json()["problems"][0]["percent"].is_null());
}

#[test]
fn requests_whose_completions_are_not_traced_are_not_unanswered() {
    let configuration = header(0x04, 1, [0x8000_010f, 0x8209_0000, 0]);
    let buffer = Format::Dw4.encode(&[Tlp::read(HOST, 1, 0x1000, 1), configuration]);
    for (direction, outcome) in [(2, "not_traced"), (3, "still_open")] {
        let case = buffers(terms(0, direction, 7), &[(buffer.clone(), 0)]);
        assert_eq!(rows(&case, "transactions", "outcome"), [outcome; 2]);
    }
}

#[test]
fn every_tag_of_every_function_of_a_device_can_be_open() {
    let read = |n: u32| Tlp::read(DISK + (n / 1024) as u16, (n % 1024) as u16, 0x1000, 1);
    let case = capture(Format::Dw4, &Vec::from_iter((0..=256 * 1024).map(read)));
    let report = case.run("report --table transactions --sort outcome --format json").json();
    let totals = ["unanswered", "outstanding_max"].map(|name| &report["totals"][name]);
    assert_eq!(totals, [256 * 1024; 2]);
    assert_eq!(report["rows"][1]["outcome"], "too_many");
}

#[test]
fn one_direction_cannot_be_matched() {
    let read = Tlp::read(DISK, 1, 0x1000, 1);
    let cases = [
        (Format::Dw4, terms(0, 0, 7), "one direction was captured"),
        (Format::Dw4, terms(0, 2, 2), "the type term"),
        (Format::Dw8, terms(1, 2, 7), "8DW captures one direction"),
    ];
    for (format, config, reason) in cases {
        let case = buffers(config, &[(format.encode(&[read, read.completion(0)]), 0)]);
        case.run("report").success().prints("is not possible").prints(reason);
        case.run("export --table transactions").exits(2).says(reason);
    }
}

#[test]
fn only_data_pattern_0_is_interpreted() {
    let buffer = Format::Dw4.encode(&[Tlp::write(DISK, 0x1000, 1)]);
    let plain = capture_of(terms(0, 2, 7), &[PMU_TYPE.into(), 0], &[(buffer.clone(), 0)]);
    assert_eq!(rows(&plain, "records", "type requester"), ["MWr 01:00.0"]);
    plain.run("report").success().prints("The driver cannot report overruns");

    let case = capture_of(terms(0, 2, 7), &[PMU_TYPE.into(), 2], &[(buffer, 0)]);
    let found = rows(&case, "records", "type requester word1 word2 word4");
    assert_eq!(found, ["unknown - 0x100000f 0x1000 -"]);
    case.run("report").success().prints("data pattern 2").prints("pattern=0");
    case.run("dump").success().prints("80000800 0100000f 00001000 00000000  uninterpreted");
}

#[test]
fn info_explains_the_terms() {
    let write = [Tlp::write(DISK, 0x1000, 1)];
    let case = buffers(3 << 24 | 3 << 20 | 0x8209, &[(Format::Dw4.encode(&write), 0)]);
    let facts = ["requester 82:01.1", "3 (posted, non-posted)", "outbound, and inbound class A"];
    facts.iter().fold(case.run("info").success(), |run, fact| run.prints(fact));

    let case = buffers(terms(0, 3, 4) | 0x4, &[(Format::Dw8.encode(&write), 0)]);
    let facts = ["root ports 0, 2", "3 (inbound class A completions)", "8DW (the event says 4DW)"];
    facts.iter().fold(case.run("info").success(), |run, fact| run.prints(fact));
}

#[test]
fn a_raw_buffer_takes_its_direction_from_an_option() {
    let (case, read) = (Case::new(), Tlp::read(DISK, 1, 0x1000, 1));
    let tlps = [read.at(5), read.completion(0).at(47)];
    case.write("wide.bin", Format::Dw8.encode(&tlps));
    case.run("report -i wide.bin").success().prints("CplD");

    case.write("narrow.bin", Format::Dw4.encode(&tlps));
    case.run("report -i narrow.bin").exits(1);
    let raw = "-i narrow.bin --input-format ptt";
    case.run(format!("report {raw}")).success().prints("does not say its direction");
    let export = |option| {
        case.run(format!(
            "export --table transactions --format jsonl {raw} {AS_COUNTER} --plugin-option {option}"
        ))
    };
    export("hisi-ptt.direction=2").success().prints(r#""latency":42"#);
    export("hisi-ptt.direction=9").exits(2).says("use 0 to 3");
}

#[test]
fn the_report_of_one_requester_keeps_its_latency() {
    let reads = [DISK, NIC].map(|requester| Tlp::read(requester, 1, 0x1000, 1));
    let answers = [reads[0].completion(0).at(77), reads[1].completion(0).at(999)];
    let case = capture(Format::Dw4, &[reads, answers].concat());
    let run = case.every_path("report --where requester==01:00.0").success().prints(" 77 ");
    assert!(!run.stdout.contains("999"), "{}", run.stdout);
    assert!(!case.run("report --where first_be==0xf").success().stdout.contains("Latency"));
}

#[test]
fn an_empty_time_window_says_that_entries_have_no_time() {
    let case = capture(Format::Dw4, &[Tlp::read(DISK, 1, 0x1000, 1)]);
    case.run("report --time 5,6").exits(1).says("has no timestamps");
}

#[test]
fn a_root_port_off_bus_0_is_known_as_the_host() {
    let (poll, fetch) = (Tlp::read(0x5000, 1, 0x1000, 1), Tlp::read(0x5101, 1, 0x2000, 1));
    let silent = Tlp::read(0x5200, 1, 0x3000, 1);
    let case = capture(Format::Dw4, &[poll, fetch, fetch.completion(0), silent]);
    let expected = ["51:00.1 completed", "50:00.0 not_traced", "52:00.0 still_open"];
    assert_eq!(rows(&case, "transactions", "requester outcome"), expected);
    let report = case.run("report").success().prints("(bus 50,").prints("100.00%             1");
    assert!(!report.stdout.contains("not_traced"), "{}", report.stdout);

    let line = "report --table transactions --format json --plugin-option hisi-ptt.root_bus=";
    for (bus, unanswered) in [("0", 2), ("50", 1), ("0x50", 1)] {
        let report = case.run(format!("{line}{bus}")).success().json();
        assert_eq!(report["totals"]["unanswered"], unanswered, "{bus}");
    }
    case.run(format!("{line}100")).says("use 00 to ff");
}

#[test]
fn the_lowest_device_is_not_taken_for_the_host() {
    let [first, second] = [1, 2].map(|tag| Tlp::read(DISK, tag, 0x1000, 1));
    let other = Tlp::read(NIC, 1, 0x1000, 1);
    let doorbell = Tlp::write(HOST, 0x2000, 1);
    for evidence in [first.completion(0), doorbell] {
        let case = capture(Format::Dw4, &[first, evidence, second, other, other.completion(0)]);
        assert_eq!(rows(&case, "transactions", "tag outcome").last().unwrap(), "2 still_open");
    }
}

#[test]
fn a_device_that_is_never_answered_is_not_taken_for_the_host() {
    for root in [0, 0x8000] {
        let [dead, healthy] = [0x100, 0x200].map(|bus| Tlp::read(root + bus, 1, 0x1000, 1));
        let case = capture(Format::Dw4, &[dead, healthy, healthy.completion(root), dead]);
        assert!(!rows(&case, "transactions", "outcome").contains(&"not_traced".to_owned()));
        let filtered = case.run("report --table transactions --where unanswered").success();
        filtered.prints("got no answer to 2 of its 2").prints("only of the rows that pass --where");
    }
}

#[test]
fn a_trace_of_the_hosts_requests_leaves_devices_completions_out() {
    let (poll, fetch) = (Tlp::read(HOST, 1, 0x1000, 1), Tlp::read(DISK, 1, 0x2000, 1));
    let answer = poll.completion(NIC).at(30);
    let tlps = [poll, fetch.completion(0), answer, answer, Tlp::read(HOST, 2, 0x7040, 1).at(40)];
    let case = buffers(terms(0, 3, 7), &[(Format::Dw4.encode(&tlps), 0)]);
    let expected = ["00:10.0 completed", "00:10.0 no_request", "00:10.0 still_open"];
    assert_eq!(rows(&case, "transactions", "requester outcome"), expected);
    let sections = &case.run("report --format json").json()["sections"];
    assert_eq!(sections[4]["rows"][0]["completer"], "82:01.1");
    assert_eq!(sections[6]["rows"][1]["page"], "0x7000");
}

#[test]
fn a_slow_device_comes_first_however_quiet() {
    let exchange = |requester, start, latency| {
        let read = Tlp::read(requester, 1, 0x1000, 1);
        [read.at(start), read.completion(0).at(start + latency)]
    };
    let tlps = [exchange(DISK, 0, 10), exchange(DISK, 20, 10), exchange(NIC, 40, 1500)].concat();
    let sections = &capture(Format::Dw4, &tlps)
        .run(format!("report --format json {AS_COUNTER}"))
        .json()["sections"];
    let row = |place: usize| {
        ["requester", "latency_p99", "ambiguous"].map(|key| sections[4]["rows"][place][key].clone())
    };
    assert_eq!(json!([row(0), row(1)]), json!([["82:01.1", 1500, 1], ["01:00.0", 10, 0]]));
}

#[test]
fn a_few_entries_are_read_as_deltas_unless_the_option_says_otherwise() {
    let read = Tlp::read(DISK, 1, 0x1000, 1);
    let write = Tlp::write(DISK, 0x1000, 1);
    let tlps = [read.at(900), write.at(30), read.completion(0).at(12), write.at(2047)];
    let case = capture(Format::Dw4, &tlps);
    case.run("report").success().prints("since the last TLP, since the entries do not decide");
    let export = "export --columns ticks,time_ambiguous";
    case.every_path(export).prints("900,\n930,\n942,\n2989,long_step\n");
    case.every_path("script --table transactions").prints("latency=42");
    case.run(format!("{export} {AS_COUNTER}")).prints("900,\n2078,long_step\n");
    case.run(format!("info {AS_COUNTER}")).prints("a counter, as the option says");
}

#[test]
fn the_entries_show_whether_their_time_is_a_counter() {
    /// The ticks before each TLP, by its place.
    type Gaps = fn(&mut Random, usize) -> u64;
    let traffic: [Gaps; 5] = [
        |random, _| 1 + random.below(40),
        |random, _| random.below(2),
        |random, _| 200 + random.below(300),
        // Bursts on a link that is mostly idle.
        |random, place| if place % 2 == 0 { 5000 + random.below(90_000) } else { 40 },
        |random, place| {
            if place % 5 == 0 { 5000 + random.below(90_000) } else { 10 * (place as u64 % 5) }
        },
    ];
    let mut random = Random::new(3);
    for (format, largest) in [(Format::Dw4, 2047), (Format::Dw8, u32::MAX)] {
        for gaps in traffic {
            let gaps: Vec<_> = (0..300).map(|place| gaps(&mut random, place) as u32).collect();
            let deltas = gaps.iter().map(|&gap| gap.min(largest)).collect();
            let counts =
                (1..=gaps.len()).map(|len| 1900 + gaps[..len].iter().sum::<u32>()).collect();
            for (stamps, reading) in
                [(deltas, "the ticks since"), (counts, "a counter, as the entries")]
            {
                let write = |stamp| Tlp::write(DISK, 0x1000, 1).at(stamp);
                let case = capture(format, &Vec::from_iter(Vec::into_iter(stamps).map(write)));
                case.run("report").success().prints(&format!("is read as {reading}"));
            }
        }
    }
}

/// Two devices, each traced on its own CPU with its own terms.
fn two_devices(devices: [(u64, Vec<u8>); 2]) -> Case {
    let case = Case::new();
    let header = Header::aux("hisi_ptt0_2", devices[0].0).pmu("hisi_ptt1_2", devices[1].0);
    let mut perf = header.cpus(2).create(case.data()).unwrap();
    perf.auxtrace_info(6, &[PMU_TYPE.into()]).trace(&devices[0].1, 0);
    perf.aux_event(2).cpu(1).trace(&devices[1].1, 0);
    perf.finish().unwrap();
    case
}

#[test]
fn each_device_has_its_own_format_and_direction() {
    let read = Tlp::read(NIC, 1, 0x1000, 1);
    let case = two_devices([
        (terms(1, 1, 1), Format::Dw8.encode(&[Tlp::write(DISK, 0x1000, 1)])),
        (terms(0, 2, 7), Format::Dw4.encode(&[read, read.completion(0).at(40)])),
    ]);
    let report = case.every_path("report --format json").success().json();
    assert_eq!(["tlps", "hisi_ptt1_2.tlps"].map(|name| &report["totals"][name]), [1, 2]);
    assert_eq!(rows(&case, "transactions", "requester latency"), ["82:01.1 40"]);
}

#[test]
fn each_device_has_its_own_root_bus() {
    let traffic = |root: u16| {
        let (poll, fetch) = (Tlp::read(root, 1, 0x1000, 1), Tlp::read(root + 0x100, 1, 0x2000, 1));
        (terms(0, 2, 7), Format::Dw4.encode(&[poll, fetch, fetch.completion(0)]))
    };
    let case = two_devices([0x5000, 0x8000].map(traffic));
    assert_eq!(rows(&case, "transactions", "outcome"), ["completed", "not_traced"].repeat(2));
}

#[test]
fn a_column_and_a_measure_of_one_name_stay_apart() {
    let small = Tlp::write(DISK, 0x1000, 1);
    let case = capture(Format::Dw8, &[small, small, Tlp::write(NIC, 0x1000, 64)]);
    let first =
        |sort| case.run(format!("report --format json --sort {sort}")).json()["rows"][0].take();
    let by_size = json!({"payload_bytes": 4, "tlps": 2, "total_payload_bytes": 8, "errors": 0,
        "read_bytes": 0, "written_bytes": 8, "requested_bytes": 0});
    assert_eq!(first("payload_bytes"), by_size);
    assert_eq!(first("requester,total_payload_bytes")["requester"], "82:01.1");
}

#[test]
fn a_plus_adds_to_the_keys_of_the_main_table() {
    let tlps =
        [Tlp::write(DISK, 0x1000, 1), Tlp::write(NIC, 0x1000, 1), Tlp::write(NIC, 0x2000, 1)];
    let case = capture(Format::Dw8, &tlps);
    let report = |sort| case.run(format!("report --format csv --sort {sort}")).success().stdout;
    assert!(report("+requester").starts_with("type,requester,tlps,"));
    assert_eq!(report("+requester"), report("type,requester"));
    assert_eq!(report("+type,page"), report("type,page"));
}

#[test]
fn a_name_of_the_other_table_says_where_it_is() {
    let case = capture(Format::Dw4, &[Tlp::read(DISK, 1, 0x1000, 1)]);
    for line in ["report --sort latency_p99", "script --where latency>9"] {
        case.run(line).exits(2).says("it is in --table transactions");
    }
}

#[test]
fn entries_that_belie_their_event_get_the_fix() {
    let buffer = Format::Dw4.encode(&[Tlp::write(DISK, 0x1000, 1); 4]);
    let case = buffers(terms(1, 1, 1), &[(buffer, 0)]);
    case.run("report").exits(1).says("hisi-ptt.format=4dw");
    case.run("report --plugin-option hisi-ptt.format=4dw").success().prints("MWr");
}

#[test]
fn script_shows_a_prefix_that_is_no_pasid() {
    let write = Tlp { prefix: 0x90ab_0000, ..Tlp::write(DISK, 0x1000, 1) };
    capture(Format::Dw8, &[write]).run("script").success().prints("other_prefix=0x90ab0000");
}
