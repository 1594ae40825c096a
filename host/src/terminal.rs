//! What the program shows on a terminal, and what it keeps off one.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use hwtrace_api::text::printable;
use hwtrace_api::{Advance, Error, Monitor, PluginTask, Result, Work};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use crate::signals::abort;

/// A quicker decode shows no bar.
const PATIENCE: Duration = Duration::from_millis(500);

static DIVERSION: Mutex<Option<Sender<String>>> = Mutex::new(None);

/// Writes one line to stderr, unless messages are diverted.
pub fn tell(line: &str) {
    // With stderr or the receiver gone there is nobody left to tell.
    match &*DIVERSION.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(sender) => _ = sender.send(line.to_owned()),
        None => _ = writeln!(io::stderr(), "hwtrace: {}", printable(line)),
    }
}

/// Sends all that is told to `sender`, or with `None` to stderr again.
pub fn divert_messages(sender: Option<Sender<String>>) {
    *DIVERSION.lock().unwrap_or_else(PoisonError::into_inner) = sender;
}

/// Whether stdout is a terminal on which a program can fill the screen.
pub fn can_draw() -> bool {
    io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// Shows progress and warnings on stderr.
pub struct Terminal {
    shows_decodes: AtomicBool,
}

impl Terminal {
    pub fn new(shows_decodes: bool) -> Self {
        Self { shows_decodes: (shows_decodes && io::stderr().is_terminal()).into() }
    }
}

impl Monitor for Terminal {
    fn start(&self, work: Work) -> Advance<'_> {
        match work {
            Work::Captures(count) => {
                // Their decodes run side by side, and one bar is enough for them all.
                self.shows_decodes.store(false, Ordering::Relaxed);
                let bar = ProgressBar::new(count).with_finish(ProgressFinish::AndClear);
                Box::new(move |done| bar.inc(done))
            }
            Work::Bytes(bytes) if self.shows_decodes.load(Ordering::Relaxed) => decode_bar(bytes),
            Work::Bytes(_) => Box::new(|_| {}),
        }
    }

    fn warn(&self, line: &str) {
        tell(line);
    }

    fn plugin_is_stuck(&self, task: &PluginTask, reason: &str) {
        abort(&[task.name(), ": ", reason]);
    }
}

fn decode_bar(bytes: u64) -> Advance<'static> {
    let style = ProgressStyle::with_template("decoding {wide_bar} {percent}% ({eta} left)");
    let bar = ProgressBar::with_draw_target(Some(bytes), ProgressDrawTarget::hidden())
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear);
    Box::new(move |done| {
        if bar.is_hidden() && bar.elapsed() > PATIENCE {
            bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        bar.inc(done);
    })
}

/// Refuses to wait for a capture to be typed in.
pub fn refuse_as_input(path: &Path) -> Result<()> {
    if path == "-" && io::stdin().is_terminal() {
        let advice = "pipe `perf record -o -` into it, or name a file with -i";
        return Err(Error::Input(format!("standard input is a terminal; {advice}")));
    }
    Ok(())
}

/// Refuses to garble a terminal with a binary `format`. No `path` means stdout.
pub fn refuse_as_output(path: Option<&Path>, format: &str) -> Result<()> {
    let is_terminal = match path.filter(|path| *path != "-") {
        None => io::stdout().is_terminal(),
        // Opening a FIFO would wait for its reader.
        Some(path) => {
            path.metadata().is_ok_and(|file| file.file_type().is_char_device())
                && File::options().append(true).open(path).is_ok_and(|file| file.is_terminal())
        }
    };
    if is_terminal {
        return Err(Error::Usage(format!("{format} is a binary format; name a file with -o")));
    }
    Ok(())
}
