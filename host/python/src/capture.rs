//! An open capture and its questions, and the merge of many.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hwtrace::demo::{self, Demo};
use hwtrace::flags::{Layer, job};
use hwtrace::outputs::OutputSettings;
use hwtrace_api::{
    Answer, Content, DEFAULT_NAME, Error, Host, Options, Output, Part, Question, Result,
    TableOptions, file_of,
};
use pyo3::prelude::*;

use crate::errors::{RegressionError, exception};
use crate::health::Health;
use crate::keywords::{Keywords, anchored, command_named, question_flags};
use crate::session::Session;
use crate::summary::{Summary, of_backtraces};
use crate::table::{Reopen, Table};

/// A capture, with what must last as long as it does.
struct Opened {
    capture: hwtrace_api::Capture,
    /// Its file, and how that was when it was mapped.
    file: Option<(PathBuf, Metadata)>,
    demo: Option<Demo>,
}

impl Opened {
    fn new(host: &Host, path: &Path, mut options: Options, is_demo: bool) -> Result<Self> {
        let demo = is_demo.then(demo::unpack).transpose()?;
        demo.iter().for_each(|demo| demo.give_code_to(&mut options));
        let path = demo.as_ref().map_or(path.to_owned(), Demo::capture);
        let file = file_of(&path);
        let file = file.metadata().ok().filter(Metadata::is_file).map(|state| (file, state));
        let mut capture = host.open(path, options)?;
        if is_demo {
            capture.set_name(demo::NAME);
        }
        Ok(Self { capture, file, demo })
    }

    /// The capture for one question.
    fn reopen(&self, host: &Host, mut options: Options) -> Result<hwtrace_api::Capture> {
        // A notebook stays open for long, and reading a mapped file that has shrunk would kill it.
        if let Some((path, then)) = &self.file
            && let Ok(now) = path.metadata()
            && (now.dev(), now.ino()) == (then.dev(), then.ino())
            && (now.len(), now.modified().ok()) != (then.len(), then.modified().ok())
        {
            let path = path.display();
            return Err(Error::Input(format!(
                "{path} has changed since it was opened; open it again"
            )));
        }
        self.demo.iter().for_each(|demo| demo.give_code_to(&mut options));
        host.reopen(&self.capture, options)
    }
}

#[pyclass(frozen, module = "hwtrace._native")]
pub struct Capture {
    session: Session,
    opened: Arc<Opened>,
}

#[pymethods]
impl Capture {
    #[new]
    fn new(py: Python<'_>, path: Option<PathBuf>, mut keywords: Keywords) -> PyResult<Self> {
        let start = || {
            let session = Session::new(&mut keywords, &job::flags())?;
            let settings = session.settings(Layer::default())?;
            if settings.demo && path.is_some() {
                return Err(Error::Usage("`demo` cannot be used with a path".to_owned()));
            }
            keywords.finish().map(|()| (session, settings))
        };
        let (session, settings) = start().map_err(exception)?;
        let path = anchored(path.as_deref().unwrap_or(DEFAULT_NAME.as_ref()));
        let open = move |host: &Host| Opened::new(host, &path, settings.options, settings.demo);
        Ok(Self { opened: session.runner.run(py, open)?.into(), session })
    }

    /// What the command would give as JSON.
    fn summary(
        &self,
        py: Python<'_>,
        command: &str,
        mut keywords: Keywords,
    ) -> PyResult<(Summary, Health)> {
        let content = content(command, "json", &mut keywords).map_err(exception)?;
        let reopen = self.question(keywords)?;
        let runner = &self.session.runner;
        let answer = runner.run(py, move |host| summary(&reopen(host)?, &content))?;
        let (value, health) = unless_regressed(answer)?;
        Ok((Summary::new(value, runner.host.tuning), health))
    }

    fn table(&self, py: Python<'_>, part: (u32, u32), mut keywords: Keywords) -> PyResult<Table> {
        let Content::Table(options, _) =
            content("export", "csv", &mut keywords).map_err(exception)?
        else {
            unreachable!("`export` writes a table")
        };
        let no_part = || Error::Usage(format!("there is no part {} of {}", part.0, part.1));
        let part = Some(Part::new(part.0, part.1).ok_or_else(no_part).map_err(exception)?);
        let options = TableOptions { part, ..options };
        Table::new(py, self.session.runner.clone(), self.question(keywords)?, options)
    }

    fn write(&self, py: Python<'_>, command: &str, mut keywords: Keywords) -> PyResult<Health> {
        let output = output(&self.session, command, &mut keywords).map_err(exception)?;
        let reopen = self.question(keywords)?;
        let answer = self.session.runner.run(py, move |host| reopen(host)?.write(&[output]))?;
        Ok(unless_regressed(answer)?.1)
    }

    /// Returns what the user should be told.
    fn archive(&self, py: Python<'_>, path: PathBuf) -> PyResult<Vec<String>> {
        let (reopen, path) = (self.reopener(Layer::default())?, anchored(&path));
        self.session.runner.run(py, move |host| Ok(reopen(host)?.archive(&path)?.notes))
    }
}

impl Capture {
    /// Takes the rest of a question's keywords, which say what to decode.
    fn question(&self, mut keywords: Keywords) -> PyResult<Reopen> {
        let own = keywords.take(&question_flags());
        self.reopener(own.and_then(|own| keywords.finish().map(|()| own)).map_err(exception)?)
    }

    fn reopener(&self, own: Layer<job::JobSettings>) -> PyResult<Reopen> {
        let options = self.session.settings(own).map_err(exception)?.options;
        let opened = Arc::clone(&self.opened);
        Ok(Arc::new(move |host| opened.reopen(host, options.clone())))
    }
}

/// Takes a command's own keywords, and gives what it would write in `format`.
fn content(command: &str, format: &str, keywords: &mut Keywords) -> Result<Content> {
    let own = command_named(command)?;
    let settings: OutputSettings = keywords.take(&(own.own_flags)())?.resolve();
    let format = own.formats.iter().find(|it| it.name == format);
    let format = format.ok_or_else(|| Error::Usage(format!("{command} gives no summary")))?;
    Ok((format.content)(settings))
}

/// Takes a command's own keywords, with `format` and `output`.
fn output(session: &Session, command: &str, keywords: &mut Keywords) -> Result<Output> {
    let command = command_named(command)?;
    let layer = keywords.take(&command.flags())?;
    Ok(command.output(&layer, None, session.runner.host.registry())?.output)
}

/// Fails if a diff's total grew by more than `fail_above` allows.
fn unless_regressed<T>(Answer { value, health, mut outcome }: Answer<T>) -> PyResult<(T, Health)> {
    match outcome.regression.take() {
        Some(growth) => Err(RegressionError::new_err(growth)),
        None => Ok((value, Health::new(&health, outcome))),
    }
}

fn summary(
    capture: &hwtrace_api::Capture,
    content: &Content,
) -> Result<Answer<hwtrace_api::Summary>> {
    match content {
        Content::Summary(Question::Report(own), _) => capture.report(own),
        Content::Summary(Question::Info(own), _) => capture.info(own),
        Content::Summary(Question::Mem(own), _) => capture.mem(own),
        Content::Summary(Question::C2c(own), _) => capture.c2c(own),
        Content::Summary(Question::Calls(own), _) => capture.calls(own),
        Content::Annotation(own, _) => capture.annotate(own),
        Content::Diff(own, _) => capture.diff(own),
        Content::Backtrace(_) => Ok(capture.backtraces()?.map(|threads| of_backtraces(&threads))),
        _ => unreachable!("no other command writes JSON"),
    }
}

/// Adds up captures and counts files, and writes them as `profile` does.
#[pyfunction]
pub fn merge(py: Python<'_>, inputs: Vec<PathBuf>, mut keywords: Keywords) -> PyResult<Health> {
    let start = || {
        let flags = Vec::from_iter(job::flags().into_iter().filter(|it| it.name() != "demo"));
        let session = Session::new(&mut keywords, &flags)?;
        let output = output(&session, "profile", &mut keywords)?;
        keywords.finish()?;
        Ok((session.settings(Layer::default())?.options, session.runner, output))
    };
    let (options, runner, Output { content, path, .. }) = start().map_err(exception)?;
    runner.run(py, move |host| {
        let Content::Counts { format, binary } = content else {
            return Err(Error::Usage("stacks cannot be merged; use Capture.write".to_owned()));
        };
        let merge =
            if format.is_context_sensitive() { Host::merge_with_contexts } else { Host::merge };
        let mut merged = merge(host, &inputs, &options)?;
        host.monitor.may_go_on()?;
        merged.write(format, binary.as_deref(), path.as_deref())?;
        Ok(Health::of_counts(merged.has_gaps(), merged.into_outcome()))
    })
}
