//! Downloads by build ID, from servers that each test starts on loopback. No other test has
//! `DEBUGINFOD_URLS`, since a [`Case`] passes on no variable but `PATH`.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use hwtrace_tests::model::Recorder;
use hwtrace_tests::programs::cross_compile;
use hwtrace_tests::{Args, args, binary, missing, tool};

use super::*;

/// A server that gives one answer to every request, and lists their paths.
struct Mock {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    /// With no `answer`, it stays silent.
    fn new(answer: Option<Vec<u8>>) -> Self {
        let (listener, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::default());
        let mock = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests };
        let requests = mock.requests.clone();
        std::thread::spawn(move || {
            let mut waiting = Vec::new();
            for mut client in listener.incoming().flatten() {
                let lines = BufReader::new(&client).lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
                requests.lock().unwrap().push(head[0].split(' ').nth(1).unwrap().into());
                match &answer {
                    Some(answer) => _ = client.write_all(answer),
                    None => waiting.push(client),
                }
            }
        });
        mock
    }

    fn answering(status: u32, body: &[u8], len: usize) -> Self {
        let head =
            format!("HTTP/1.1 {status} X\r\nContent-Length: {len}\r\nConnection: close\r\n\r\n");
        Self::new(Some([head.as_bytes(), body].concat()))
    }

    fn serving(elf: &Elf) -> Self {
        Self::answering(200, &elf.to_bytes(), elf.to_bytes().len())
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn run(case: &Case, urls: &str, args: &str) -> Run {
    Run::of(case.hwtrace(args).env("DEBUGINFOD_URLS", urls))
}

fn lacking_its_program() -> (Case, Elf) {
    let program = looping(START, "spin");
    (ten_turns(START, |_, perf| _ = perf.mmap(&program.mapping("/prog"))), program)
}

#[test]
fn a_binary_is_downloaded_once_and_only_if_it_is_missing_and_the_user_asks() {
    let (case, program) = lacking_its_program();
    let (server, id) = (Mock::serving(&program), hex(&program.build_id));
    case.install("/prog", &program);
    run(&case, &server.url, "report --symfs symfs").success();
    assert_eq!(server.requests(), [""; 0]);

    let urls = format!("ima:ignore {}/", server.url.replace("//", "//user:secret@"));
    let first = run(&case, &urls, "report").success().prints("spin").says("downloading /prog from");
    assert!(!first.stderr.contains("secret"));
    assert_eq!(run(&case, &urls, "report").success().prints("spin").stderr, "");
    assert_eq!(server.requests(), [format!("/buildid/{id}/executable")]);
    assert!(case.path(format!(".cache/debuginfod_client/{id}/executable")).is_file());
    run(&case, "", "report").exits(1).says("/prog: not found");
}

#[test]
fn what_is_wrong_or_partial_is_not_kept_and_the_next_server_is_asked() {
    let (case, program) = lacking_its_program();
    let bytes = program.to_bytes();
    let faulty = [
        (Mock::serving(&looping(START + 4, "other")), "lacks the build ID"),
        (Mock::answering(200, b"<html>", 6), "lacks the build ID"),
        (Mock::answering(200, &bytes, bytes.len() + 1), "cannot get /prog from"),
        (Mock::answering(503, b"", 0), "503"),
    ];
    let entry = case.path(format!(".cache/debuginfod_client/{}", hex(&program.build_id)));
    for (server, fault) in &faulty {
        run(&case, &server.url, "report").exits(1).says(fault);
        assert_eq!(entry.read_dir().into_iter().flatten().count(), 0, "{fault}");
    }
    let (sound, mut limited) = (Mock::serving(&program), case.hwtrace("report"));
    limited.env("DEBUGINFOD_URLS", &sound.url).env("DEBUGINFOD_MAXSIZE", "100");
    Run::of(&mut limited).exits(1).says("larger than DEBUGINFOD_MAXSIZE");
    run(&case, &format!("{} {}", faulty[0].0.url, sound.url), "report").success().prints("spin");
}

#[test]
fn a_miss_is_remembered_for_as_long_as_the_cache_says() {
    let ((case, _), server) = (lacking_its_program(), Mock::answering(404, b"", 0));
    for (is_forgotten, requests) in [(false, 1), (false, 1), (true, 2)] {
        if is_forgotten {
            case.write(".cache/debuginfod_client/cache_miss_s", "0\n");
        }
        run(&case, &server.url, "report").exits(1).says("/prog: not found");
        assert_eq!(server.requests().len(), requests);
    }
}

#[test]
fn a_silent_server_is_waited_for_only_once() {
    let mut packets = Packets::new();
    packets.start(START, Context::user(1000)).atom(true).address(0x9000).atom(true);
    let case = traced(&mut packets, |_, perf| {
        perf.mmap(&looping(START, "one").mapping("/one"))
            .mmap(&looping(0x9000, "two").mapping("/two"));
    });
    let (server, mut report) = (Mock::new(None), case.hwtrace("report -j 1"));
    report.env("DEBUGINFOD_URLS", &server.url).env("DEBUGINFOD_TIMEOUT", "1");
    Run::of(&mut report).exits(1).says("timeout");
    assert_eq!(server.requests().len(), 1);
}

/// elfutils' server, which ends with the test. It listens on every interface, so it gets a network
/// namespace of its own that has only loopback.
struct Elfutils(Child);

impl Elfutils {
    fn serve(case: &Case, folder: &str) -> Self {
        let (ip, server) = (tool("ip"), tool("debuginfod"));
        if case.run_tool(tool("unshare"), "-rn true").code != Some(0) {
            missing("the right to make a network namespace");
        }
        let script = r#""$0" link set lo up && exec "$1" -F -d :memory: -p 8002 "$2""#;
        let mut unshare = case.command(tool("unshare"));
        unshare.args(args!["-rn", "sh", "-c", script, ip, server, folder]);
        Self(unshare.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    /// Runs a client beside the server, with its cache under `caches`.
    fn run(&self, case: &Case, caches: &str, program: &Path, args: &str) -> Run {
        let mut client = case.command(tool("nsenter"));
        client.args(format!("--preserve-credentials -U -n -t {}", self.0.id()).into_args());
        client
            .env("DEBUGINFOD_URLS", "http://127.0.0.1:8002")
            .env("XDG_CACHE_HOME", case.path(caches));
        Run::of(client.arg(program).args(args.into_args()))
    }
}

impl Drop for Elfutils {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn elfutils_server_gives_code_symbols_lines_and_source_and_its_client_shares_the_cache() {
    let (client, case) = (tool("debuginfod-find"), Case::new());
    let source =
        "static int hidden(void) { return 0; /* served */ }\nint main(void) { return hidden(); }";
    let id = "0123456789abcdef0123456789abcdef01234567";
    let program =
        cross_compile(&case, "c++ 100%.c", source, &format!("-g -static -Wl,--build-id=0x{id}"));
    Recorder::new(Setup::ete()).capture(&case, &[&program]);
    fs::remove_dir_all(case.symfs()).unwrap();
    case.write("served/.keep", "");
    for (option, file) in
        [("--only-keep-debug", "served/prog.debug"), ("--strip-all", "served/prog")]
    {
        case.run_tool(tool("aarch64-linux-gnu-objcopy"), [option, "c++ 100%", file]).success();
    }
    // The server reads the source from where it was compiled. hwtrace will not, as this copy is
    // newer than the binary.
    let compiled = fs::File::open(case.path("c++ 100%.c")).unwrap();
    compiled.set_modified(SystemTime::now() + Duration::from_secs(3600)).unwrap();

    let server = Elfutils::serve(&case, "served");
    let has_both = |caches| {
        let has =
            |what| server.run(&case, caches, &client, &format!("{what} {id}")).code == Some(0);
        has("executable") && has("debuginfo")
    };
    case.write("probe/debuginfod_client/cache_miss_s", "0");
    let deadline = Instant::now() + Duration::from_secs(60);
    while !has_both("probe") {
        assert!(Instant::now() < deadline, "the server has not indexed its files");
        std::thread::sleep(Duration::from_millis(50));
    }
    let hwtrace = |caches, args| server.run(&case, caches, binary(), args).success();
    let report = "report --sort symbol,srcline --symbols hidden";
    hwtrace("ours", report).prints("c++ 100%.c:1").says("downloading the debug file of");
    hwtrace("ours", "annotate hidden").prints("/* served */").says("100%.c from");

    fs::remove_dir_all(case.path("served")).unwrap();
    assert!(has_both("ours"));
    assert_eq!(hwtrace("probe", report).prints("c++ 100%.c:1").stderr, "");
}
