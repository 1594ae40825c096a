//! `report --tui`: an interactive view of the library's tables and listings.
//!
//! A key becomes an action in [`keys`], which the [`browser`] carries out. Most actions only move
//! within a [`view`]. The others make a [`request`], which the [`worker`] answers with a new view
//! while the keys go on working. [`draw`] then shows the browser's state.
//!
//! **Invariant:** it counts nothing itself. It picks, orders and draws the rows that the library gives.

mod browser;
mod canvas;
mod cursor;
mod draw;
mod keys;
mod listing;
mod navigate;
mod popup;
mod question;
mod request;
mod session;
mod table;
mod view;
mod worker;

use std::time::Duration;

use hwtrace_api::{Error, Host, Outcome, Result};

use crate::demo;
use crate::job::Job;
use crate::outputs::OutputSettings;
use crate::terminal::can_draw;
use crate::watchdog::Watchdog;
use browser::Browser;
use request::Request;
use session::{Input, Session};
use worker::Worker;

/// How long a key is waited for before the worker and the signals are looked at again.
const BUSY_WAIT: Duration = Duration::from_millis(5);
const IDLE_WAIT: Duration = Duration::from_millis(100);

/// Runs until the user quits. The outcome is that of the first view, which is the plain report.
pub fn run(
    host: Host,
    watchdog: Watchdog,
    mut job: Job,
    settings: OutputSettings,
) -> Result<Outcome> {
    if !can_draw() {
        let fault =
            "--tui needs a terminal on stdout that can move its cursor; leave it out for text";
        return Err(Error::Usage(fault.to_owned()));
    }
    let first = Request::first(&settings.report, job.settings.options.inline);
    let (name, percent_limit) = (job.input(), settings.report.percent_limit.unwrap_or(0.0));
    let demo = job.settings.demo.then(demo::unpack).transpose()?;
    if let Some(files) = &demo {
        job.settings.inputs = vec![files.capture()];
        files.give_code_to(&mut job.settings.options);
    }
    let worker = Worker::start(host, watchdog, job, settings)?;
    let mut browser = Browser::new(worker, &name, first, percent_limit);
    let result = Session::start().map_err(unusable).and_then(|it| browse(it, &mut browser));
    let outcome = browser.finish();
    result.map(|()| outcome)
}

fn browse(mut session: Session, browser: &mut Browser) -> Result<()> {
    let mut has_changed = true;
    while !browser.is_done() {
        has_changed |= browser.hear_from_worker()?;
        // Keys that are already waiting are handled before the next frame.
        let wait = match (has_changed, browser.is_busy()) {
            (true, _) => Duration::ZERO,
            (false, true) => BUSY_WAIT,
            (false, false) => IDLE_WAIT,
        };
        match session.next_input(wait).map_err(unusable)? {
            Some(Input::Key(key)) => browser.press(key),
            Some(Input::Warning(line)) => browser.say(line),
            Some(Input::Redraw) => {}
            None if has_changed => {
                session.draw(|frame| draw::draw(browser, frame)).map_err(unusable)?;
                has_changed = false;
                continue;
            }
            None => continue,
        }
        has_changed = true;
    }
    Ok(())
}

fn unusable(cause: std::io::Error) -> Error {
    Error::io("cannot use the terminal")(cause)
}
