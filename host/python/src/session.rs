//! What the keywords of `open` or `merge` set up: the plugins, the config and the options.

use std::sync::Arc;

use hwtrace::flags::job::JobSettings;
use hwtrace::flags::{Flag, Layer, global};
use hwtrace::globals::Globals;
use hwtrace_api::Result;

use crate::keywords::Keywords;
use crate::task::{Runner, Watcher};

pub struct Session {
    pub runner: Runner,
    globals: Globals,
    given: Layer<JobSettings>,
}

impl Session {
    /// Takes the global keywords and those of `job_flags`, and loads the plugins.
    pub fn new(keywords: &mut Keywords, job_flags: &[Flag<JobSettings>]) -> Result<Self> {
        let globals = Globals::of(keywords.take(&global::flags())?)?;
        let given = keywords.take(job_flags)?;
        let host = globals.host_with(Arc::<Watcher>::default())?;
        let runner = Runner { host, time_limit: globals.settings().time_limit };
        Ok(Self { runner, globals, given })
    }

    /// The settings of one question: its `own` keywords, over the session's, over the config.
    pub fn settings(&self, own: Layer<JobSettings>) -> Result<JobSettings> {
        self.globals.over_config(&own.over(&self.given), &self.runner.host)
    }
}
