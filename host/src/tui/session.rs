//! The terminal while the browser has it: frames go out, and keys come in.

use std::io::{self, BufWriter};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::time::Duration;

use ratatui::Frame;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::crossterm::terminal::{BeginSynchronizedUpdate, EndSynchronizedUpdate};
use ratatui::crossterm::{execute, queue};
use ratatui::style::{Color, Style};

use crate::screen::{self, Screen};
use crate::signals::{JobControl, Stop, catch_job_control, stop};
use crate::terminal::{divert_messages, tell};

type Terminal = ratatui::Terminal<CrosstermBackend<BufWriter<Screen>>>;

/// Whether a panic has given the terminal back, to print its message.
static HAS_PANICKED: AtomicBool = AtomicBool::new(false);

pub enum Input {
    Key(KeyEvent),
    /// A line that would otherwise have gone to stderr.
    Warning(String),
    Redraw,
}

/// Dropping it restores the terminal.
pub struct Session {
    terminal: Terminal,
    has_colour: bool,
    job_control: &'static JobControl,
    messages: Receiver<String>,
    /// The messages so far. They go to stderr at the end, where they stay readable.
    warnings: Vec<String>,
}

impl Session {
    pub fn start() -> io::Result<Self> {
        let print_panic = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            screen::release();
            print_panic(panic);
            HAS_PANICKED.store(true, Ordering::Relaxed);
        }));
        let (sender, messages) = std::sync::mpsc::channel();
        let session = Self {
            terminal: blank_terminal()?,
            has_colour: std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty()),
            job_control: catch_job_control(),
            messages,
            warnings: Vec::new(),
        };
        divert_messages(Some(sender));
        screen::take()?;
        Ok(session)
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        queue!(self.terminal.backend_mut(), BeginSynchronizedUpdate)?;
        self.terminal.draw(|frame| {
            draw(frame);
            if !self.has_colour {
                let area = frame.area();
                frame.buffer_mut().set_style(area, Style::new().fg(Color::Reset));
            }
        })?;
        execute!(self.terminal.backend_mut(), EndSynchronizedUpdate)
    }

    /// What happens within `wait`, if anything does. It handles Ctrl-Z and Ctrl-L itself.
    pub fn next_input(&mut self, wait: Duration) -> io::Result<Option<Input>> {
        let is_set = |flag: &AtomicBool| flag.swap(false, Ordering::Relaxed);
        if is_set(&self.job_control.is_asked_to_stop) {
            return self.suspend(Stop::Process);
        }
        // A plugin's panic becomes an error, so the browser can outlive one.
        if is_set(&self.job_control.was_continued) || is_set(&HAS_PANICKED) {
            return self.retake();
        }
        if let Ok(line) = self.messages.try_recv() {
            self.warnings.push(line.clone());
            return Ok(Some(Input::Warning(line)));
        }
        if !event::poll(wait)? {
            return Ok(None);
        }
        let Event::Key(key) = event::read()? else { return Ok(Some(Input::Redraw)) };
        match (key.modifiers, key.code) {
            (KeyModifiers::CONTROL, KeyCode::Char('z')) => self.suspend(Stop::Job),
            (KeyModifiers::CONTROL, KeyCode::Char('l')) => self.retake(),
            _ => Ok(Some(Input::Key(key))),
        }
    }

    fn suspend(&mut self, who: Stop) -> io::Result<Option<Input>> {
        screen::release();
        stop(who);
        self.job_control.was_continued.store(false, Ordering::Relaxed);
        self.retake()
    }

    /// Starts afresh, since another program may have changed the terminal's mode and its screen.
    fn retake(&mut self) -> io::Result<Option<Input>> {
        screen::release();
        self.terminal = blank_terminal()?;
        screen::take()?;
        Ok(Some(Input::Redraw))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        screen::release();
        divert_messages(None);
        self.warnings.drain(..).chain(self.messages.try_iter()).for_each(|line| tell(&line));
    }
}

fn blank_terminal() -> io::Result<Terminal> {
    Terminal::new(CrosstermBackend::new(BufWriter::new(Screen)))
}

#[cfg(test)]
mod tests {
    use hwtrace_tests::{Case, Pty};

    use super::*;

    /// Nothing makes the program panic, so this test runs itself in a terminal, and panics there.
    #[test]
    fn a_panic_on_any_thread_restores_the_terminal_before_its_message() {
        const IN_TERMINAL: &str = "HWTRACE_TEST_IN_TERMINAL";
        if std::env::var_os(IN_TERMINAL).is_some() {
            let _session = Session::start().unwrap();
            std::thread::spawn(|| panic!("on purpose")).join().unwrap_err();
            // The session is not dropped, so only the panic can have restored the terminal.
            std::process::exit(101);
        }
        let case = Case::new();
        let mut this = case.command(std::env::current_exe().unwrap());
        this.args(["a_panic_on_any_thread", "--nocapture"]).env(IN_TERMINAL, "1");
        let mut pty = Pty::start(&this);
        assert_eq!(pty.end().code(), Some(101));
        pty.is_restored().shows("on purpose");
    }
}
