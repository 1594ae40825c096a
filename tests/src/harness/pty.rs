//! A program in a real pseudo-terminal, and the screen that a terminal would show for it.

use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZero;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

/// What a terminal sends for the keys that are not letters.
pub mod key {
    pub const UP: &str = "\x1b[A";
    pub const DOWN: &str = "\x1b[B";
    pub const RIGHT: &str = "\x1b[C";
    pub const LEFT: &str = "\x1b[D";
    pub const END: &str = "\x1b[F";
    pub const HOME: &str = "\x1b[H";
    pub const PAGE_DOWN: &str = "\x1b[6~";
    pub const BACK_TAB: &str = "\x1b[Z";
    /// Wait for its effect before the next key, or the two are read as one.
    pub const ESCAPE: &str = "\x1b";
    pub const CTRL_C: &str = "\x03";
    pub const CTRL_Z: &str = "\x1a";
}

/// Only a test that fails waits this long, so it can be long enough for the busiest machine.
const PATIENCE: Duration = Duration::from_secs(25);
/// A program brackets each frame with these, and a terminal shows nothing between them.
const FRAME_START: &[u8] = b"\x1b[?2026h";
const FRAME_END: &[u8] = b"\x1b[?2026l";

/// Nothing here sleeps: each assertion reads the program's output until the screen passes it.
pub struct Pty {
    master: File,
    child: Child,
    chunks: Receiver<Vec<u8>>,
    emulator: vt100::Parser,
    /// All that the program has written so far.
    pub output: Vec<u8>,
    /// How many frames it has finished.
    pub frames: usize,
    is_in_frame: bool,
}

impl Pty {
    /// Starts `command` at 80 columns and 24 lines, with only the environment that it sets.
    pub fn start(command: &Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).expect("there should be a pseudo-terminal"));
        let slave = unlockpt(&master).and_then(|()| ioctl_tiocgptpeer(&master, flags));
        let slave = File::from(slave.expect("it should have another end"));
        let copy = |file: &File| file.try_clone().expect("a file should be duplicated");
        set_size(&master, 80, 24);

        // As in a login, the terminal controls a new session in which no signal is ignored.
        let mut login = Command::new("setsid");
        login.args(["--ctty", "env", "--default-signal"]);
        login.arg(command.get_program()).args(command.get_args()).env_clear().env("TERM", "xterm");
        login.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        login.current_dir(command.get_current_dir().unwrap_or(".".as_ref()));
        let child = login.stdin(copy(&slave)).stdout(copy(&slave)).stderr(slave).spawn();

        let (sender, chunks) = mpsc::channel();
        let mut reader = copy(&master);
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(len @ 1..) = reader.read(&mut buffer)
                && sender.send(buffer[..len].to_vec()).is_ok()
            {}
        });
        let (child, emulator) = (
            child.expect("setsid should start"),
            vt100::Parser::new(positive(24), positive(80), 0),
        );
        Self { master, child, chunks, emulator, output: Vec::new(), frames: 0, is_in_frame: false }
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).expect("the terminal should take keys");
        self
    }

    pub fn resize(&mut self, columns: u16, lines: u16) -> &mut Self {
        self.emulator.screen_mut().set_size(positive(lines), positive(columns));
        set_size(&self.master, columns, lines);
        self
    }

    pub fn signal(&mut self, signal: Signal) -> &mut Self {
        kill_process(Pid::from_child(&self.child), signal).expect("the program should be running");
        self
    }

    /// The lines of the screen, with each run of spaces as one.
    pub fn lines(&self) -> Vec<String> {
        let squeezed = |line: String| Vec::from_iter(line.split_whitespace()).join(" ");
        self.screen().rows(0, self.screen().size().1.get()).map(squeezed).collect()
    }

    pub fn screen(&self) -> &vt100::Screen {
        self.emulator.screen()
    }

    /// The line below the title that is in reverse video from its left edge.
    pub fn selected(&self) -> Option<String> {
        let is_selected = |&line: &u16| self.screen().cell(line, 0).is_some_and(|it| it.inverse());
        let line = (1..self.screen().size().0.get()).find(is_selected)?;
        Some(self.lines().swap_remove(line.into()))
    }

    /// Takes the next piece of output. Returns false once every process has closed the terminal.
    #[track_caller]
    fn read(&mut self, deadline: Instant, wanted: &str) -> bool {
        let chunk =
            match self.chunks.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(chunk) => chunk,
                Err(RecvTimeoutError::Disconnected) => return false,
                Err(RecvTimeoutError::Timeout) => self.fail(wanted),
            };
        self.emulator.process(&chunk);
        for byte in chunk {
            self.output.push(byte);
            let has_ended = self.output.ends_with(FRAME_END);
            self.frames += usize::from(has_ended);
            self.is_in_frame = self.output.ends_with(FRAME_START) || self.is_in_frame && !has_ended;
        }
        true
    }

    #[track_caller]
    fn fail(&self, wanted: &str) -> ! {
        panic!("expected {wanted}, and the screen is:\n{}", self.screen().contents())
    }

    /// Waits for a whole frame that passes `test`.
    #[track_caller]
    pub fn until(&mut self, wanted: &str, test: impl Fn(&Self) -> bool) -> &mut Self {
        let deadline = Instant::now() + PATIENCE;
        while self.is_in_frame || !test(self) {
            if !self.read(deadline, wanted) {
                self.fail(wanted);
            }
        }
        self
    }

    pub fn has(&self, text: &str) -> bool {
        self.lines().iter().any(|line| line.contains(text))
    }

    /// Waits for a line that holds `text`, in which one space stands for any number.
    #[track_caller]
    pub fn shows(&mut self, text: &str) -> &mut Self {
        self.until(&format!("{text:?}"), |it| it.has(text))
    }

    #[track_caller]
    pub fn hides(&mut self, text: &str) -> &mut Self {
        self.until(&format!("no {text:?}"), |it| !it.has(text))
    }

    #[track_caller]
    pub fn selects(&mut self, text: &str) -> &mut Self {
        let test = |it: &Self| it.selected().is_some_and(|line| line.contains(text));
        self.until(&format!("{text:?} to be selected"), test)
    }

    /// Waits for the program to end.
    #[track_caller]
    pub fn end(&mut self) -> ExitStatus {
        let deadline = Instant::now() + PATIENCE;
        while self.read(deadline, "the program to end") {}
        self.child.wait().expect("the program should be a child")
    }

    /// Whether the terminal echoes, edits lines and turns Ctrl-C into a signal, as it did at first.
    pub fn is_cooked(&self) -> bool {
        let mode = tcgetattr(&self.master).expect("a terminal has a mode");
        mode.local_modes.contains(LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG)
    }

    /// Asserts that the terminal is as a shell needs it.
    #[track_caller]
    pub fn is_restored(&mut self) -> &mut Self {
        let screen = self.screen();
        if !self.is_cooked()
            || screen.alternate_screen()
            || screen.hide_cursor()
            || screen.inverse()
        {
            self.fail("the terminal to be restored");
        }
        self
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn positive(size: u16) -> NonZero<u16> {
    NonZero::new(size).expect("a screen has a line and a column")
}

fn set_size(master: &File, ws_col: u16, ws_row: u16) {
    let size = Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 };
    tcsetwinsize(master, size).expect("a terminal has a size");
}
