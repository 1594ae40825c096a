//! Takes over the terminal on stdout, and gives it back as it was.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::stdio::stdout;
use rustix::termios::{OptionalActions, Termios, tcdrain, tcgetattr, tcsetattr};

/// Switches to the alternate screen, and clears it.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[2J";
/// Ends a frame that was cut short, resets the style, shows the cursor, and switches back.
const LEAVE: &[u8] = b"\x1b[?2026l\x1b[m\x1b[?25h\x1b[?1049l";

static ORIGINAL_MODE: OnceLock<Termios> = OnceLock::new();
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Shows an empty screen, and has the terminal pass on each key as it is typed.
pub fn take() -> io::Result<()> {
    // A job in the background stops here. Until it is in the foreground, the mode is the shell's.
    tcdrain(stdout())?;
    let mode = tcgetattr(stdout())?;
    let mut raw = ORIGINAL_MODE.get_or_init(|| mode).clone();
    raw.make_raw();
    IS_TAKEN.store(true, Ordering::SeqCst);
    tcsetattr(stdout(), OptionalActions::Now, &raw)?;
    Screen.write_all(ENTER)
}

/// Undoes [`take`], if that is needed. Any thread may call it, and so may a signal handler.
pub fn release() {
    if IS_TAKEN.swap(false, Ordering::SeqCst)
        && let Some(mode) = ORIGINAL_MODE.get()
    {
        // The mode comes first, so that whatever is typed at the old screen reaches the shell whole.
        // A terminal that has gone needs no restoring.
        let _ = tcsetattr(stdout(), OptionalActions::Now, mode);
        let _ = rustix::io::write(stdout(), LEAVE);
    }
}

/// Writes to the terminal while it is taken. At other times it discards, so that a late frame
/// cannot cover a message or the shell's prompt.
pub struct Screen;

impl Write for Screen {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match IS_TAKEN.load(Ordering::SeqCst) {
            true => Ok(rustix::io::write(stdout(), bytes)?),
            false => Ok(bytes.len()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
