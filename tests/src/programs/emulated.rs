//! Follows a real program under qemu-user.
//!
//! Our QEMU plugin sends 64-bit words. The first of each message is a value above a tag byte:
//!
//! | Tag | Value | Then |
//! |---|---|---|
//! | `RUN` | A block's number | |
//! | `LOAD`, `STORE` | The PC | The address |
//! | `DEFINE` | The next block's instruction count | Its address, QEMU's address for it, its last opcode |
//! | `MAPS` | | QEMU's `/proc/self/maps` and a NUL |
//! | `THREAD` | The ID of the thread that sends what follows | |
//! | `SPAWN` | The ID of a thread that it has started | |

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashMap;
use tempfile::NamedTempFile;

use super::files::GuestFiles;
use super::{Access, Ending, Event, Events, Program, Step};
use crate::{Args, Case, tool};

const QEMU: &str = "qemu-aarch64";
const PLUGIN_SOURCE: &str = include_str!("qemu_plugin.c");

const RUN: u8 = 0;
const LOAD: u8 = 1;
const STORE: u8 = 2;
const DEFINE: u8 = 3;
const MAPS: u8 = 4;
const THREAD: u8 = 5;
const SPAWN: u8 = 6;

const SIGABRT: i32 = 6;

/// A static or dynamic program. Its output is dropped, and its child processes are not traced.
///
/// A signal must arrive during a system call, as one from `raise` or `kill` does. The program must
/// join its threads, and then succeed or abort.
#[derive(Clone, Debug)]
pub struct Emulated {
    pub path: PathBuf,
    pub arguments: Vec<String>,
    /// Its absolute path on the traced machine.
    pub recorded_as: String,
    /// Where its interpreter and libraries are.
    pub sysroot: PathBuf,
}

impl Emulated {
    /// Where Debian's cross compiler keeps the C library.
    pub const SYSROOT: &str = "/usr/aarch64-linux-gnu";

    /// The program at `path`, recorded as `/NAME`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        let recorded_as = format!("/{}", path.file_name().unwrap_or_default().display());
        Self { path, arguments: Vec::new(), recorded_as, sysroot: Self::SYSROOT.into() }
    }
}

/// Writes `source` to `file` (`NAME.c`, or `NAME.cpp` for C++) and builds `NAME` beside it with GCC.
/// The test skips if the compiler or QEMU is missing.
#[track_caller]
pub fn cross_compile(case: &Case, file: &str, source: &str, flags: &str) -> Emulated {
    let driver = if file.ends_with(".c") { "gcc" } else { "g++" };
    let compiler = tool(&format!("aarch64-linux-gnu-{driver}"));
    tool(QEMU);
    let program = case.write(file, source).with_extension("");
    let files = crate::args![file, "-Wl,--build-id", "-o", program];
    case.run_tool(compiler, [files.into_args(), flags.into_args()].concat()).success();
    Emulated::new(program)
}

impl Program for Emulated {
    fn name(&self) -> &str {
        self.recorded_as.rsplit('/').next().unwrap_or_default()
    }

    fn start(&self, symfs: &Path, accesses: bool) -> Result<Events> {
        let files = GuestFiles::new(self, symfs)?;
        let plugin = NamedTempFile::new()?;
        fs::write(&plugin, compiled_plugin()?)?;
        let (stream, writer) = io::pipe()?;
        let option = if accesses { ",accesses=on" } else { "" };
        // The guest gets no environment, and so runs the same for everyone.
        let qemu = Command::new(QEMU)
            .env_clear()
            .envs(env::vars_os().filter(|(name, _)| name == "PATH"))
            .args(["-U", "PATH", "-seed", "1", "-0", &self.recorded_as, "-L"])
            .arg(&self.sysroot)
            .args(["-plugin", &format!("{}{option}", plugin.path().display())])
            .arg(&self.path)
            .args(&self.arguments)
            .stdin(writer)
            .stdout(Stdio::null())
            .spawn()
            .with_context(|| format!("cannot run {QEMU}"))?;
        let mut stream = BufReader::with_capacity(1 << 16, stream);
        // The plugin's file must last until QEMU has loaded it.
        stream.fill_buf()?;
        let indices = FxHashMap::from_iter([(qemu.id().into(), 0)]);
        let (blocks, threads) = (Vec::new(), vec![Thread::default()]);
        let follower = Follower { qemu, stream, files, blocks, threads, indices, writer: 0 };
        Ok(events_of(0, Rc::new(RefCell::new(follower))))
    }
}

fn compiled_plugin() -> Result<&'static [u8]> {
    static LIBRARY: OnceLock<Vec<u8>> = OnceLock::new();
    if let Some(library) = LIBRARY.get() {
        return Ok(library);
    }
    let folder = Case::new();
    let banner = folder.command(QEMU).arg("--version").output();
    let banner = String::from_utf8(banner.with_context(|| format!("cannot run {QEMU}"))?.stdout)?;
    let major = banner.split([' ', '.']).find_map(|word| word.parse::<u32>().ok());
    let version = if major.context("QEMU gave no version")? < 9 { 1 } else { 2 };

    folder.write("plugin.c", PLUGIN_SOURCE);
    let line = format!("-O2 -shared -fPIC -DPLUGIN_VERSION={version} plugin.c -o plugin.so");
    let built = folder.command("cc").args(line.into_args()).output().context("cannot run cc")?;
    ensure!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let library = fs::read(folder.path("plugin.so"))?;
    Ok(LIBRARY.get_or_init(|| library))
}

#[derive(Clone, Copy)]
struct Block {
    start: u64,
    end: u64,
    ending: Ending,
}

impl Block {
    fn followed_by(self, address: u64) -> Result<Event> {
        let step = Step::new(self.start, self.end, self.ending, address).map(Event::Ran);
        step.with_context(|| format!("cannot follow a fault or signal near {:#x}", self.start))
    }
}

/// QEMU sends the threads' events in one stream, so each thread's wait here until it is their turn.
#[derive(Default)]
struct Thread {
    waiting: VecDeque<Waiting>,
    /// How a block ended shows only when the next one starts.
    running: Option<Block>,
}

enum Waiting {
    Event(Event),
    /// The start of the thread with this index.
    Spawn(usize),
}

fn events_of(thread: usize, follower: Rc<RefCell<Follower>>) -> Events {
    Box::new(std::iter::from_fn(move || {
        let next = follower.borrow_mut().next_of(thread).transpose()?;
        Some(next.map(|next| match next {
            Waiting::Event(event) => event,
            Waiting::Spawn(child) => Event::Spawned(events_of(child, follower.clone())),
        }))
    }))
}

struct Follower {
    qemu: Child,
    stream: BufReader<PipeReader>,
    files: GuestFiles,
    blocks: Vec<Block>,
    threads: Vec<Thread>,
    /// The index of each thread, by its ID in QEMU's process.
    indices: FxHashMap<u64, usize>,
    /// The index of the thread whose messages the stream is at.
    writer: usize,
}

impl Follower {
    fn next_of(&mut self, thread: usize) -> Result<Option<Waiting>> {
        while self.threads[thread].waiting.is_empty() && !self.stream.fill_buf()?.is_empty() {
            if let Some(next) = self.message()? {
                self.threads[self.writer].waiting.push_back(next);
            }
        }
        if let Some(next) = self.threads[thread].waiting.pop_front() {
            return Ok(Some(next));
        }
        let status = self.qemu.wait()?;
        ensure!(
            status.success() || status.signal() == Some(SIGABRT),
            "the traced program ended with {status}"
        );
        let last = self.threads[thread].running.take();
        last.map(|last| last.followed_by(last.end).map(Waiting::Event)).transpose()
    }

    fn message(&mut self) -> Result<Option<Waiting>> {
        let head = self.word()?;
        let value = head >> 8;
        let event = match head as u8 {
            RUN => {
                let block = self.blocks[value as usize];
                let done = self.threads[self.writer].running.replace(block);
                done.map(|done| done.followed_by(block.start)).transpose()?
            }
            tag @ (LOAD | STORE) => {
                let access = Access { pc: value, address: self.word()?, store: tag == STORE };
                Some(Event::Accessed(access))
            }
            DEFINE => {
                let (start, host_address, opcode) = (self.word()?, self.word()?, self.word()?);
                let end = start + 4 * value;
                self.blocks.push(Block { start, end, ending: Ending::of(opcode as u32, end - 4) });
                self.files.discover(start, host_address, end - start)?.map(Event::Mapped)
            }
            MAPS => {
                let mut text = Vec::new();
                self.stream.read_until(0, &mut text)?;
                self.files.host_maps = String::from_utf8_lossy(&text).into();
                None
            }
            THREAD => {
                self.writer = self.index_of(value);
                None
            }
            SPAWN => return Ok(Some(Waiting::Spawn(self.index_of(value)))),
            tag => bail!("the QEMU plugin sent the unknown tag {tag}"),
        };
        Ok(event.map(Waiting::Event))
    }

    /// A new thread's first message can come before its parent's `SPAWN`, so either one adds it.
    fn index_of(&mut self, id: u64) -> usize {
        *self.indices.entry(id).or_insert_with(|| {
            self.threads.push(Thread::default());
            self.threads.len() - 1
        })
    }

    fn word(&mut self) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.stream.read_exact(&mut bytes)?;
        Ok(u64::from_ne_bytes(bytes))
    }
}

impl Drop for Follower {
    /// A recording can stop before the program does.
    fn drop(&mut self) {
        let _ = self.qemu.kill().and_then(|()| self.qemu.wait());
    }
}
